"""Detection of gradual transitions in a window of frames: dissolves, dips, wipes and pushes.

Motion can also replace one scene with another, so each test uses a feature that motion lacks. The
ends of a window are its first and last frames. Energy is `Thumbnail.edge_energy`.
"""

from itertools import pairwise

import cv2
import numpy as np

from salstream.arrays import Array
from salstream.imgproc.motion import warp_by_flow
from salstream.shot_detection.thumbnail import ThumbnailSequence, compute_correlation

# Conditions on the ends of every transition.
_MIN_DISTANCE, _MIN_DISTANCE_FRACTION = 8, 0.33  # fraction of the sum of their contrasts
# An end with less contrast, absolute or relative to the other end, is the midpoint of a fade.
_MIN_END_CONTRAST, _MIN_END_CONTRAST_FRACTION = 3, 0.2
_MAX_END_SIMILARITY = 0.5  # more similar ends are one scene under changing illumination
# If both ends have more energy than the middle, a shared title overlay may explain their
# similarity.
_MAX_OVERLAID_END_SIMILARITY = 0.65

# Dissolves and dips.
_MAX_BLEND_ENERGY_FRACTION = 0.85  # of the ends' energy; an equal blend of two scenes has 0.5
# Difference between the middle frame and the mean of the ends, relative to the ends' difference.
_MAX_BLEND_ERROR_FRACTION = 0.45
_MIN_END_ENERGY_FRACTION = 0.85  # of the energy of a frame near that end
_MAX_DIP_ENERGY_FRACTION = 0.2  # of the lower energy of the two ends
_MIN_FADE_CORRELATION = 0.7  # between the motion-compensated steps and the total change
_MIN_FADE_STEP_FRACTION = 0.15  # of the total change, in each of the two middle quarters
_COARSE_SIZE = 14, 6

# Wipes.
_MIN_WIPE_FRAMES = 7
_MAX_WIPE_STEP_FRACTION = 0.5  # of the ends' distance; a larger step is a flash
_MAX_WIPE_PATH_RATIO = 7  # summed step distances over the ends' distance; motion has more
_MIN_WIPE_ABRUPT_FRACTION = 0.7  # of the ends' difference occurs as the wipe edge passes
_MIN_WIPE_SPREAD_FRACTION = 0.2  # interquartile range of pixel change times over window length
_MIN_WIPE_CHANGED_FRACTION = 0.65  # of the pixels; a passing person changes fewer
_MIN_WIPE_COHERENT_FRACTION = 0.65  # of the changed pixels change with their neighbors
_MIN_WIPE_SIDE_FRACTION = 0.1  # of the middle frame, on each side of the wipe edge
_MIN_WIPE_SIDE_CORRELATION = 0.5  # with a nearby frame, on each side of the wipe edge

# Pushes.
_MAX_PUSH_END_STEP_FRACTION = 0.65  # the first and last steps, relative to the middle step
# Each side's correlation with one end, and its margin over the correlation with the other end.
_MIN_PUSH_CORRELATION, _MIN_PUSH_CORRELATION_MARGIN = 0.7, 0.3
_MIN_PUSH_EDGE_RATIO = 1.5  # gradient at the dividing edge over that of the lines beside it


def is_transition(window: ThumbnailSequence) -> bool:
    """Return True if the middle frame of `window` is inside a gradual transition.

    Cheap tests run first, because most windows fail them.
    """
    first, last = window[0], window[-1]
    min_contrast, max_contrast = sorted([first.contrast, last.contrast])
    if last.cumulative_distance - first.cumulative_distance < _MIN_DISTANCE:
        return False
    if min_contrast < max(_MIN_END_CONTRAST, _MIN_END_CONTRAST_FRACTION * max_contrast):
        return False
    end_distance = first.compute_distance(last)
    if end_distance < max(_MIN_DISTANCE, _MIN_DISTANCE_FRACTION * (min_contrast + max_contrast)):
        return False
    if not (
        _is_dissolve(window)
        or _is_dip(window)
        or _is_wipe(window, end_distance)
        or _is_push(window)
    ):
        return False
    is_blended = window[len(window) // 2].edge_energy < _MAX_BLEND_ENERGY_FRACTION * min(
        first.edge_energy, last.edge_energy
    )
    return last.compute_similarity(first) < (
        _MAX_OVERLAID_END_SIMILARITY if is_blended else _MAX_END_SIMILARITY
    )


def is_fade(window: ThumbnailSequence) -> bool:
    """Return True if the motion-compensated steps in `window` are aligned with its total change."""
    total_change = _downscale_image(window[-1].bgr) - _downscale_image(window[0].bgr)
    quartile_frames = [
        window[round(fraction * (len(window) - 1))] for fraction in (0.25, 0.5, 0.75)
    ]
    steps = [
        _downscale_image(after.bgr)
        - _downscale_image(warp_by_flow([before.bgr], after.compute_flow_from(before))[0])
        for before, after in pairwise(quartile_frames)
    ]
    projections = [float(np.vdot(step, total_change)) for step in steps]
    total_norm = cv2.norm(total_change)
    return min(projections) > _MIN_FADE_STEP_FRACTION * total_norm**2 and sum(projections) > (
        _MIN_FADE_CORRELATION * total_norm * sum(cv2.norm(step) for step in steps)
    )


def _is_dissolve(window: ThumbnailSequence) -> bool:
    first, middle, last = window[0], window[len(window) // 2], window[-1]
    if middle.edge_energy > _MAX_BLEND_ENERGY_FRACTION * (first.edge_energy + last.edge_energy) / 2:
        return False
    # Reject half of a fade: one end has less energy than the middle, and is still changing.
    for outer, inner in (
        (first, window[len(window) // 8 + 1]),
        (last, window[-2 - len(window) // 8]),
    ):
        if outer.edge_energy < min(
            middle.edge_energy, _MIN_END_ENERGY_FRACTION * inner.edge_energy
        ):
            return False
    start, midpoint, end = (_downscale_image(frame.bgr) for frame in (first, middle, last))
    error = cv2.norm(midpoint, (start + end) / 2, cv2.NORM_L1)
    return error < _MAX_BLEND_ERROR_FRACTION * cv2.norm(start, end, cv2.NORM_L1) and is_fade(window)


def _is_dip(window: ThumbnailSequence) -> bool:
    """Return True for a fade to a color and back that is too fast to contain a flat frame."""
    middle_index = len(window) // 2
    return (
        window[middle_index].edge_energy
        < _MAX_DIP_ENERGY_FRACTION * min(window[0].edge_energy, window[-1].edge_energy)
        and is_fade(window[: middle_index + 1])
        and is_fade(window[middle_index:])
    )


def _is_wipe(window: ThumbnailSequence, end_distance: float) -> bool:
    """Return True if each pixel changes once, as a wipe edge of any shape crosses it."""
    path_length = window[-1].cumulative_distance - window[0].cumulative_distance
    if len(window) < _MIN_WIPE_FRAMES or path_length > _MAX_WIPE_PATH_RATIO * end_distance:
        return False
    if max(frame.step_distance for frame in window[1:]) > _MAX_WIPE_STEP_FRACTION * end_distance:
        return False
    end_difference = cv2.absdiff(window[0].gray, window[-1].gray)
    is_changed = end_difference > cv2.mean(end_difference)[0] / 2
    if np.count_nonzero(is_changed) < _MIN_WIPE_CHANGED_FRACTION * is_changed.size:
        return False
    grays = np.array([frame.gray for frame in window])
    lag_frames = max(len(window) // 10, 1)  # a soft or slow edge takes several frames to pass
    later, earlier = grays[lag_frames:], grays[:-lag_frames]
    steps = np.maximum(later, earlier)
    steps -= np.minimum(later, earlier)
    abrupt_change = np.minimum(steps.max(axis=0), end_difference)
    if abrupt_change.sum() < _MIN_WIPE_ABRUPT_FRACTION * end_difference.sum():
        return False
    change_times = steps.argmax(axis=0).astype(np.uint8)
    first_quartile, third_quartile = np.searchsorted(
        np.bincount(change_times[is_changed]).cumsum(), np.multiply((0.25, 0.75), is_changed.sum())
    )
    if not (
        first_quartile < len(steps) / 2 < third_quartile
        and third_quartile - first_quartile > max(_MIN_WIPE_SPREAD_FRACTION * len(steps), 1)
    ):
        return False
    smoothed_times = cv2.medianBlur(change_times, 5)
    is_coherent = cv2.absdiff(change_times, smoothed_times) <= lag_frames // 2
    crossing_times = np.where(
        abrupt_change > abrupt_change.mean() / 2, smoothed_times + lag_frames / 2, np.nan
    )
    return bool(
        is_coherent[is_changed].mean() > _MIN_WIPE_COHERENT_FRACTION
    ) and _are_wipe_sides_static(window, crossing_times)


def _are_wipe_sides_static(window: ThumbnailSequence, crossing_times: Array) -> bool:
    """Return True if the content is static on both sides of the wipe edge.

    This rejects a person passing close to the lens, whose texture moves with the edge.
    `crossing_times` is the frame index at which the edge crosses each pixel, or NaN if it does not.
    """
    middle_index, frame_offset = len(window) // 2, max(len(window) // 8, 1)
    middle = window[middle_index].local_contrast
    sides = (
        (middle_index - frame_offset, crossing_times > middle_index + frame_offset / 2),
        (middle_index + frame_offset, crossing_times < middle_index - frame_offset / 2),
    )
    return all(
        side_mask.mean() > _MIN_WIPE_SIDE_FRACTION
        and compute_correlation(middle * side_mask, window[other_index].local_contrast * side_mask)
        > _MIN_WIPE_SIDE_CORRELATION
        for other_index, side_mask in sides
    )


def _is_push(window: ThumbnailSequence) -> bool:
    """Return True if both ends are nearly static and the middle frame shows them side by side."""
    middle_index = len(window) // 2
    # Sum two steps at each position, because frames may be duplicated.
    first_step, middle_step, last_step = (
        window[i].cumulative_distance - window[i - 2].cumulative_distance
        for i in (2, middle_index + 1, -1)
    )
    if middle_index < 4 or max(first_step, last_step) > _MAX_PUSH_END_STEP_FRACTION * middle_step:
        return False
    ends_and_middle = [frame.full_gray for frame in (window[0], window[middle_index], window[-1])]
    return _is_split_frame(*ends_and_middle) or _is_split_frame(
        *(gray.T for gray in ends_and_middle)
    )


def _is_split_frame(first: Array, middle: Array, last: Array) -> bool:
    """Return True if a vertical edge divides `middle` into a part of `first` and a part of `last`.

    One part may be static while the other covers it.
    """
    width = middle.shape[1]
    column_gradients = np.sqrt(cv2.absdiff(middle[:, 2:], middle[:, :-2]), dtype=np.float32).mean(
        axis=0
    )
    split_column = width // 4 + int(column_gradients[width // 4 : -width // 4].argmax())
    if (
        column_gradients[split_column]
        < _MIN_PUSH_EDGE_RATIO
        * (column_gradients[split_column - 3] + column_gradients[split_column + 3])
        / 2
    ):
        return False
    left, right = middle[:, : split_column + 1], middle[:, split_column + 1 :]
    correlations = np.array(
        [[_correlate_with_ends(side, end) for end in (first, last)] for side in (left, right)]
    )
    margins = correlations[:, 0] - correlations[:, 1]
    return bool(
        correlations.max(axis=1).min() > _MIN_PUSH_CORRELATION
        and margins.min() < -_MIN_PUSH_CORRELATION_MARGIN
        and margins.max() > _MIN_PUSH_CORRELATION_MARGIN
    )


def _correlate_with_ends(region: Array, image: Array) -> float:
    """Return the higher correlation of `region` with the left or the right end of `image`."""
    width = region.shape[1]
    coarse_region, *ends = (
        _downscale_image(side) for side in (region, image[:, :width], image[:, -width:])
    )
    return max(
        compute_correlation(coarse_region - coarse_region.mean(), end - end.mean()) for end in ends
    )


def _downscale_image(image: Array) -> Array:
    """Downscale `image` to `_COARSE_SIZE`, where residual motion is negligible."""
    return cv2.resize(image, _COARSE_SIZE, interpolation=cv2.INTER_AREA).astype(np.float32)
