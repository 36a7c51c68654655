"""Where places leave doubt about who is who, colours overrule them."""

import math
from itertools import combinations

from salstream.tracking.association import Claims
from salstream.tracking.color_histogram import Palette
from salstream.tracking.instances import Region
from salstream.tracking.track import Track

_CLEARLY_LIKER = 0.08
_SURE_LIKENESS = 0.8
_LEAST_SIZE = 0.4  # of the smaller over the larger
_NEW_SECONDS = 1.0
_STRAYING = 1.5  # its own sides a second, while it is out of sight


def recognise(tracks: list[Track], claims: Claims, palette: Palette, time: float) -> None:
    """Corrects the `claims`."""
    parts, likeness = claims.parts, palette.likeness
    met = [t for t in tracks if t in claims.crossing or t in claims.shared or t.is_parting(time)]
    for one, other in combinations([track for track in met if track in parts], 2):
        own, others = parts[one], parts[other]
        kept = likeness(one.colouring, own) + likeness(other.colouring, others)
        swapped = likeness(one.colouring, others) + likeness(other.colouring, own)
        if other in one.stood_apart and swapped > kept + _CLEARLY_LIKER:
            parts[one], parts[other] = others, own
            one.change_places(other)
    for track in [track for track in tracks if track.id and track not in parts]:
        _look_for(track, claims, palette, time)


def _look_for(missing: Track, claims: Claims, palette: Palette, time: float) -> None:
    """It may be what seems a newcomer, or be taken for the one whom it met."""

    def is_newcomer(track: Track) -> bool:
        return not track.id or (track.born > missing.seen and time - track.born < _NEW_SECONDS)

    owners: dict[Region, Track | None] = dict.fromkeys(claims.unclaimed)
    for track, part in claims.parts.items():
        if is_newcomer(track) or (track in missing.stood_apart and track.is_parting(time)):
            owners[part] = track

    def lead(region: Region) -> float:
        owner, bar = owners[region], _SURE_LIKENESS
        if owner and not is_newcomer(owner):
            bar = max(bar, palette.likeness(owner.colouring, region) + _CLEARLY_LIKER)
        return palette.likeness(missing.colouring, region) - bar

    region = max((r for r in owners if _could_be(missing, r, time)), key=lead, default=None)
    if region is None or lead(region) <= 0:
        return
    claims.parts[missing] = region
    if owner := owners[region]:
        del claims.parts[owner]
        missing.change_places(owner)
        if is_newcomer(owner):
            owner.seen = -math.inf  # there was no such subject, so it is not waited for
    else:
        claims.unclaimed.remove(region)
        claims.shared.pop(missing, None)


def may_be_part(track: Track, region: Region, palette: Palette, time: float) -> bool:
    """Whether a region that is too small to be recognised could be of one who is missing."""
    return (
        track.lost
        and track.moved
        and track.is_settled
        and region.area < _LEAST_SIZE * track.area
        and _could_reach(track, region, time)
        and palette.belonging(track.colouring, region) > _SURE_LIKENESS
    )


def _could_be(track: Track, region: Region, time: float) -> bool:
    fits = _LEAST_SIZE < region.area / track.area < 1 / _LEAST_SIZE
    return fits and _could_reach(track, region, time)


def _could_reach(track: Track, region: Region, time: float) -> bool:
    """One who is on the way out is not looked for: the next to come may be dressed alike."""
    reach = math.sqrt(track.area) * _STRAYING * (time - track.placed)
    return not track.is_leaving(time) and track.expected(time).compute_gap(region.edges) < reach
