"""The loss and the training loop that both networks use."""

import time
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

_MOMENTUM, _DECAY, _WARM_UP = 0.95, 0.1, 40


def mask_loss(odds: Tensor, mask: Tensor, weight: Tensor | float = 1.0) -> Tensor:
    """Cross-entropy, plus an overlap term that makes a small subject count like a large one."""
    found, truth = odds.sigmoid() * weight, mask * weight
    shared = (found * truth).sum((2, 3))
    either = found.sum((2, 3)) + truth.sum((2, 3)) - shared
    slack = 0.002 * mask[0, 0].numel()
    surprise = functional.binary_cross_entropy_with_logits(odds, mask, reduction="none")
    return (surprise * weight).mean() + 1 - ((shared + slack) / (either + slack)).mean()


def fit(
    network: nn.Module, loss: Callable[[float], Tensor], steps: int, rates: tuple[float, float]
) -> None:
    """Muon for the hidden filters, and Adam for the rest.

    `loss` is told the share of the steps that are done. The rate goes straight from the first of
    `rates` to the second.
    """
    network.train().to(memory_format=torch.channels_last)
    trained = [weight for weight in network.parameters() if weight.requires_grad]
    momenta = {w: torch.zeros_like(w) for w in trained if w.ndim == 4 and min(w.shape[:2]) >= 8}
    adam = torch.optim.Adam([weight for weight in trained if weight not in momenta])
    started, recent = time.monotonic(), 0.0
    for step in range(steps):
        rate = (rates[0] + (rates[1] - rates[0]) * step / steps) * min((step + 1) / _WARM_UP, 1)
        network.zero_grad()
        value = loss(step / steps)
        value.backward()
        nn.utils.clip_grad_norm_(trained, 2.0)
        for weight, momentum in momenta.items():
            _muon_step(weight, momentum, rate)
        adam.param_groups[0]["lr"] = rate
        adam.step()
        recent += value.item() / 100
        if step % 100 == 99:
            seconds = time.monotonic() - started
            print(f"step {step + 1}/{steps}  loss {recent:.3f}  {seconds:.0f} s", flush=True)
            recent = 0.0
    network.eval()


@torch.no_grad()
def _muon_step(weight: Tensor, momentum: Tensor, rate: float) -> None:
    """Steps alike in every direction. Torch's own Muon needs bfloat16, which most CPUs lack."""
    momentum.lerp_(weight.grad, 1 - _MOMENTUM)
    update = weight.grad.lerp(momentum, _MOMENTUM).flatten(1)
    tall = update.shape[0] > update.shape[1]
    wide = (update.T if tall else update) / (update.norm() + 1e-12)
    squares, directions = torch.linalg.eigh(wide @ wide.T)
    even = (directions * (squares.clamp(min=0) + 4e-6).rsqrt()) @ directions.T @ wide
    weight.mul_(1 - rate * _DECAY)
    weight.sub_(
        (even.T if tall else even).reshape(weight.shape), alpha=rate * 0.2 * wide.shape[1] ** 0.5
    )
