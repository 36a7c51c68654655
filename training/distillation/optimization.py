"""The resumable training loop of a segmentation network, and its validation."""

import io
import math
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save
from torch import Tensor, nn

from training.distillation.losses import compute_loss
from training.distillation.records import write_atomically
from training.distillation.sampling import Batch, BatchSampler
from training.distillation.training_set import FINE_SIDE, SUBJECT, TrainingSet, resize_batch

WARMUP_STEPS = 300
CHECKPOINT_COUNT, MAX_CHECKPOINT_INTERVAL_SECONDS = 5, 600
CPU_BATCH_SIZE = 16


@dataclass(frozen=True)
class Hyperparameters:
    sizes: tuple[tuple[int, int], ...]
    """The (width, height) of consecutive batches. Validation uses the area of the first."""
    batch_size: int
    """On a GPU. On a CPU it is `CPU_BATCH_SIZE`, with the learning rate scaled by a square root."""
    learning_rate: float
    adapter_learning_rate: float
    feature_weight: float


HYPERPARAMETERS = {
    "precise": Hyperparameters(
        ((448, 256), (384, 304), (448, 256), (288, 384)), 64, 1.5e-3, 5e-4, 0
    ),
    "semantic": Hyperparameters(
        ((336, 192), (288, 224), (336, 192), (208, 288)), 160, 3e-3, 2e-3, 1
    ),
    "fused": Hyperparameters(((256, 144), (256, 192), (256, 144), (176, 224)), 256, 5e-3, 0, 1),
}


def use_mixed_precision(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda")


def compute_batch_loss(network: nn.Module, batch: Batch, feature_weight: Tensor) -> Tensor:
    with use_mixed_precision(batch.rgb.device):
        prediction = network(batch.rgb)
    return compute_loss(prediction, batch, feature_weight)


@cache
def get_loss_function(device: torch.device):
    if device.type != "cuda":
        return compute_batch_loss
    torch.backends.cudnn.benchmark = True
    torch._dynamo.config.recompile_limit = 32  # One graph for each network and size.
    return torch.compile(compute_batch_loss, dynamic=False)


def save_weights(network: nn.Module, path: Path) -> None:
    """Write the trained tensors, matrices as float16. Pretrained tensors are not among them."""
    state = {name: tensor.cpu().contiguous() for name, tensor in network.state_dict().items()}
    write_atomically(path, save({k: v.half() if v.ndim > 1 else v for k, v in state.items()}))


def load_weights(network: nn.Module, path: Path) -> None:
    network.load_state_dict(load_file(path))


@torch.no_grad()
def validate_network(network: nn.Module, dataset: TrainingSet, pixel_count: int) -> dict[str, str]:
    """Return the max F (beta squared 0.3) and the IoU on each dataset's validation images."""
    network.eval()
    thresholds = torch.linspace(0.05, 0.95, 19, device=dataset.device)[:, None, None, None]
    scores = {}
    for source in sorted(
        set(dataset.sources[dataset.is_validation]) & {"duts", "people", "portraits"}
    ):
        indices, rows = np.flatnonzero(dataset.is_validation & (dataset.sources == source)), []
        for batch, rgb in dataset.iterate_images(indices, 32, pixel_count):
            with use_mixed_precision(dataset.device), torch.backends.cudnn.flags(enabled=True):
                logits = resize_batch(network(rgb).masks[:, :1], (FINE_SIDE, FINE_SIDE))[:, 0]
            predicted, truth = logits.sigmoid() > thresholds, dataset.fine[batch, SUBJECT] > 127
            totals = predicted, truth[None], predicted | truth
            hits = (predicted & truth).sum((2, 3))
            rows.append(torch.stack([hits / total.sum((2, 3)).clamp(min=1) for total in totals]))
        precision, recall, iou = torch.cat(rows, 2).mean(2)
        max_f = (1.3 * precision * recall / (0.3 * precision + recall + 1e-9)).max()
        scores[str(source)] = f"max F {max_f:.3f}, IoU {iou[len(iou) // 2]:.3f}"
    network.train()
    return scores


def create_optimizer(network: nn.Module, settings: Hyperparameters, scale: float):
    groups: dict[tuple[float, float], list[Tensor]] = {}
    for name, parameter in network.named_parameters():
        rate = settings.adapter_learning_rate if ".adapted." in name else settings.learning_rate
        groups.setdefault((scale * rate, 0.05 * (parameter.ndim > 1)), []).append(parameter)
    options = [
        {"params": parameters, "peak_lr": rate, "weight_decay": decay}
        for (rate, decay), parameters in groups.items()
    ]
    return torch.optim.AdamW(options, betas=(0.9, 0.98), fused=True)


def train_network(
    network: nn.Module,
    dataset: TrainingSet,
    settings: Hyperparameters,
    duration_seconds: float,
    output: Path,
    seed: int = 0,
) -> None:
    """Train `network` with a cosine schedule over `duration_seconds`, and write `output`.

    The state is saved beside `output`, with the suffix `.state`, and a later call resumes from it.
    """
    device, state_path = dataset.device, output.with_suffix(".state")
    batch_size = settings.batch_size if device.type == "cuda" else CPU_BATCH_SIZE
    network.to(device, memory_format=torch.channels_last).train()
    optimizer = create_optimizer(network, settings, math.sqrt(batch_size / settings.batch_size))
    step, elapsed = 0, 0.0
    if state_path.exists():
        weights, optimizer_state, step, elapsed = torch.load(state_path, map_location=device)
        network.load_state_dict(weights)
        optimizer.load_state_dict(optimizer_state)
    sampler, loss_function = BatchSampler(dataset, seed + step), get_loss_function(device)
    interval = min(duration_seconds / CHECKPOINT_COUNT, MAX_CHECKPOINT_INTERVAL_SECONDS)
    start_time, checkpoint_time = time.monotonic() - elapsed, elapsed + interval
    while elapsed < duration_seconds:
        progress = elapsed / duration_seconds
        for group in optimizer.param_groups:
            decay = (1 + math.cos(math.pi * progress)) / 2
            group["lr"] = group["peak_lr"] * min((step + 1) / WARMUP_STEPS, 1) * decay
        batch = sampler.sample_batch(batch_size, settings.sizes[step % len(settings.sizes)])
        feature_weight = batch.rgb.new_full((), settings.feature_weight * (1 - 0.8 * progress))
        loss = loss_function(network, batch, feature_weight)
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 2.0)
        optimizer.step()
        optimizer.zero_grad()
        step, elapsed = step + 1, time.monotonic() - start_time
        if elapsed >= min(checkpoint_time, duration_seconds):
            checkpoint_time += interval
            save_weights(network, output)
            state = network.state_dict(), optimizer.state_dict(), step, elapsed
            torch.save(state, buffer := io.BytesIO())
            write_atomically(state_path, buffer.getvalue())
            scores = validate_network(network, dataset, math.prod(settings.sizes[0]))
            summary = f"{elapsed:.0f} s, {step * batch_size} samples, loss {loss.item():.3f}"
            print(f"{output.stem}: {summary}, {scores}", flush=True)
