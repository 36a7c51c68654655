"""Measures lip motion by optical flow, as a cue for speaker selection."""

import cv2
import numpy as np

from salstream.arrays import Array, resize_array
from salstream.geometry import Xywh

# The face is resized to a square patch. Regions, speeds and motion are in patch pixels.
_PATCH_SIDE_PIXELS = 48
_MARGIN_FRACTION, _BOTTOM_MARGIN_FRACTION = 0.1, 0.15  # of the face size, included in the patch
_EYE_REGION, _MOUTH_REGION = np.s_[8:24, 12:36], np.s_[29:42, 15:33]
_TARGET_STD_LEVELS, _NOISE_STD_LEVELS = 40, 5  # normalizes all faces to the same contrast
# Optical flow is less reliable on a moving head. At this speed, lip motion has half its weight.
_HALF_WEIGHT_SPEED_PIXELS = 2.0
# Head motion has a low weight, because listeners move their heads as well as speakers.
_HEAD_MOTION_WEIGHT, _MAX_HEAD_SPEED_PIXELS = 0.03, 1.5
_MAX_LIP_MOTION_PIXELS = 0.6  # larger values come from an occluding hand or a cut


def measure_lip_motion(previous: Array, current: Array, face: Xywh) -> float:
    """Return the lip motion of `face` between two grayscale images about 0.1 s apart.

    Typical values are 0.2 during speech and 0.04 at rest. The mouth's vertical flow is measured
    relative to the eyes, which cancels head and camera motion.
    """
    x, y, width, height = face
    top, bottom = y - _MARGIN_FRACTION * height, y + (1 + _BOTTOM_MARGIN_FRACTION) * height
    left, right = x - _MARGIN_FRACTION * width, x + (1 + _MARGIN_FRACTION) * width
    region = np.s_[max(round(top), 0) : round(bottom) + 1, max(round(left), 0) : round(right) + 1]
    if not current[region].size:
        return 0.0
    patch_size = _PATCH_SIDE_PIXELS, _PATCH_SIDE_PIXELS
    first, second = (resize_array(gray[region], patch_size) for gray in (previous, current))
    mean, std = (float(value[0, 0]) for value in cv2.meanStdDev(first[8:-8, 8:-8]))
    gain = _TARGET_STD_LEVELS / (std + _NOISE_STD_LEVELS)
    first, second = ((patch.astype(np.float32) - mean) * gain for patch in (first, second))
    flow = np.zeros((*patch_size, 2), np.float32)
    cv2.calcOpticalFlowFarneback(first, second, flow, 0.5, 1, 7, 2, 5, 1.1, 0)
    head_flow = np.median(flow[_EYE_REGION], axis=(0, 1))
    vertical_flow, head_speed = np.abs(flow[..., 1] - head_flow[1]), np.hypot(*head_flow)
    lip_motion = max(vertical_flow[_MOUTH_REGION].mean() - vertical_flow[_EYE_REGION].mean(), 0)
    return float(
        min(lip_motion / (1 + head_speed / _HALF_WEIGHT_SPEED_PIXELS), _MAX_LIP_MOTION_PIXELS)
        + _HEAD_MOTION_WEIGHT * min(head_speed, _MAX_HEAD_SPEED_PIXELS)
    )
