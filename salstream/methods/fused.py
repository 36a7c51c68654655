"""`fused` and `semantic`: a prior from several cues and the memory, then the Bayes step."""

import math

import cv2
import numpy as np

from salstream.arrays import Array, get_size, resize_array
from salstream.geometry import Size
from salstream.imgproc.segmentation import compute_segment_sums, label_components
from salstream.methods.components.bayes import ColorModel, compute_local_color_evidence
from salstream.methods.components.fusion_prior import Fusion, Movers
from salstream.methods.components.inference_scheduler import Appearance, Looker, Sighting
from salstream.methods.components.person_prior import People
from salstream.methods.protocol import AuxiliaryOutputs, View
from salstream.models.schema import Look

_COLOUR_SECONDS = 0.5
_YIELD = 10.0
"""How far the fusion network's odds give way to the people's: wholly."""
_CALM_PACE, _CLOSE_PACE = 0.22, 0.5
"""Large people change slowly for their size, and need fewer looks."""
_SEEN_COLOURS, _MOVING_COLOURS = 0.3, 0.8
"""The weight of the Bayes step: low where the prior is a look, which has seen the colours too."""
_NEAR_COLOURS = 3.0
_LARGEST_SCRAP = 0.005  # of the picture


class FusedMethod:
    """The prior is the greater of two: what the fusion network finds, and people, kept whole."""

    input_pixels = 256 * 144
    """The area at which the appearance network sees a whole picture."""

    def __init__(self, appearance: Appearance, fusion: Fusion) -> None:
        self._looker, self._fusion = Looker(appearance, self.input_pixels), fusion
        self._colours = ColorModel()
        self._look: Look[Array]
        self.auxiliary_outputs: AuxiliaryOutputs | None = None

    def update(self, view: View) -> Array:
        size = get_size(view.lab)
        if view.flow is None:
            self._movers = Movers(self._fusion, (size[0] // 2, size[1] // 2))
            self._people = People(size)
        self._people.follow(view)
        alone = view.flow is None and view.motion is None
        sighting = self._advance(view, alone=alone)
        if sighting:
            self._people.see(view, sighting, self._movers.odds)
            self._look = self._look if sighting.window else sighting.look
        people = self._people.odds if self._people.any else None
        self.auxiliary_outputs = AuxiliaryOutputs(people, self._look)
        # With only a picture to go on, its subject is whatever looks like one.
        if alone:
            prior = _without_scraps(resize_array(self._look.subject, size))
        else:
            prior = self._joined(people, size)
        memory = 0.0 if view.flow is None else math.exp(-view.elapsed / _COLOUR_SECONDS)
        weight = _SEEN_COLOURS if alone or people is not None else _MOVING_COLOURS
        odds = self._colours.compute_posterior(
            prior, prior > 0, view.lab, history_weight=memory, weight=weight
        )
        # In video the outline is averaged over many looks. A still has its colours to go by.
        return (
            odds + _NEAR_COLOURS * compute_local_color_evidence(odds, view.lab) if alone else odds
        )

    def _advance(self, view: View, *, alone: bool) -> Sighting | None:
        """While only people who face the camera move, looks are fewer and fusion rests."""
        if self._people.calm:
            return self._looker.next(view, self._people.on_grid, _CALM_PACE)
        self._movers.follow(view)
        if alone:
            sighting: Sighting | None = Sighting(self._looker.thorough(view.picture), None)
        else:
            found = np.maximum(self._movers.odds, self._people.on_grid)
            sighting = self._looker.next(view, found, _CLOSE_PACE if self._people.close else 1)
        self._movers.weigh(view, sighting)
        if view.motion and view.flow is not None and self._people.camera_rests:
            self._movers.drop_furniture()
        return sighting

    def _joined(self, people: Array | None, size: Size) -> Array:
        if people is None:
            return cv2.resize(self._movers.odds, size)
        if self._people.calm:
            return people
        return cv2.max(
            people, cv2.resize(self._movers.odds - _YIELD * self._people.precedence, size)
        )


def _without_scraps(odds: Array) -> Array:
    """A scrap at the border may be a car coming in, or a painted line. Only motion can tell."""
    regions = label_components(odds > -2)
    border = np.pad(np.zeros(np.subtract(odds.shape, 2), bool), 1, constant_values=True)
    small = compute_segment_sums(regions) < _LARGEST_SCRAP * odds.size
    scraps = small & (compute_segment_sums(regions, border) > 0)
    scraps[0] = False
    return np.where(scraps[regions], np.float32(-7), odds)
