"""Per-frame results: `Result`, its `Subject`s, and a cache for values derived from a result."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import cv2
import numpy as np

from salstream.arrays import Array, get_size, resize_array
from salstream.frame import BgrImage, Frame, PlanarImage, view_read_only
from salstream.geometry import Box, Size, Xywh, to_pixel_box
from salstream.imgproc.guided_filter import SHARPENING_LUT_FLOAT, SHARPENING_LUT_UINT8, GuidedFilter
from salstream.methods.view_builder import compute_input_size
from salstream.tracking.lazy_queue import TrackedSubject

_BORDER_KERNEL = np.ones((7, 7), np.uint8)


@dataclass(frozen=True)
class Subject:
    """One tracked salient instance: a person, animal, vehicle or other object.

    Instances come from `Result.subjects`. Boxes are (x, y, width, height) in frame pixels.

    Attributes
    ----------
    id : int
        Track ID, starting at 1. It is stable while the subject stays in its shot, and is never
        reused.
    box : tuple of int
        Bounding box.
    score : float
        In [0, 1]. It increases with the subject's saliency and its area.
    person : bool
        True if the subject is a person.
    active : bool
        True if the subject is a person or has moved. False for a static object.
    head : tuple of int or None
        Bounding box of the face, or None if no face is detected.
    content_mask : ndarray of bool
        Read-only instance mask with the shape of `Result.content_map`.
    mask : ndarray of float32, shape (H, W)
        `Result.map` restricted to this subject, in [0, 1]. Computed on first access.
    """

    id: int
    box: Xywh
    score: float
    person: bool
    active: bool
    head: Xywh | None
    content_mask: Array = field(repr=False, compare=False)
    _compute_mask: Callable[[], Array] = field(repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "content_mask", view_read_only(self.content_mask))

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restore isolation: `copy.copy` shares arrays, and unpickling makes them writable."""
        vars(self).update(state)
        if "mask" in state:
            vars(self)["mask"] = state["mask"].copy()
        self.__post_init__()

    @cached_property
    def mask(self) -> Array:
        """`Result.map` restricted to this subject: float32 in [0, 1], shape (H, W)."""
        return self._compute_mask()


def add_soft_border(mask: Array, posterior: Array) -> Array:
    """Return float32 weights: 1 in the boolean `mask` and its border, 0 elsewhere.

    The border is the pixels within 3 of `mask` where `posterior` is at most 0.5, so it excludes
    other salient regions.
    """
    border = cv2.dilate(mask.view(np.uint8), _BORDER_KERNEL).view(bool) & (posterior <= 0.5)
    return np.asarray(mask | border, np.float32)


_PREVIEW_MAX_SIDE_PIXELS = 640


def get_method_input(image: PlanarImage, content_box: Xywh) -> Array:
    """Return the region `content_box` of `image` as BGR at the method input size."""
    return image.get_region(content_box).to_resized_bgr(compute_input_size(content_box[2:]))


class Result:
    """The saliency estimate for one frame of H x W pixels.

    Instances come from `Estimator.update` and `stream`, and can be copied and pickled. `frame`,
    `map` and `subjects` are computed on access, so unused attributes cost nothing.

    `content_image` and `content_map` cover the region `inside`, which excludes letterbox bars. All
    other arrays and all boxes refer to the whole frame.

    `frame`, `map` and `small_map` are writable and belong to this result alone. All other arrays
    may be shared with other results, the estimator or the decoder, and are read-only.

    Attributes
    ----------
    map : ndarray of float32, shape (H, W)
        Saliency in [0, 1]. It is 0 in letterbox bars.
    small_map : ndarray of float32
        Saliency in [0, 1] before upsampling, at about 224x128 pixels.
    frame : ndarray of uint8, shape (H, W, 3)
        The BGR image.
    box : tuple of int or None
        (x, y, width, height) of the salient regions in pixels, or None if there are none.
    subjects : list of Subject
        The tracked instances, most salient first.
    inside : tuple of int
        (x, y, width, height) of the content between letterbox bars, or of the whole frame if there
        are none.
    index : int
        Zero-based frame index.
    time : float
        Seconds since the first displayed frame, or the `time` passed to `Estimator.update`.
    motion : float
        Camera-compensated speed of the salient regions, in diagonals of `inside` per second.
    cut : bool
        True if a shot boundary was confirmed since the previous result. The boundary is at
        `shot_start`; confirming a hard cut usually takes three frames.
    shot_start : int
        Index of the first frame of the current shot.
    """

    def __init__(
        self,
        pipeline_frame: Frame,
        content_image: Array | None,
        content_map: Array,
        box: Xywh | None = None,
        *,
        get_subjects: Callable[[], list[TrackedSubject]] = list,
        guided_filter: GuidedFilter | None = None,
        inside: Xywh | None = None,
        motion: float = 0.0,
        cut: bool = False,
        shot_start: int = 0,
    ) -> None:
        pipeline_frame.image.make_read_only()
        self.pipeline_frame = pipeline_frame
        """The source `Frame`, in its decoded pixel format."""
        self.inside: Xywh = inside or (0, 0, *pipeline_frame.image.size)
        if content_image is not None:
            self.content_image = view_read_only(content_image)
        self.content_map = view_read_only(content_map)
        """The posterior for the region `inside`: float32 in [0, 1], about 224x128 pixels."""
        self.box = box
        self._get_tracked_subjects = get_subjects
        self._guided_filter = guided_filter or GuidedFilter(content_map, self.content_image)
        self.motion = motion
        self.cut = cut
        self.shot_start = shot_start

    @property
    def image(self) -> PlanarImage:
        """The full-size, read-only planar image that styles render from."""
        return self.pipeline_frame.image

    @property
    def index(self) -> int:
        """Zero-based frame index."""
        return self.pipeline_frame.index

    @property
    def time(self) -> float:
        """Timestamp in seconds."""
        return self.pipeline_frame.time

    @cached_property
    def frame(self) -> Array:
        """The BGR image: uint8, shape (H, W, 3)."""
        return np.require(self.image.to_bgr(), requirements="W")  # copies only if read-only

    @cached_property
    def map(self) -> Array:
        """The saliency map: float32 in [0, 1], shape (H, W)."""
        return self._upsample_map(self.image.size, SHARPENING_LUT_FLOAT)

    @property
    def subjects(self) -> list[Subject]:
        """The tracked instances, most salient first."""
        return [
            Subject(
                tracked.id,
                to_pixel_box(tracked.box, self.inside),
                tracked.score,
                tracked.person,
                tracked.active,
                None if tracked.head is None else to_pixel_box(tracked.head, self.inside),
                tracked.mask,
                partial(self._compute_subject_mask, tracked.mask),
            )
            for tracked in self._get_tracked_subjects()
        ]

    def select_subjects(self, subjects: Sequence[Subject], weights: Array) -> Result:
        """Return a result restricted to `subjects`.

        Parameters
        ----------
        subjects : sequence of Subject
            The subjects to keep, matched by `id`.
        weights : ndarray of float32
            Factors in [0, 1] that multiply `content_map`, with the same shape.

        Returns
        -------
        Result
            A new result for the same frame. Its `box` is None if `subjects` is empty, and otherwise
            unchanged.
        """
        subject_ids = {subject.id for subject in subjects}
        return Result(
            self.pipeline_frame,
            self.content_image,
            self.content_map * weights,
            self.box if subjects else None,
            get_subjects=[
                tracked for tracked in self._get_tracked_subjects() if tracked.id in subject_ids
            ].copy,
            inside=self.inside,
            motion=self.motion,
            cut=self.cut,
            shot_start=self.shot_start,
        )

    def _compute_subject_mask(self, content_mask: Array) -> Array:
        weights = add_soft_border(content_mask, self.content_map)
        return np.asarray(self.map * self.map_to_frame(weights, self.image.size))

    @cached_property
    def content_image(self) -> Array:
        """The region `inside` at the method input size: BGR uint8, about 448x256 pixels."""
        return view_read_only(get_method_input(self.image, self.inside))

    def _upsample_map(self, size: Size, lookup_table: Array) -> Array:
        frame_array = np.zeros(size[::-1], lookup_table.dtype)
        self._guided_filter.fit_coefficients(self.image.to_guide_luma).upsample_map(
            self._guide, lookup_table, self._get_content_view(frame_array)
        )
        return frame_array

    @cached_property
    def _guide(self) -> Array:
        x, y, width, height = self.inside
        return self.image.get_guide()[y : y + height, x : x + width]

    @cached_property
    def small_image(self) -> Array:
        """The whole frame, downscaled: BGR uint8, about 448x256 pixels."""
        if not self._is_letterboxed:
            return self.content_image
        return view_read_only(self.image.to_resized_bgr(compute_input_size(self.image.size)))

    @cached_property
    def small_map(self) -> Array:
        """The map of the whole frame before upsampling: float32 in [0, 1], about 224x128 pixels."""
        if not self._is_letterboxed:
            return self.content_map.copy()
        width, height = compute_input_size(self.image.size)
        return self.map_to_frame(self.content_map, (width // 2, height // 2))

    def get_uint8_map(self, size: Size | None = None) -> Array:
        """Return the saliency map as uint8.

        Parameters
        ----------
        size : tuple of int, optional
            Output (width, height) in pixels. The default is the frame size.

        Returns
        -------
        ndarray of uint8, shape (height, width)
            Saliency in [0, 255].
        """
        return self._upsample_map(size or self.image.size, SHARPENING_LUT_UINT8)

    def map_to_frame(self, content_array: Array, size: Size) -> Array:
        """Resample an array that covers `inside` to one that covers the whole frame.

        Parameters
        ----------
        content_array : ndarray, shape (M, N) or (M, N, C)
            Values for the region `inside`, at any resolution.
        size : tuple of int
            Output (width, height) in pixels.

        Returns
        -------
        ndarray, shape (height, width) or (height, width, C)
            The resampled values with the same dtype, and 0 in letterbox bars. It is `content_array`
            itself if no resampling or padding is needed.
        """
        if not self._is_letterboxed:
            return resize_array(content_array, size)
        frame_array = np.zeros((size[1], size[0], *content_array.shape[2:]), content_array.dtype)
        content_view = self._get_content_view(frame_array)
        content_view[:] = resize_array(content_array, get_size(content_view))
        return frame_array

    def _get_content_view(self, frame_array: Array) -> Array:
        """Return a view of the region `inside` in `frame_array`, which may have any resolution."""
        normalized_box = Box.from_xywh(self.inside).normalize_to(self.image.size)
        x, y, width, height = to_pixel_box(normalized_box, (0, 0, *get_size(frame_array)))
        return frame_array[y : y + height, x : x + width]

    @property
    def _is_letterboxed(self) -> bool:
        return self.inside[2:] != self.image.size

    def __repr__(self) -> str:
        return (
            f"Result(index={self.index}, time={self.time:.3f}, size={self.image.size}, "
            f"inside={self.inside}, box={self.box}, motion={self.motion:.3f}, cut={self.cut}, "
            f"shot_start={self.shot_start})"
        )

    def __getstate__(self) -> dict[str, Any]:
        """Replace the unpicklable decoder frame by BGR, and omit `map`, which is recomputed."""
        state = {name: value for name, value in vars(self).items() if name not in ("frame", "map")}
        self._guided_filter.fit_coefficients(self.image.to_guide_luma)
        state |= {"_guide": self._guide, "content_image": self.content_image}
        if self._guide.ndim == 3:  # a view of the frame, which would be serialized twice
            del state["_guide"]
        state["_get_tracked_subjects"] = partial(list, self._get_tracked_subjects())
        # The caller may have modified `frame`, and may modify it again after `copy.copy`.
        bgr = self.frame.copy() if "frame" in vars(self) else self.image.to_bgr()
        image = BgrImage(bgr, self.image.alpha, self.image.icc_profile)
        state["pipeline_frame"] = replace(self.pipeline_frame, image=image)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restore isolation: `copy.copy` shares arrays, and unpickling makes them writable."""
        for name, value in state.items():
            if isinstance(value, np.ndarray):
                value = value.copy() if name == "small_map" else view_read_only(value)
            setattr(self, name, value)
        self.image.make_read_only()

    def _repr_png_(self) -> bytes:
        """Return a PNG for notebooks: the frame with its background dimmed and `box` drawn."""
        scale = min(_PREVIEW_MAX_SIDE_PIXELS / max(self.image.size), 1)
        width, height = (max(round(side * scale), 1) for side in self.image.size)
        gain = 0.3 + 0.7 / 255 * self.get_uint8_map((width, height))
        preview = (resize_array(self.frame, (width, height)) * gain[..., None]).astype(np.uint8)
        if self.box:
            cv2.rectangle(preview, [round(value * scale) for value in self.box], (0, 220, 255), 2)
        return cv2.imencode(".png", preview)[1].tobytes()


_CACHE_TTL_SECONDS = 0.5  # illumination can drift while a map is reused


class ResultCache[T]:
    """Caches one value derived from a result, while consecutive results share `content_map`.

    The estimator reuses a map only for nearly identical frames, so the value remains valid.
    """

    def __init__(self) -> None:
        self._map: Array | None = None
        self._time = -math.inf
        self._key: object = None
        self._value: T
        self.was_recomputed = False
        """True if the last `get_or_compute` call was a cache miss."""

    def get_or_compute(
        self, result: Result, compute_value: Callable[[], T], key: object = None
    ) -> T:
        """Return the cached value, or call `compute_value` on a cache miss.

        A miss occurs if `result.content_map` or `key` changed, or after `_CACHE_TTL_SECONDS`.
        """
        is_same_input = result.content_map is self._map and key == self._key
        self.was_recomputed = not (
            is_same_input and abs(result.time - self._time) < _CACHE_TTL_SECONDS
        )
        if self.was_recomputed:
            self._value = compute_value()
            self._map, self._time, self._key = result.content_map, result.time, key
        return self._value
