"""Synthetic fixed-camera nuisances: image changes that must not trigger an event.

Each function in `NUISANCES` takes a BGR image and a time in seconds, and returns the frame at that
time without modifying the image.
"""

import cv2
import numpy as np


def _apply_gain(image: np.ndarray, gain: np.ndarray | float) -> np.ndarray:
    return (image * gain).clip(0, 255).astype(np.uint8)


def _create_coordinate_grid(image: np.ndarray) -> list[np.ndarray]:
    """Return the x and y coordinates of each pixel of `image`, normalized to [0, 1]."""
    return np.meshgrid(
        *(np.linspace(0, 1, length, dtype=np.float32) for length in image.shape[1::-1])
    )


def toggle_global_light(image: np.ndarray, time: float) -> np.ndarray:
    return _apply_gain(image, 0.4 if 1.5 < time % 6 < 3.5 else 1.0)


def toggle_local_light(image: np.ndarray, time: float) -> np.ndarray:
    x, y = _create_coordinate_grid(image)
    illumination = np.exp(-((x - 0.4) ** 2 + (y - 0.5) ** 2) / 0.04)[..., None]
    return _apply_gain(image, 0.6 + 0.7 * illumination * (1.5 < time % 6 < 4.5))


def add_cloud_shadow(image: np.ndarray, time: float) -> np.ndarray:
    x, y = _create_coordinate_grid(image)
    shadow = np.exp(-((x + 0.3 * y - 0.4 * (time - 1.5)) ** 4) / 0.01)[..., None]
    return _apply_gain(image, 1 - 0.4 * shadow)


def add_low_light_noise(image: np.ndarray, time: float) -> np.ndarray:
    noise = np.random.default_rng(round(1000 * time)).standard_normal(image.shape, np.float32)
    return cv2.add(image // 4, 10 * noise, dtype=cv2.CV_8U)


def draw_moving_foliage(image: np.ndarray, time: float) -> np.ndarray:
    """Draw 350 leaves that oscillate horizontally by up to 5% of the image width."""
    rng, (height, width) = np.random.default_rng(0), image.shape[:2]
    wind_offset = 0.05 * (0.6 + 0.4 * np.sin(0.9 * time)) * np.sin(2.8 * time)
    image = image.copy()
    for dx, dy, phase, brightness in rng.normal(size=(350, 4)).clip(-2, 2):
        x = 0.72 + 0.08 * dx + wind_offset * (2 - dy) / 4 + 0.006 * np.sin(9 * time + 3 * phase)
        center = round(x * width), round((0.35 + 0.13 * dy) * height)
        color = 45 + 12 * brightness, 110 + 30 * brightness, 60 + 18 * brightness
        cv2.ellipse(image, center, (width // 60, width // 120), 60 * phase, 0, 360, color, -1)
    return image


def draw_timestamp(image: np.ndarray, time: float) -> np.ndarray:
    image = image.copy()
    text = f"2025-03-09 17:{(57 + time) // 60:02.0f}:{(57 + time) % 60:05.2f}"
    for color, thickness in (((0, 0, 0), 4), ((255, 255, 255), 2)):
        cv2.putText(image, text, (8, 24), cv2.FONT_HERSHEY_SIMPLEX, 0.6, color, thickness)
    return image


NUISANCES = {
    "static scene": lambda image, time: image,
    "global illumination change": toggle_global_light,
    "local illumination change": toggle_local_light,
    "cloud shadow": add_cloud_shadow,
    "low-light noise": add_low_light_noise,
    "moving foliage": draw_moving_foliage,
    "timestamp overlay": draw_timestamp,
}
