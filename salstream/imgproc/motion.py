"""Optical flow between consecutive frames, with camera motion compensation."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np

from salstream.arrays import Array, compute_magnitude, get_size, resize_array
from salstream.geometry import Size

_FIT_GRID_SIDE = 28
_MIN_DIFFERENCE_LEVELS = 1.6
_REGULARIZATION = 10.0  # suppresses flow caused by noise in textureless regions
# Flow is slow if less than this fraction of its components exceeds this speed.
_MAX_SLOW_CELLS_PER_FRAME, _MAX_FAST_FRACTION = 0.7, 0.004
_MAX_STATIC_CELLS_PER_FRAME = 0.015


@dataclass(frozen=True)
class MotionField:
    """The motion between two frames.

    Arrays are on a grid of half the working size. Lengths are in grid cells per frame.
    """

    flow: Array
    """(H, W, 2) backward flow: the offset from each cell to its position in the previous frame."""
    residual: Array
    """(H, W, 2): `flow` minus the camera flow."""
    speed: Array
    """(H, W): the magnitude of `residual`."""
    frame_difference: Array
    """(H, W): the absolute difference in gray levels after camera and exposure compensation."""
    camera_speed: float
    """The root mean square of the camera flow; exactly 0 for a static camera."""
    median_speed: float
    """The median of `speed`, which estimates noise and parallax."""
    peak_speed: float
    """The 99th percentile of `speed`."""
    is_static: bool
    """True if the frames differ only by noise and exposure."""

    @classmethod
    def create_static(cls, grid_size: Size) -> MotionField:
        vectors, scalars = (
            np.zeros((*grid_size[::-1], 2), np.float32),
            np.zeros(grid_size[::-1], np.float32),
        )
        return cls(vectors, vectors, scalars, scalars, 0.0, 0.0, 0.0, is_static=True)

    def compute_strength(self) -> Array:
        """Return `speed` normalized by `peak_speed`, in [0, 1], with 0 at the noise level."""
        confidence = self.peak_speed / (self.peak_speed + 2 * self.median_speed + 0.05)
        return np.asarray(
            np.clip(self.speed * (confidence / (self.peak_speed + 1e-6)), 0.2, max(confidence, 0.2))
            - 0.2
        )

    def compute_subject_speed(self, posterior: Array) -> float:
        """Return the mean speed weighted by `posterior`, in frame diagonals per frame.

        Only cells whose `frame_difference` exceeds the noise floor contribute speed.
        """
        weights = resize_array(posterior, get_size(self.speed))
        difference = cv2.blur(self.frame_difference, (3, 3))
        noise_floor = max(
            _MIN_DIFFERENCE_LEVELS, 2 * _compute_median_and_quantile(difference[::2, ::2])[0]
        )
        change_weights = np.clip((difference - noise_floor) * 0.25, 0, 1)
        subject_speed = np.maximum(self.speed - max(self.median_speed, 0.05), 0) * change_weights
        return float(
            np.vdot(subject_speed, weights) / (weights.sum() + 5) / np.hypot(*self.speed.shape)
        )


class MotionEstimator:
    """Estimates motion relative to the last non-static frame, so that slow motion accumulates."""

    def __init__(self) -> None:
        self._reference_gray: Array | None = None
        self._static_noise_level, self._is_motion_slow, self._is_camera_moving = 0.0, False, False
        # Separating a subject from the background of a moving camera requires the finer DIS search.
        self._coarse_dis, self._fine_dis = (
            _create_dis_flow(stride=6, iterations=6),
            _create_dis_flow(stride=4, iterations=8),
        )

    def estimate_motion(self, gray: Array) -> MotionField:
        """Return the motion of the uint8 frame `gray`. The first frame is static."""
        grid_size = gray.shape[1] // 2, gray.shape[0] // 2
        if self._reference_gray is None:
            self._reference_gray = gray
            return MotionField.create_static(grid_size)
        previous_gray = _match_exposure(self._reference_gray, gray)
        current, previous = gray.astype(np.float32), previous_gray.astype(np.float32)
        raw_difference = resize_array(cv2.absdiff(current, previous), grid_size)
        noise, peak = _compute_median_and_quantile(cv2.blur(raw_difference, (2, 2)), 0.9995)
        # A uniform difference is noise or a slow pan. Flow is needed to distinguish them, unless
        # the difference is at the known noise level.
        is_uniform = peak < 3 * noise + 3
        if is_uniform and noise <= 1.1 * self._static_noise_level:
            return MotionField.create_static(grid_size)
        flow = self._compute_flow(
            gray, previous_gray, _LucasKanadeRefiner(current, previous, grid_size)
        )
        camera_flow, difference = np.zeros_like(flow), raw_difference
        if (fitted_flow := _fit_camera_flow(flow)) is not None:
            compensated_difference = resize_array(
                cv2.absdiff(current, _warp_previous_frame(previous, fitted_flow, current)),
                grid_size,
            )
            # A large subject on a textureless background biases the fit, so accept the fit only if
            # it reduces the photometric error.
            if _compute_truncated_error(raw_difference) > 1.02 * _compute_truncated_error(
                compensated_difference
            ):
                camera_flow, difference = fitted_flow, compensated_difference
        camera_speed = cv2.norm(camera_flow) / difference.size**0.5
        if is_uniform and camera_speed < 0.03:
            self._static_noise_level = noise
            return MotionField.create_static(grid_size)
        self._reference_gray, self._is_camera_moving = gray, camera_speed > 0
        residual = flow - camera_flow
        speed = compute_magnitude(residual[..., 0], residual[..., 1])
        return MotionField(
            flow,
            residual,
            speed,
            difference,
            camera_speed,
            *_compute_median_and_quantile(speed),
            is_static=False,
        )

    def _compute_flow(
        self, gray: Array, previous_gray: Array, refiner: _LucasKanadeRefiner
    ) -> Array:
        """Return the dense flow. The DIS search dominates the cost, and slow motion skips it."""
        if self._is_motion_slow:
            flow = refiner.refine_flow(None)
            if _is_flow_slow(flow):
                return refiner.refine_flow(flow)
        downscaled_pair = (
            resize_array(gray, refiner.grid_size),
            resize_array(previous_gray, refiner.grid_size),
        )
        dis = self._fine_dis if self._is_camera_moving else self._coarse_dis
        flow = refiner.refine_flow(refiner.refine_flow(dis.calc(*downscaled_pair, None)))  # type: ignore[call-overload]
        self._is_motion_slow = _is_flow_slow(flow)
        return flow


def _create_dis_flow(*, stride: int, iterations: int) -> cv2.DISOpticalFlow:
    dis = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    dis.setFinestScale(0)
    dis.setPatchStride(stride)
    dis.setGradientDescentIterations(iterations)
    return dis


class _LucasKanadeRefiner:
    """Lucas-Kanade iterations at the working size, which are more precise and cheaper than DIS."""

    def __init__(self, current: Array, previous: Array, grid_size: Size) -> None:
        self._current, self._previous, self.grid_size = current, previous, grid_size
        self._gradients = gradient_x, gradient_y = [
            cv2.Sobel(current, cv2.CV_32F, dx, 1 - dx, scale=0.25) for dx in (1, 0)
        ]
        xx, xy, yy = map(
            self._pool_to_grid,
            (gradient_x * gradient_x, gradient_x * gradient_y, gradient_y * gradient_y),
        )
        xx, yy = xx + _REGULARIZATION, yy + _REGULARIZATION
        inverse_determinant = 1 / (xx * yy - xy * xy)
        self._inverse_tensor = (
            yy * inverse_determinant,
            xy * inverse_determinant,
            xx * inverse_determinant,
        )

    def refine_flow(self, flow: Array | None) -> Array:
        """Return `flow` after one iteration. None stands for zero flow."""
        previous = (
            self._previous
            if flow is None
            else _warp_previous_frame(self._previous, flow, self._current)
        )
        error = self._current - previous
        error_x, error_y = (self._pool_to_grid(gradient * error) for gradient in self._gradients)
        yy, xy, xx = self._inverse_tensor
        update = np.clip(
            cv2.merge([yy * error_x - xy * error_y, xx * error_y - xy * error_x]), -1, 1
        )
        return cv2.blur(update if flow is None else flow + update, (3, 3))

    def _pool_to_grid(self, values: Array) -> Array:
        return cv2.blur(resize_array(values, self.grid_size), (3, 3))


def _is_flow_slow(flow: Array) -> bool:
    return bool(
        np.count_nonzero(np.abs(flow) > _MAX_SLOW_CELLS_PER_FRAME) < _MAX_FAST_FRACTION * flow.size
    )


def warp_by_flow(planes: Sequence[Array] | Array, flow: Array) -> list[Array]:
    """Warp equally sized `planes` from the previous frame to the current one by backward `flow`."""
    size = get_size(planes[0])
    coordinates = _resize_flow(flow, size) + _get_coordinate_grid(size)
    return [
        cv2.remap(plane, coordinates, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        for plane in planes
    ]


def _resize_flow(flow: Array, size: Size) -> Array:
    return cv2.resize(flow * (size[0] / flow.shape[1]), size)


def _match_exposure(previous: Array, current: Array) -> Array:
    """Return `previous` with its gain and offset matched to `current`, if that reduces the error.

    Both are estimated by medians, which makes them robust to a moving subject.
    """
    previous_levels, current_levels = (
        np.sort(gray[::4, ::4], axis=None, kind="stable") for gray in (previous, current)
    )
    if cv2.norm(previous_levels, current_levels, cv2.NORM_L1) < 0.5 * len(previous_levels):
        return previous
    previous_levels, current_levels = (
        levels[: len(levels) // 16 * 16].reshape(16, -1).mean(axis=1)
        for levels in (previous_levels, current_levels)
    )
    gain = np.sort(
        (current_levels[8:] - current_levels[:8] + 8)
        / (previous_levels[8:] - previous_levels[:8] + 8)
    )[4]
    offset = np.sort(current_levels - gain * previous_levels)[8]
    if np.abs((gain - 1) * previous_levels + offset).max() < 2:
        return previous
    adjusted = cv2.addWeighted(previous, gain, previous, 0, offset)
    return (
        adjusted
        if cv2.norm(adjusted, current, cv2.NORM_L1) < cv2.norm(previous, current, cv2.NORM_L1)
        else previous
    )


def _warp_previous_frame(previous: Array, flow: Array, current: Array) -> Array:
    """Warp `previous` by `flow`. Pixels that entered the frame are copied from `current`."""
    coordinates = _resize_flow(flow, get_size(previous)) + _get_coordinate_grid(get_size(previous))
    return cv2.remap(
        previous, coordinates, None, cv2.INTER_LINEAR, current.copy(), cv2.BORDER_TRANSPARENT
    )


def _fit_camera_flow(flow: Array) -> Array | None:
    """Fit a quadratic flow field by iteratively reweighted least squares, weighting the border.

    Return None if most of the border is static.
    """
    basis, border_weights = _get_quadratic_basis()
    samples = cv2.resize(
        flow, (_FIT_GRID_SIDE, _FIT_GRID_SIDE), interpolation=cv2.INTER_NEAREST_EXACT
    ).reshape(-1, 2)
    border_samples = samples[border_weights > 0.6]
    if np.count_nonzero(
        compute_magnitude(*border_samples.T) < _MAX_STATIC_CELLS_PER_FRAME
    ) > 0.55 * len(border_samples):
        return None
    fitted = np.sort(border_samples, axis=0)[len(border_samples) // 2]
    for _ in range(4):
        error = np.square(samples - fitted) @ np.ones(2, np.float32)
        scale = np.partition(error, len(error) // 2)[len(error) // 2] + 1e-4
        weighted_basis = basis.T * (border_weights / np.square(1 + error / (2 * scale)))
        fitted = basis @ cv2.solve(weighted_basis @ basis, weighted_basis @ samples)[1]
    return cv2.resize(fitted.reshape(_FIT_GRID_SIDE, _FIT_GRID_SIDE, 2), get_size(flow))


@lru_cache(maxsize=1)
def _get_quadratic_basis() -> tuple[Array, Array]:
    x, y = (
        _get_coordinate_grid((_FIT_GRID_SIDE, _FIT_GRID_SIDE)).reshape(-1, 2).T + 0.5
    ) * 2 / _FIT_GRID_SIDE - 1
    basis = np.stack([np.ones_like(x), x, y, x * y, x * x, y * y], axis=1)
    return basis, 0.1 + np.maximum(x * x, y * y)


@lru_cache(maxsize=8)
def _get_coordinate_grid(size: Size) -> Array:
    return np.dstack(np.meshgrid(*(np.arange(side, dtype=np.float32) for side in size)))


def _compute_truncated_error(difference: Array) -> float:
    return float(cv2.mean(np.minimum(difference, 6))[0])


def _compute_median_and_quantile(values: Array, quantile: float = 0.99) -> tuple[float, float]:
    ranks = values.size // 2, int(values.size * quantile)
    partitioned = np.partition(values, ranks, axis=None)
    return float(partitioned[ranks[0]]), float(partitioned[ranks[1]])
