"""The network that weighs the cues and the memory into a prior."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from salstream.models.schema import Facts, Planes, Scene, Trail
from training.layers import Attention, conv

_FIRST_RULE = {
    "bias": -1.5, "subject": 0.0, "close": 0.5, "person": 0.0, "usual": 1.0, "recent": 1.5,
    "change": 0.0, "novelty": 0.0, "new_hue": 0.0, "darker": 0.0,
}  # fmt: skip
"""The cues whose weights the network sets at each place, and those weights before training."""
_EVIDENCE = 24


def _doubled(planes: Tensor) -> Tensor:
    # By a factor, not to a size: ONNX Runtime has a fast path for that.
    return functional.interpolate(planes, scale_factor=2, mode="bilinear")


def _mean(planes: Tensor) -> Tensor:
    return planes.mean((2, 3), keepdim=True)


def _length(*parts: Tensor) -> Tensor:
    return torch.sqrt(sum(part * part for part in parts) + 1e-8)


class FusionNet(nn.Module):
    """One step in time. The memory goes in and comes out, so the exported graph holds none.

    The layers work on halved planes and only say how much each cue counts at each place. The
    cues themselves are added at full size, so outlines are theirs and cost little.
    """

    def __init__(self) -> None:
        super().__init__()
        self.enter = conv(_EVIDENCE, 24, 1)
        self.down = nn.ModuleList([conv(24, 32, stride=2), conv(32, 48, stride=2)])
        self.facts = nn.Sequential(nn.Conv2d(7, 32, 1), nn.ReLU(), nn.Conv2d(32, 32, 1))
        self.core = nn.Sequential(conv(48, 48), Attention(48), conv(48, 32))
        self.up = nn.ModuleList([conv(32, 24), conv(24, 16)])
        self.head = nn.Conv2d(16, len(_FIRST_RULE) + 1, 1)
        with torch.no_grad():
            self.head.weight.zero_()
            self.head.bias.copy_(torch.tensor([*_FIRST_RULE.values(), 0.0]))

    def forward(
        self, planes: Tensor, facts: Tensor, trail: Tensor, scene: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Returns the new trail and scene."""
        cues, fact = Planes(*planes.split(1, 1)), Facts(*facts[..., None, None].split(1, 1))
        old, place = Trail(*trail.split(1, 1)), Scene(*scene.split(1, 1))
        before = fact.has_memory * old.odds.sigmoid()
        new, moves = _motion(cues, fact, old)
        place, differences = _background(cues, fact, place, before)
        evidence = {
            "bias": torch.ones_like(before),
            "lightness": cues.lightness / 64 - 2,
            "green_red": (cues.green_red - 128) / 16,
            "blue_yellow": (cues.blue_yellow - 128) / 16,
            "subject": cues.subject.clamp(-8, 8) / 3,
            "close": cues.close.clamp(-8, 8) / 3,
            "person": cues.person.clamp(-8, 8) / 3,
            "usual": new.usual / 3,
            "octonion": cues.octonion,
            "carried": fact.has_memory * old.odds / 4,
            "before": 2 * before,
            "stood": 2 * fact.has_memory * place.found,
            **moves,
            **differences,
        }
        speeds = torch.cat([fact.camera, fact.typical, fact.top], 1)
        summary = [10 * fact.elapsed.clamp(max=0.2), torch.log(speeds + 0.03) / 2]
        summary += [fact.has_motion, fact.has_memory, 2 * _mean(place.stirred)]
        settings = self._weigh(torch.cat(list(evidence.values()), 1), torch.cat(summary, 1))
        weights, haste = settings.split([len(_FIRST_RULE), 1], 1)
        odds = (weights * torch.cat([evidence[name] for name in _FIRST_RULE], 1)).sum(1, True)
        # The network picks each pixel's memory as a time, so frame rates behave alike.
        keep = fact.has_memory * torch.exp(-fact.elapsed * torch.exp(2.3 + haste.clamp(max=3)))
        odds = 9 * torch.tanh(odds / 5)
        new = new._replace(odds=odds + keep * (old.odds - odds))
        place = _learnt(cues, fact, place, new.odds.detach().sigmoid())
        return torch.cat(new, 1), torch.cat(place, 1)

    def _weigh(self, evidence: Tensor, summary: Tensor) -> Tensor:
        evidence = functional.avg_pool2d(evidence, 2)
        if self.training:
            evidence = evidence.contiguous(memory_format=torch.channels_last)
        half = self.enter(evidence)
        quarter = self.down[0](half) + self.facts(summary)
        result = self.core(self.down[1](quarter))
        for skip, step in zip((quarter, half), self.up, strict=True):
            result = step(skip + _doubled(result))
        return _doubled(self.head(result)).contiguous()


def _motion(
    cues: Planes[Tensor], fact: Facts[Tensor], old: Trail[Tensor]
) -> tuple[Trail[Tensor], dict[str, Tensor]]:
    """The running averages, and motion as evidence."""

    def blended(then: Tensor, now: Tensor, seconds: float, pace: Tensor | float = 1.0) -> Tensor:
        return now + fact.has_memory * torch.exp(-fact.elapsed * pace / seconds) * (then - now)

    speed = _length(cues.residual_x, cues.residual_y)
    scale = 1 / (fact.top + 2 * fact.typical + 0.05)
    strength = (speed * scale).clamp(max=1)
    x, y = ((part * scale).clamp(-1.5, 1.5) for part in (cues.residual_x, cues.residual_y))
    new = old._replace(
        usual=blended(old.usual, (cues.subject + cues.close).clamp(-16, 16) / 2, 0.4),
        recent=blended(old.recent, strength, 0.25),
        lasting=blended(old.lasting, strength, 1.2, fact.top * scale),
        drift_x=blended(old.drift_x, x, 0.3),
        drift_y=blended(old.drift_y, y, 0.3),
    )
    return new, {
        "across": torch.tanh(2 * x),
        "down": torch.tanh(2 * y),
        "speed": torch.log(1 + speed / (fact.typical + 0.03)),
        "change": torch.log(1 + cues.change / 3),
        "strength": 3 * strength,
        "recent": 3 * new.recent,
        "lasting": 3 * new.lasting,
        "drift": 3 * _length(new.drift_x, new.drift_y),
    }


def _differences(cues: Planes[Tensor], place: Scene[Tensor]) -> list[Tensor]:
    return [
        cues.lightness - place.lightness,
        cues.green_red - place.green_red,
        cues.blue_yellow - place.blue_yellow,
    ]


def _background(
    cues: Planes[Tensor], fact: Facts[Tensor], place: Scene[Tensor], before: Tensor
) -> tuple[Scene[Tensor], dict[str, Tensor]]:
    """The scene under this frame's light, and how the frame differs from it."""
    seen = place.seen * (
        fact.has_motion * fact.has_memory * torch.exp(-((fact.camera / 0.15) ** 2))
    )
    known = seen / (seen + 0.1)
    witness = known * (1 - before) + 1e-6
    exposure = _mean(witness * (cues.lightness + 5)) / _mean(witness * (place.lightness + 5))
    place = place._replace(seen=seen, lightness=place.lightness * exposure.clamp(0.5, 2))
    lighter, *hue = _differences(cues, place)
    return place, {
        "known": known,
        "novelty": known * torch.log(1 + _length(lighter, *hue) / torch.sqrt(place.variance + 6)),
        "new_hue": known * torch.log(1 + _length(*hue) / 3),
        "darker": known * torch.tanh(-lighter / 40),
    }


def _learnt(
    cues: Planes[Tensor], fact: Facts[Tensor], place: Scene[Tensor], found: Tensor
) -> Scene[Tensor]:
    """The background is learnt only where the subject is not, so one who stops stays new."""
    gained = (fact.elapsed + 0.02 * (1 - fact.has_memory)) * (1.005 - found)
    share, known = gained / (place.seen + gained), place.seen / (place.seen + 0.1)
    lighter, redder, yellower = _differences(cues, place)
    spread = known * (lighter * lighter + redder * redder + yellower * yellower).clamp(max=900)
    stirring = _mean(found * (cues.change / 10 - 1).clamp(0, 1)) * fact.elapsed
    return Scene(
        place.lightness + share * lighter,
        place.green_red + share * redder,
        place.blue_yellow + share * yellower,
        variance=place.variance + share * (spread - place.variance),
        seen=(place.seen + gained).clamp(max=5),
        found=found,
        stirred=(place.stirred + 500 * stirring).clamp(max=1),
    )
