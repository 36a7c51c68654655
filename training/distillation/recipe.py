"""The stages from the datasets to the ONNX graphs. Each is skipped or resumed if it has run."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import cv2
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

from salstream.models.downloads import ENCODER_FILENAME, fetch_encoder_file
from training.distillation.datasets import read_dataset
from training.distillation.export import export_network
from training.distillation.instance_labeling import InstanceLabeler
from training.distillation.model import SegmentationNetwork, build_network
from training.distillation.optimization import HYPERPARAMETERS, load_weights, train_network
from training.distillation.records import decode_image, list_shards, read_list, write_shards
from training.distillation.teacher_labeling import label_with_teacher
from training.distillation.training_set import TrainingSet

TEACHER = "precise"
TIME_FRACTIONS = {TEACHER: 0.27, "semantic": 0.24, "fused": 0.49}
"""The networks in training order, with the fraction of the training time that each gets."""
TEACHER_ENCODER_REPOSITORY = "facebook/dinov2-small"
CALIBRATION_IMAGE_COUNT = 120


def load_encoder_tensors(method: str) -> dict[str, torch.Tensor]:
    if method == TEACHER:
        return load_file(hf_hub_download(TEACHER_ENCODER_REPOSITORY, ENCODER_FILENAME))
    return load_file(fetch_encoder_file(None)) if method == "semantic" else {}


def create_network(method: str, checkpoint: Path | None = None) -> SegmentationNetwork:
    network = build_network(method, load_encoder_tensors(method))
    if checkpoint:
        load_weights(network, checkpoint)
    return network


@dataclass
class Recipe:
    data_directory: Path
    work_directory: Path
    seed: int = 0

    @cached_property
    def shards(self) -> list[Path]:
        directory = self.work_directory / "shards"
        if not directory.exists():
            held_out, staging = self.work_directory / "held-out", directory.with_suffix(".tmp")
            datasets = sorted(self.data_directory.iterdir())
            write_shards((r for path in datasets for r in read_dataset(path, held_out)), staging)
            staging.rename(directory)
        return list_shards(directory)

    def train_networks(self, duration_seconds: float, initial_directory: Path | None) -> None:
        """Train the teacher and the students, optionally from `initial_directory`'s checkpoints."""
        device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        if unlabeled := [
            path for path in self.shards if not path.with_suffix(".instances").exists()
        ]:
            labeler = InstanceLabeler(device)
            for shard in unlabeled:
                labeler.label_shard(shard)
        dataset = TrainingSet(self.shards, self.work_directory / "decoded", device)
        for method, time_fraction in TIME_FRACTIONS.items():
            torch.manual_seed(self.seed)
            output, seconds = self._get_checkpoint_path(method), time_fraction * duration_seconds
            network = create_network(method, initial_directory and initial_directory / output.name)
            train_network(network, dataset, HYPERPARAMETERS[method], seconds, output, self.seed)
            if method == TEACHER:
                label_with_teacher(network, dataset)

    def export_networks(self) -> None:
        """Write each checkpoint as a graph beside it. The students are quantized to int8."""
        records = [record for record in read_list(self.shards[0]) if not record.is_validation]
        sample = records[:: max(len(records) // CALIBRATION_IMAGE_COUNT, 1)]
        for method in TIME_FRACTIONS:
            size, checkpoint = HYPERPARAMETERS[method].sizes[0], self._get_checkpoint_path(method)
            images = (
                cv2.resize(decode_image(r.image), size, interpolation=cv2.INTER_AREA)
                for r in sample
            )
            network = create_network(method, checkpoint)
            export_network(
                network, checkpoint.with_suffix(".onnx"), None if method == TEACHER else images
            )

    def _get_checkpoint_path(self, method: str) -> Path:
        return self.work_directory / f"{method}.safetensors"
