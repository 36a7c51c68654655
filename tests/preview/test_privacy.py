"""No control reveals the background without confirmation."""

from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from salstream.commands.live import LiveOptions
from salstream.frame import BgrImage, Frame
from salstream.preview import session as session_module
from salstream.preview.session import LiveSession
from salstream.rendering import STYLE_OPACITIES
from tests.support import scenes
from tests.support.fixed_camera import RednessMethod
from tests.support.media import compute_mean_difference

GREEN = (0, 255, 0)


def fill_with_mean(image, result):
    image[:] = image.mean()


def create_session(background=None, **options):
    options = LiveOptions(**{"method": RednessMethod} | options)
    camera = SimpleNamespace(name="camera", is_mirrored=False, status="")
    return LiveSession(camera, options, options, background)


def get_settings(session):
    return {name: session.get_state()[name] for name in ("style", "blur", "method")}


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(time=0)
    monkeypatch.setattr(session_module, "monotonic", lambda: clock.time)
    return clock


@pytest.mark.parametrize(
    ("options", "action", "value"),
    [
        ({"style": "blur"}, "style", "outline"),
        ({"style": "blur,box"}, "style", None),
        ({"style": "cutout"}, "style", None),
        ({"style": "map"}, "style", "heat"),
        ({"style": "blur", "blur": 0.1}, "style", "box"),
        ({"style": "cutout", "blur": 0.1}, "style", "blur"),
        ({"style": fill_with_mean}, "style", None),
        ({"style": "box", "background": GREEN, "opacity": 0.5}, "style", "cutout"),
        ({"style": "blur"}, "blur", "0"),
        ({"style": "blur", "method": "fused"}, "method", "octonion"),
    ],
)
def test_revealing_change_waits_for_confirmation(clock, options, action, value):
    session = create_session(**options)
    initial_settings = get_settings(session)
    session.apply_action(action, value)
    session.apply_action("reveal")  # within the delay, as in typed text
    assert get_settings(session) == initial_settings
    assert "may reveal the background" in session.get_state()["warning"]
    clock.time += 1
    session.apply_action("reveal")
    session.method_switcher.close()
    assert get_settings(session)[action] != initial_settings[action]
    assert not session.get_state()["warning"]


@pytest.mark.parametrize(
    ("options", "action", "value"),
    [
        ({"style": "heat"}, "style", "outline"),
        ({"style": "blur"}, "style", "cutout"),
        ({"style": "cutout", "background": GREEN}, "style", "heat"),
        ({"style": "blur"}, "blur", "0.3"),
        ({"style": "heat", "method": "fused"}, "method", "octonion"),
    ],
)
def test_other_changes_apply_immediately(options, action, value):
    session = create_session(**options)
    session.apply_action(action, value)
    session.method_switcher.close()
    assert str(get_settings(session)[action]) == value


@pytest.mark.parametrize(("action", "delay"), [("cancel", 1), ("pause", 1), ("dismiss", 11)])
def test_other_action_or_timeout_cancels_pending_change(clock, action, delay):
    session = create_session(style="blur")
    session.apply_action("style")
    session.apply_action(action)
    clock.time += delay
    session.apply_action("reveal")
    assert (session.get_state()["style"], session.get_state()["warning"]) == ("blur", "")


@pytest.mark.parametrize(
    ("style", "name"), [("blur,box", "blur,box"), (["blur", fill_with_mean], "blur,custom")]
)
def test_stepping_skips_unconfirmed_styles_and_returns_to_initial_style(style, name):
    session = create_session(style=style)
    initial_style, applied_names = session.style, []
    for _ in range(len(STYLE_OPACITIES) + 1):
        session.apply_action("style")
        applied_names.append(session.get_state()["style"])
    assert list(dict.fromkeys(applied_names)) == [name, "blur", "map", "cutout"]
    assert session.style == initial_style
    choices = session.get_state()["choices"]
    assert (choices["style"], choices["method"][0]) == ([name, *STYLE_OPACITIES], "custom")


@given(
    st.sampled_from(["blur", "blur,box", "cutout", "map"]),
    st.lists(
        st.tuples(st.just("style"), st.sampled_from([None, *STYLE_OPACITIES]))
        | st.tuples(st.just("blur"), st.sampled_from(["0", "0.2", "1"]))
        | st.tuples(st.sampled_from(["pause", "cancel", "dismiss"]), st.none()),
        max_size=12,
    ),
)
def test_no_unconfirmed_action_sequence_reveals_background(style, actions):
    session, frame = create_session(style=style), scenes.generate_empty_frames(0.1)[0]
    for action, value in actions:
        session.apply_action(action, value)
    rendered = session.render_frame(session.process_frame(Frame(BgrImage(frame)))).image.to_bgr()
    assert compute_mean_difference(rendered[:, : frame.shape[1]], frame) > 10
