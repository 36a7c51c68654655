"""Static salient objects stay hidden under a blur, a cutout or a replacement background."""

import numpy as np
import pytest

import salstream
from salstream.commands.live import LiveOptions
from salstream.frame import BgrImage, Frame
from salstream.preview.session import LiveSession
from tests.support import scenes
from tests.support.media import compute_mean_difference

GREEN = (0, 255, 0)
CHAIR_REGION = np.s_[60:140, 20:70]
STRIPES = np.where((np.arange(80) // 10 % 2)[:, None, None], (20, 20, 150), (90, 90, 255))


class RednessMethod:
    def update(self, view):
        return (view.lab[..., 1].astype(np.float32) - 150) / 2


def generate_scene(*, x_offset=None, y_shift=0, gain=1.0):
    """Return a frame with a static red chair and, if `x_offset` is given, a red subject."""
    frame = scenes.generate_empty_frames(0.1)[0].copy()
    frame[CHAIR_REGION] = STRIPES
    if x_offset is not None:
        frame[60:140, 150 + x_offset : 210 + x_offset] = np.roll(STRIPES, y_shift, 0)
    return (frame * gain).astype(np.uint8)


def render_frames(frames, background=GREEN, **options):
    options = LiveOptions(**{"method": RednessMethod, "style": "cutout"} | options)
    session, rng = LiveSession(None, options, options, background), np.random.default_rng(0)
    pipeline_frames = (
        Frame(BgrImage(scenes.add_noise(frame, rng, 4)), index, index / 10)
        for index, frame in enumerate(frames)
    )
    return [
        session.render_frame(session.process_frame(frame)).image.to_bgr()
        for frame in pipeline_frames
    ]


@pytest.mark.parametrize("style", ["cutout", "box", "blur"])
def test_static_scene_stays_hidden_during_lighting_changes(style):
    frames = [generate_scene(gain=gain) for gain in (1, 1, 1, 0.95, 0.9, 0.7, 0.7, 0.7)]
    assert salstream.Estimator(RednessMethod).update(frames[0]).subjects
    assert np.abs(np.array(render_frames(frames, style=style), int) - GREEN).max() < 3


def test_static_object_detected_by_default_method_is_blurred():
    frame, mask = next(scenes.generate_crossing_frames(1))
    assert (
        compute_mean_difference(
            salstream.draw(salstream.Estimator().update(frame), "blur")[mask], frame[mask]
        )
        < 5
    )
    for rendered in render_frames([frame] * 3, None, method="fused", style="blur"):
        assert compute_mean_difference(rendered[mask], frame[mask]) > 15


@pytest.mark.parametrize(
    "motion", [{"x_offset": 8}, {"y_shift": 3}], ids=["translation", "local motion"]
)
def test_moving_subject_is_visible_and_static_object_is_hidden(motion):
    steps = [
        {name: step_pixels * min(index, 5) for name, step_pixels in motion.items()}
        for index in range(12)
    ]
    frames = [generate_scene(**{"x_offset": 0} | step) for step in steps]
    rendered = render_frames(frames)
    assert (rendered[0] == GREEN).all()
    assert all((frame[CHAIR_REGION] == GREEN).all() for frame in rendered)
    body_region = np.s_[70:130, 195:205]
    assert compute_mean_difference(rendered[-1][body_region], frames[-1][body_region]) < 6


def test_cut_is_not_detected_as_local_motion():
    previous_shot = scenes.generate_empty_frames(0.1, texture="grass")[0]
    assert (np.array(render_frames([previous_shot] * 6 + [generate_scene()] * 8)) == GREEN).all()
