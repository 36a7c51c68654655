"""The octonion spectral map (Gao and Lam): phase-only reconstruction of eight channels."""

from functools import lru_cache

import cv2
import numpy as np

from salstream.arrays import Array, compute_magnitude, get_size, resize_array
from salstream.geometry import Size
from salstream.methods.protocol import View

# Scales of the edge, luma and chroma channels. Both quaternions are normalized to the same energy.
# With motion, the first is dominated by edges, whose energy is spread widely, because chroma would
# compete with the moving region.
_STATIC_SCALES = 0.5, 0.5, 4.0
_MOVING_SCALES = 1.5, 0.5, 0.3
_MOTION_SCALE = 8.0
_GABOR_SIGMA_PIXELS, _GABOR_CYCLES_PER_PIXEL = 1.5, 0.3


def compute_spectral_map(view: View, size: Size) -> Array:
    """Return the sum of squares of the eight phase-only channels at `size`; its mean is <= 2."""
    lab = resize_array(view.lab, size)
    motion = view.motion.compute_strength() if view.motion else None
    has_motion = motion is not None and motion.any()
    channels = build_octonion_channels(
        resize_array(view.picture, size), lab, motion if has_motion else None
    )
    energy = np.square(
        [*reconstruct_from_phase(channels[:4]), *reconstruct_from_phase(channels[4:])]
    ).sum(axis=0)
    return np.asarray((energy[..., 0] + energy[..., 1]) * lab[..., 0].size, np.float32)


def build_octonion_channels(image: Array, lab: Array, motion: Array | None) -> list[Array]:
    """Return eight channels: edges, luma, a, b and Gabor magnitudes at 0°, 90°, 45° and 135°.

    If `motion` is given, the last two are the mean of the diagonal magnitudes and `motion`.
    """
    luma = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY).astype(np.float32) / 255
    edges = compute_magnitude(*(cv2.Sobel(luma, -1, dx, 1 - dx, scale=0.25) for dx in (1, 0)))
    edge_scale, luma_scale, chroma_scale = _STATIC_SCALES if motion is None else _MOVING_SCALES
    _, a, b = cv2.split((lab.astype(np.float32) - 128) * (chroma_scale / 255))
    gabor = [
        compute_magnitude(cv2.filter2D(luma, -1, real), cv2.filter2D(luma, -1, imaginary))
        for real, imaginary in _get_gabor_kernels()
    ]
    if motion is not None:
        gabor[2:] = (gabor[2] + gabor[3]) / 2, _MOTION_SCALE * resize_array(motion, get_size(luma))
    return [edge_scale * edges, luma_scale * luma, a, b, *gabor]


def compute_quaternion_dft(channels: list[Array]) -> list[Array]:
    """Return the left-sided DFT about the axis i of w + xi + yj + zk = (w + xi) + (y + zi)j.

    This symplectic decomposition (Ell and Sangwine 2007) reduces it to two complex FFTs. The two
    (H, W, 2) results hold the four components of each coefficient.
    """
    return [cv2.dft(cv2.merge(pair)) for pair in (channels[:2], channels[2:])]


def reconstruct_from_phase(channels: list[Array]) -> list[Array]:
    """Normalize each quaternion coefficient of four `channels` to unit modulus and invert the DFT.

    The result is two (H, W, 2) arrays.
    """
    simplex, perplex = compute_quaternion_dft(channels)
    squares = simplex * simplex + perplex * perplex
    modulus = np.sqrt(squares[..., 0] + squares[..., 1])
    # Set near-zero coefficients to zero, or rounding errors in a flat image are amplified.
    inverse_modulus = (modulus > 1e-3) / (modulus + np.float32(1e-12))
    scale = cv2.merge([inverse_modulus, inverse_modulus])
    return [cv2.idft(component * scale, flags=cv2.DFT_SCALE) for component in (simplex, perplex)]


@lru_cache(maxsize=1)
def _get_gabor_kernels() -> list[tuple[Array, Array]]:
    y, x = np.mgrid[-3:4, -3:4]
    envelope = np.exp(-(x * x + y * y) / (2 * _GABOR_SIGMA_PIXELS**2))
    envelope /= envelope.sum()
    kernels = []
    for angle in np.radians([0, 90, 45, 135]):
        carrier = np.exp(
            2j * np.pi * _GABOR_CYCLES_PER_PIXEL * (x * np.cos(angle) + y * np.sin(angle))
        )
        kernel = envelope * (carrier - (envelope * carrier).sum())  # removes the DC response
        kernels.append((kernel.real.astype(np.float32), kernel.imag.astype(np.float32)))
    return kernels
