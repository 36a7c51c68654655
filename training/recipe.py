"""The stages that make the networks of `fused` and `semantic`. Each is kept, so a run resumes."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import torch

from salstream.evaluation.datasets import LabeledClip
from salstream.imgproc import motion
from salstream.methods import view_builder
from salstream.methods.components import fusion_prior, inference_scheduler, spectrum
from salstream.methods.components.inference_scheduler import Looker
from salstream.methods.fused import FusedMethod
from salstream.methods.semantic import SemanticMethod
from salstream.models import schema
from salstream.models.downloads import fetch_encoder_file, load_encoder_tensors
from salstream.models.onnx_session import OnnxModel
from training import clips, fusion, fusion_net, quantise, recordings
from training.appearance_net import AppearanceNet
from training.clips import made_up, reframed
from training.data import Clip, load_clip
from training.export import export_appearance, export_fusion
from training.fusion import fit_fusion
from training.fusion_net import FusionNet
from training.looks import LESSONS_ON_STILLS, Run, appearance_stages
from training.pictures import random_picture
from training.recordings import Step, record
from training.stages import digest, staged
from training.stills import Library

METHODS = {"semantic": SemanticMethod, "fused": FusedMethod}
_MADE_UP = {"semantic": 170, "fused": 280}
_TAKES = {"semantic": 4, "fused": 7}
"""How many clips each method's appearance network records: made up, and of each real clip."""
_FUSION_STEPS, _FUSION_RATE = 11_000, 4e-3
_CALIBRATION_PICTURES = 64
_MEASURING_CODE = (
    clips,
    recordings,
    view_builder,
    inference_scheduler,
    motion,
    fusion_prior,
    schema,
    spectrum,
)


class Recipe:
    def __init__(self, library: Library, real_clips: Sequence[LabeledClip], run: Run) -> None:
        self._library, self._run = library, run
        self._clips = [load_clip(clip) for clip in real_clips]

    def write(self, output: Path) -> None:
        """Writes the three graphs."""
        for method in METHODS:
            *_, (_, network) = self._appearance(method)
            self._export(method, network, output / f"{method}-appearance.onnx")
        export_fusion(self.fusion(), output / "fusion.onnx")

    def fusion(self) -> FusionNet:
        """One for both methods: the errors of two appearance networks teach it more than one's."""
        keys, loaders = zip(*map(self.recordings, METHODS), strict=True)
        network, steps = self._new_fusion(), self._run.scaled(_FUSION_STEPS)

        def learn() -> dict[str, torch.Tensor]:
            recorded = [steps for load in loaders for steps in load()]
            fit_fusion(network, recorded, steps, _FUSION_RATE, self._run.seed)
            return network.state_dict()

        key = digest([*keys, steps, _FUSION_RATE, fusion, fusion_net])
        network.load_state_dict(staged(self._run.work, "fusion", key, learn))
        return network

    def recordings(self, method: str) -> tuple[str, Callable[[], list[list[Step]]]]:
        """Their key, and a function that gives them.

        They are made with the appearance network that has seen stills alone, so that it errs on
        these clips as it will on new ones.
        """
        work, pixels = self._run.work, METHODS[method].input_pixels
        made, takes = (self._run.scaled(counts[method]) for counts in (_MADE_UP, _TAKES))
        *_, (key, network) = islice(self._appearance(method), LESSONS_ON_STILLS)
        frames = (p for clip in self._clips for f in clip.frames for p in (f.picture, f.mask))
        rates = [clip.fps for clip in self._clips]
        settings = pixels, made, takes, rates, self._run.scaled(_CALIBRATION_PICTURES)
        key = digest([key, *settings, *frames, fusion_net, quantise, *_MEASURING_CODE])

        def make() -> list[list[Step]]:
            self._export(method, network, work / "early.onnx")
            export_fusion(self._new_fusion(), work / "guide.onnx")
            appearance = load_appearance(method, work / "early.onnx")
            new_looker, guide = partial(Looker, appearance, pixels), OnnxModel(work / "guide.onnx")
            rng = np.random.default_rng([self._run.seed, pixels])
            return [
                record(clip, new_looker, guide) for clip in self._random_clips(made, takes, rng)
            ]

        return key, partial(staged, work, f"{method}-recordings", key, make)

    def _random_clips(self, made: int, takes: int, rng: np.random.Generator) -> Iterator[Clip]:
        for _ in range(made):
            yield made_up(self._library, rng)
        for clip in self._clips * takes:
            yield reframed(clip, rng)

    def _appearance(self, method: str) -> Iterator:
        encoder = _encoder_of(method)
        return appearance_stages(method, encoder, self._library, self._clips, self._run)

    def _export(self, method: str, network: AppearanceNet, path: Path) -> None:
        export_appearance(network, path)
        if not _encoder_of(method):  # a borrowed encoder's tensors must stay as they are published
            rng = np.random.default_rng(self._run.seed)
            drawn = range(self._run.scaled(_CALIBRATION_PICTURES))
            pictures = (random_picture(self._library, (256, 144), rng).picture for _ in drawn)
            quantise.quantise(path, pictures)

    def _new_fusion(self) -> FusionNet:
        torch.manual_seed(self._run.seed)
        return FusionNet()


def load_appearance(method: str, path: Path) -> OnnxModel:
    encoder = _encoder_of(method)
    return OnnxModel(path, encoder and load_encoder_tensors(encoder))


def _encoder_of(method: str) -> Path | None:
    return fetch_encoder_file(None) if method == "semantic" else None
