"""Excludes the `--ignore` regions, such as a road, a screen or a tree, from the analysis."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from salstream.arrays import Array, get_size, resize_array
from salstream.errors import InputError
from salstream.estimator import Estimator, PreparedFrame
from salstream.frame import Frame
from salstream.geometry import Box, Xywh, to_pixel_box
from salstream.results import Result, Subject
from salstream.tracking.salient_box import SalientBoxTracker

_FILL_GRID_CELLS = (4, 4)
_FILL_TIME_CONSTANT_SECONDS = 30.0  # the fill follows daylight changes, but nothing faster
_MIN_VALID_FRACTION = 0.5  # of a subject's mask that must be outside the ignored regions


class MaskedEstimator(Estimator):
    """Replaces each of `regions` with a blurred running average, and zeroes the map there.

    Masking only the output is insufficient: motion in a region would still trigger cuts, and
    would suppress the saliency of the rest of the frame.
    """

    def __init__(self, regions: Sequence[Xywh], source: Path, **settings: Any) -> None:
        super().__init__(**settings)
        self._regions, self._source = regions, source
        self._fills: dict[tuple[Xywh, int], Array] = {}  # keyed by region and plane index
        self._masked_box_tracker = SalientBoxTracker()

    def prepare_frame(self, frame: Frame) -> PreparedFrame:
        is_cut, compute_result = super().prepare_frame(self._fill_regions(frame))
        if is_cut:
            self._fills = {}
        return PreparedFrame(is_cut, lambda: self._mask_result(compute_result(), frame))

    def _mask_result(self, unmasked: Result, frame: Frame) -> Result:
        if unmasked.cut:
            self._masked_box_tracker = SalientBoxTracker()
        valid_mask = self._create_valid_mask(unmasked)
        posterior = unmasked.content_map * valid_mask
        result = _MaskedResult(
            frame,
            unmasked.content_image,
            posterior,
            self._masked_box_tracker.update_box(posterior, frame.time, unmasked.inside),
            inside=unmasked.inside,
            motion=unmasked.motion,
            cut=unmasked.cut,
            shot_start=unmasked.shot_start,
        )
        result.unmasked, result.valid_mask = unmasked, valid_mask
        return result

    def _fill_regions(self, frame: Frame) -> Frame:
        image = frame.image.copy()
        alpha = 1 - math.exp(-frame.duration / _FILL_TIME_CONSTANT_SECONDS)
        for region in self._regions:
            x, y, width, height = region
            if x >= image.size[0] or y >= image.size[1]:
                raise InputError(
                    f"{self._source}: the ignored region {x},{y},{width},{height} is outside "
                    f"the {image.size[0]}x{image.size[1]} frame"
                )
            for plane_index, plane in enumerate(image.get_plane_views(region)):
                if plane.size:
                    current = resize_array(plane, _FILL_GRID_CELLS).astype(np.float32)
                    fill = self._fills.setdefault((region, plane_index), current)
                    fill += alpha * (current - fill)
                    plane[:] = cv2.resize(np.rint(fill).astype(np.uint8), get_size(plane))
        return replace(frame, image=image)

    def _create_valid_mask(self, result: Result) -> Array:
        """Return a boolean array shaped like `result.content_map`, False in the ignored regions."""
        valid_mask = np.ones(result.content_map.shape, bool)
        scale = np.divide(get_size(valid_mask), result.inside[2:])
        for region in self._regions:
            corner = np.subtract(region[:2], result.inside[:2])
            left, top = np.floor(corner * scale).astype(int).clip(0)
            right, bottom = np.ceil((corner + region[2:]) * scale).astype(int).clip(0)
            valid_mask[top:bottom, left:right] = False
        return valid_mask


class _MaskedResult(Result):
    unmasked: Result
    valid_mask: Array

    @property
    def subjects(self) -> list[Subject]:
        return [
            masked for subject in self.unmasked.subjects if (masked := self._mask_subject(subject))
        ]

    def _mask_subject(self, subject: Subject) -> Subject | None:
        mask = subject.content_mask & self.valid_mask
        valid_fraction = mask.sum() / subject.content_mask.sum()
        if valid_fraction == 1:
            return subject
        if valid_fraction < _MIN_VALID_FRACTION:
            return None
        box = Box.from_xywh(cv2.boundingRect(mask.view(np.uint8))).normalize_to(get_size(mask))
        return replace(subject, box=to_pixel_box(box, self.inside), content_mask=mask)
