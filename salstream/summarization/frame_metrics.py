"""Computes the per-frame metrics of a summary. A letterbox affects only the coordinates."""

from typing import NamedTuple

import cv2
import numpy as np

from salstream.arrays import Array, get_size, resize_array
from salstream.results import Result, ResultCache

DESCRIPTOR_LENGTH = 64


class FrameMetrics(NamedTuple):
    """Coordinates are in pixels of the full-size frame, and are NaN if nothing is salient."""

    frame: float
    time: float
    duration: float
    x: float
    y: float
    width: float
    height: float
    centroid_x: float
    centroid_y: float
    area: float
    motion: float
    brightness: float
    contrast: float
    sharpness: float


FRAME_METRICS_DTYPE = np.dtype(
    [(name, "i4" if name == "frame" else "f8") for name in FrameMetrics._fields]
)


class FrameMetricsExtractor:
    """Computes `FrameMetrics` from the results of one video, which must be in frame order."""

    def __init__(self) -> None:
        self._cache: ResultCache[tuple[tuple[float, ...], tuple[float, ...] | None]] = ResultCache()

    @property
    def was_recomputed(self) -> bool:
        """False if the last frame's brightness, contrast and sharpness came from the cache."""
        return self._cache.was_recomputed

    def compute_metrics(self, result: Result) -> FrameMetrics:
        timing = result.index, result.time, result.pipeline_frame.duration
        image_statistics, moments = self._cache.get_or_compute(
            result, lambda: (_compute_image_statistics(result), _compute_centroid_and_area(result))
        )
        geometry = [*result.box, *moments] if result.box and moments else [*[np.nan] * 6, 0.0]
        return FrameMetrics._make([*timing, *geometry, result.motion, *image_statistics])


def _compute_image_statistics(result: Result) -> tuple[float, float, float]:
    """Return brightness (mean), contrast (standard deviation) and sharpness (mean |Laplacian|)."""
    gray = cv2.cvtColor(result.content_image, cv2.COLOR_BGR2GRAY)
    brightness, contrast = (value.item() for value in cv2.meanStdDev(gray))
    return brightness, contrast, cv2.norm(cv2.Laplacian(gray, cv2.CV_16S), cv2.NORM_L1) / gray.size


def _compute_centroid_and_area(result: Result) -> tuple[float, float, float] | None:
    """Return the centroid's x and y and the area fraction of the salient pixels, if any."""
    posterior = result.content_map
    moments = cv2.moments((posterior > 0.5).view(np.uint8), True)
    if not (pixel_count := moments["m00"]):
        return None
    (x, y, width, height), (map_width, map_height) = result.inside, get_size(posterior)
    return (
        x + (moments["m10"] / pixel_count + 0.5) * width / map_width,
        y + (moments["m01"] / pixel_count + 0.5) * height / map_height,
        pixel_count / posterior.size,
    )


def compute_color_descriptor(result: Result) -> Array:
    """Return a flattened 4x4x4 BGR histogram, weighted by saliency and normalized to sum to 1."""
    size = result.content_map.shape[1] // 2, result.content_map.shape[0] // 2
    blue, green, red = cv2.split(resize_array(result.content_image, size) >> 6)
    weights = resize_array(result.content_map, size).ravel() + 1e-3
    counts = np.bincount((blue * 16 + green * 4 + red).ravel(), weights, DESCRIPTOR_LENGTH)
    return np.asarray(counts / counts.sum(), np.float32)
