"""Synthetic scenes with ground-truth masks. None of their images is in the training data."""

from functools import cache

import cv2
import numpy as np
from skimage import data

from samples import make_samples
from samples.make_samples import composite_subject, pan_background, tint_texture

FRAME_SIZE = (320, 180)
load_person, load_cup = cache(make_samples.load_astronaut), cache(make_samples.load_cup)


@cache
def create_background(name="grass"):
    color_ranges = {
        "grass": ((20, 50, 25), (110, 190, 130)),
        "brick": ((95, 70, 50), (190, 170, 150)),
        "gravel": ((60, 60, 70), (180, 185, 190)),
    }
    return tint_texture(cv2.GaussianBlur(getattr(data, name)(), (0, 0), 1), *color_ranges[name])


def generate_crossing_frames(
    seconds, fps=30, size=FRAME_SIZE, texture="grass", pan_speed=30, subject=load_cup
):
    """Yield (BGR frame, boolean mask) pairs of a subject that moves from left to right.

    The camera pans at `pan_speed` pixels per second. `subject` returns an (image, mask) pair.
    """
    for index in range(round(seconds * fps)):
        time = index / fps
        center = (
            size[0] * (0.3 + 0.4 * time / max(seconds, 2)),
            size[1] * (0.5 + 0.1 * np.sin(3 * time)),
        )
        background = pan_background(create_background(texture), pan_speed * time, size=size)
        frame, mask = composite_subject(background, subject(), center, min(size) / 850)
        yield frame, mask > 127


def generate_empty_frames(seconds, texture="gravel", pan_speed=0, size=FRAME_SIZE):
    """Return a list of BGR frames at 30 fps that contain only the background."""
    return [
        pan_background(create_background(texture), pan_speed * index / 30, size=size)
        for index in range(round(30 * seconds))
    ]


def add_noise(image, rng, sigma=2):
    return cv2.add(image, sigma * rng.standard_normal(image.shape, np.float32), dtype=cv2.CV_8U)


def compute_mask_iou(saliency_map, expected_mask):
    predicted_mask = saliency_map > 0.5
    return (predicted_mask & expected_mask).sum() / (predicted_mask | expected_mask).sum()


def run_estimator(estimator, frames, fps=30, start=0):
    """Return the result for each of `frames`. The first frame is at `start` seconds."""
    return [estimator.update(frame, start + index / fps) for index, frame in enumerate(frames)]
