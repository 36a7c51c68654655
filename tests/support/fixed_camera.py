"""Synthetic fixed-camera scenes, and a method that detects red pixels, for exact ground truth."""

import cv2
import numpy as np

from tests.support import scenes
from tests.support.media import write_video

FPS = 5
RED = (40, 40, 220)


class RednessMethod:
    """A saliency method whose logit increases with the Lab a* (green to red) channel."""

    def update(self, view):
        return (view.lab[..., 1] - np.float32(145)) / 2


def create_walker(enter_time, exit_time, stop_x=160, y=110):
    """Return a function of (frame, time) that draws a red ellipse.

    The ellipse enters from the left during the second after `enter_time`, stays at `stop_x`, and
    exits to the left during the second before `exit_time`.
    """

    def draw_walker(frame, time):
        if enter_time <= time < exit_time:
            x = round(stop_x * min(time - enter_time + 0.1, exit_time - time - 0.1, 1))
            cv2.ellipse(frame, (x, y), (18, 40), 0, 0, 360, RED, -1)

    return draw_walker


def draw_chair(frame, time):
    cv2.rectangle(frame, (270, 130), (300, 165), RED, -1)


def write_fixed_camera_video(path, seconds, *draw_functions, fps=FPS, **options):
    """Write a static background on which each of `draw_functions` draws, given (frame, time)."""
    background = scenes.generate_empty_frames(0.1)[0]

    def render_frame(time):
        frame = background.copy()
        for draw_object in draw_functions:
            draw_object(frame, time)
        return frame

    frames = (render_frame(index / fps) for index in range(round(seconds * fps)))
    return write_video(path, frames, fps, **options)
