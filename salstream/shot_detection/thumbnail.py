"""Frame thumbnails and their distance and similarity measures."""

from collections.abc import Sequence
from functools import cached_property

import cv2
import numpy as np

from salstream.arrays import Array, resize_array
from salstream.imgproc.motion import warp_by_flow

THUMBNAIL_SIZE = 112, 64
_COMPARISON_SIZE = 56, 24
# Excludes the top and bottom, where logos, captions and tickers persist across shots.
_COMPARISON_ROWS = slice(4, 52)


class Thumbnail:
    """Comparison features of one frame, from a BGR `image` of `THUMBNAIL_SIZE`."""

    def __init__(self, image: Array, index: int = 0, time: float = 0.0) -> None:
        self.bgr, self.index, self.time = (
            resize_array(image[_COMPARISON_ROWS], _COMPARISON_SIZE),
            index,
            time,
        )
        self.gray = cv2.cvtColor(self.bgr, cv2.COLOR_BGR2GRAY)
        self._full_bgr = image
        self.step_distance = self.cumulative_distance = 0.0
        """The distance to the previous frame, and the running sum of those distances."""
        self.mean_luma, self.contrast = (value.item() for value in cv2.meanStdDev(self.gray))

    def set_previous(self, previous: Thumbnail) -> None:
        self.step_distance = self.compute_distance(previous)
        self.cumulative_distance = previous.cumulative_distance + self.step_distance

    @cached_property
    def full_gray(self) -> Array:
        """The uncropped grayscale image at `THUMBNAIL_SIZE`: twice the resolution of `gray`."""
        return cv2.cvtColor(self._full_bgr, cv2.COLOR_BGR2GRAY)

    @property
    def is_flat(self) -> bool:
        return bool(self.contrast < 2)

    def compute_distance(self, other: Thumbnail) -> float:
        """Return the mean absolute BGR difference to `other`, in [0, 255]."""
        return cv2.norm(self.bgr, other.bgr, cv2.NORM_L1) / self.bgr.size

    def compute_similarity(self, other: Thumbnail) -> float:
        """Return the motion-compensated correlation of `local_contrast` with that of `other`.

        It is near 1 for the same scene under any motion or illumination, and below 0.4 for
        different scenes.
        """
        if self.is_flat or other.is_flat:
            return float(self.is_flat and other.is_flat and self.compute_distance(other) < 20)
        contrast, other_contrast = self.local_contrast, other.local_contrast
        unwarped_correlation = compute_correlation(contrast, other_contrast)
        if unwarped_correlation > 0.7:
            return unwarped_correlation
        return max(
            unwarped_correlation,
            compute_correlation(
                contrast, warp_by_flow([other_contrast], self.compute_flow_from(other))[0]
            ),
        )

    def compute_flow_from(self, other: Thumbnail) -> Array:
        """Return the flow with which `warp_by_flow` aligns `other` to this thumbnail."""
        dis = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
        dis.setFinestScale(0)
        first, second = (
            cv2.convertScaleAbs(thumbnail.local_contrast + 3, alpha=42)
            for thumbnail in (self, other)
        )
        # Smooth the flow: an unconstrained field could warp any image into any other.
        return cv2.blur(dis.calc(first, second, None), (9, 9))  # type: ignore[call-overload]

    @cached_property
    def edge_energy(self) -> float:
        """The mean squared gradient. Motion preserves it, and an equal blend of two scenes halves
        it.
        """
        gray = self.gray
        horizontal_energy = cv2.norm(gray[:, 2:], gray[:, :-2], cv2.NORM_L2SQR)
        return (horizontal_energy + cv2.norm(gray[2:], gray[:-2], cv2.NORM_L2SQR)) / gray.size + 1

    def compute_histogram_distance(self, other: Thumbnail) -> float:
        """Return the Bhattacharyya distance of the color histograms: 0 if equal, 1 if disjoint."""
        return cv2.compareHist(self._histogram, other._histogram, cv2.HISTCMP_BHATTACHARYYA)

    @cached_property
    def _histogram(self) -> Array:
        return cv2.calcHist([self.bgr], [0, 1, 2], None, [8] * 3, [0, 256] * 3)

    @cached_property
    def local_contrast(self) -> Array:
        """High-pass log luma divided by its local RMS: invariant to flashes and fades."""
        log_luma = np.log(self.gray + np.float32(12))
        detail = log_luma - cv2.blur(log_luma, (9, 9))
        return np.asarray(detail / (np.sqrt(cv2.blur(detail * detail, (9, 9)).clip(0)) + 0.03))


type ThumbnailSequence = Sequence[Thumbnail]
"""Thumbnails of consecutive frames."""


def compute_correlation(first: Array, second: Array) -> float:
    """Return the cosine similarity of `first` and `second`."""
    return float(np.vdot(first, second)) / (cv2.norm(first) * cv2.norm(second) + 1e-6)
