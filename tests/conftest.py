import os
import signal
import threading

import cv2  # must be imported before av, as in the package
import pytest
from hypothesis import settings

import salstream
from tests.support import scenes
from tests.support.media import write_video
from tests.support.processes import launch_chromium

settings.register_profile("quick", max_examples=30, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")
# A shell starts background jobs with SIGINT ignored, and subprocesses would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
os.environ.setdefault("no_proxy", "127.0.0.1")


@pytest.fixture(autouse=True)
def assert_no_thread_leak():
    yield
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("salstream")]


@pytest.fixture(scope="session")
def clip(tmp_path_factory):
    """A 1 s video of a moving subject, with audio. It is shared, so tests must not modify it."""
    frames = [frame for frame, _ in scenes.generate_crossing_frames(1)]
    return write_video(tmp_path_factory.mktemp("clip") / "clip.mp4", frames, with_audio=True)


@pytest.fixture(scope="session")
def long_clip(tmp_path_factory):
    """A 60 s video of a moving subject, without audio."""
    frames = [frame for frame, _ in scenes.generate_crossing_frames(2)]
    return write_video(tmp_path_factory.mktemp("long") / "long.mp4", (frames + frames[::-1]) * 15)


@pytest.fixture
def browser():
    with launch_chromium() as chromium:
        yield chromium


@pytest.fixture
def method(request):
    """The method name from indirect parametrization. Skips if its model is unavailable."""
    try:
        salstream.Estimator(request.param)
    except salstream.SetupError as error:
        pytest.skip(str(error))
    return request.param


@pytest.fixture(scope="session")
def image_path(tmp_path_factory):
    frame, _ = list(scenes.generate_crossing_frames(2))[30]
    cv2.imwrite(path := tmp_path_factory.mktemp("image") / "cup.png", frame)
    return path
