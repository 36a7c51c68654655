"""Tone mapping of HLG and PQ video (ITU-R BT.2100) to SDR BT.709, using lookup tables."""

from functools import cache

import av
import cv2
import numpy as np

from salstream.arrays import Array, get_size
from salstream.media.yuv import BT709, BT2020, ColorSpec, YuvImage, get_planes, get_yuv_matrices

TRANSFER_PQ, TRANSFER_HLG = 16, 18

_WHITE_NITS = 203  # diffuse white in ITU-R BT.2408
_PEAK_TO_WHITE_RATIO = 1000 / _WHITE_NITS
_KNEE_FRACTION = 0.3
_CHROMA_STEP_CODES = 32  # spacing of the color table's rows and columns, in 10-bit code values
_CHROMA_NODE_COUNT = 1024 // _CHROMA_STEP_CODES + 1
_LUMA_SLICE_COUNT = 128
# Converts linear BT.2020 to linear BT.709, both in BGR order (ITU-R BT.2407).
_BT2020_TO_BT709 = np.array(
    [[1.1187, -0.1006, -0.0182], [-0.0083, 1.1329, -0.1246], [-0.0728, -0.5876, 1.6605]], np.float32
)


def tone_map_frame(frame: av.VideoFrame, transfer: int) -> YuvImage:
    """Tone-map `frame`, which must be limited-range `yuv420p10le`, to 8-bit BT.709.

    `transfer` is `TRANSFER_PQ` or `TRANSFER_HLG`. Luma is mapped at full resolution with the tone
    curve for neutral colors. Chroma and a color-dependent luma correction are looked up at chroma
    resolution, which has a quarter of the pixels.
    """
    luma_curve, color_table = _build_lookup_tables(transfer)
    luma, u, v = get_planes(frame, np.uint16)
    downsampled_luma = cv2.resize(luma, get_size(u), interpolation=cv2.INTER_AREA)
    slice_indices = np.minimum(
        downsampled_luma // (1024 // _LUMA_SLICE_COUNT), _LUMA_SLICE_COUNT - 1
    )
    columns = u * np.float32(1 / _CHROMA_STEP_CODES)
    rows = cv2.addWeighted(
        v, 1 / _CHROMA_STEP_CODES, slice_indices, _CHROMA_NODE_COUNT, 0, dtype=cv2.CV_32F
    )
    correction, *chroma = cv2.split(cv2.remap(color_table, columns, rows, cv2.INTER_LINEAR))
    image = YuvImage.allocate_empty((frame.width, frame.height), ColorSpec())
    correction = cv2.resize(correction, image.size)
    cv2.addWeighted(luma_curve.take(luma, mode="clip"), 1, correction, 1, -128, image.planes[0])
    image.planes[1][:], image.planes[2][:] = chroma
    return image


@cache
def _build_lookup_tables(transfer: int) -> tuple[Array, Array]:
    """Return the luma curve, and the table of (luma correction + 128, U, V), both uint8."""
    codes = np.arange(1024, dtype=np.float32)
    luma_curve = _tone_map_codes(np.dstack(np.broadcast_arrays(codes, 512, 512)), transfer)[0, :, 0]
    luma_nodes, chroma_nodes = (
        codes[4 :: 1024 // _LUMA_SLICE_COUNT],
        np.arange(_CHROMA_NODE_COUNT) * _CHROMA_STEP_CODES,
    )
    y, v, u = np.meshgrid(luma_nodes, chroma_nodes, chroma_nodes, indexing="ij")
    color_table = _tone_map_codes(
        np.stack([y, u, v], -1).reshape(-1, _CHROMA_NODE_COUNT, 3), transfer
    )
    color_table[..., 0] += 128 - luma_curve[y.astype(int)].reshape(-1, _CHROMA_NODE_COUNT)
    return cv2.convertScaleAbs(luma_curve).ravel(), cv2.convertScaleAbs(color_table.clip(0))


def _tone_map_codes(codes: Array, transfer: int) -> Array:
    """Convert 10-bit BT.2020 YUV `codes` to floating-point BT.709 YUV on the 8-bit scale."""
    signal = (
        cv2.transform(codes.astype(np.float32) / 4, get_yuv_matrices(BT2020)[1]).clip(0, 255) / 255
    )
    nits = _convert_pq_to_nits(signal) if transfer == TRANSFER_PQ else _convert_hlg_to_nits(signal)
    linear_bgr = cv2.transform(nits / _WHITE_NITS, _BT2020_TO_BT709).clip(0)
    # The mapping is linear below the knee. Above it, the maximum channel is compressed and the
    # other channels are scaled by the same factor, which preserves hue.
    max_channel = linear_bgr.max(axis=-1, keepdims=True) + 1e-9
    excess, max_excess = (
        np.maximum(max_channel - _KNEE_FRACTION, 0) / (1 - _KNEE_FRACTION),
        (_PEAK_TO_WHITE_RATIO - _KNEE_FRACTION) / (1 - _KNEE_FRACTION),
    )
    compressed = np.minimum(max_channel, _KNEE_FRACTION) + (1 - _KNEE_FRACTION) * np.minimum(
        excess * (1 + excess / max_excess**2) / (1 + excess), 1
    )
    gamma_bgr = 255 * (linear_bgr * compressed / max_channel) ** (1 / 2.4)
    return cv2.transform(gamma_bgr.astype(np.float32), get_yuv_matrices(BT709)[0])


def _convert_pq_to_nits(signal: Array) -> Array:
    root = signal ** (1 / 78.84375)
    ratio = np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)
    return np.asarray(10000 * ratio ** (1 / 0.1593017578125), np.float32)


def _convert_hlg_to_nits(signal: Array) -> Array:
    log_segment = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    scene_linear = np.where(signal <= 0.5, signal * signal / 3, log_segment)
    luminance = scene_linear @ np.array([[0.0593], [0.678], [0.2627]])
    return np.asarray(1000 * scene_linear * luminance**0.2, np.float32)
