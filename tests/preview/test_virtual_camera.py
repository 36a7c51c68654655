"""The virtual camera and backgrounds, with the real pyvirtualcam and a fake backend."""

import sys
import time

import cv2
import numpy as np
import pytest

import salstream
from tests.support.media import read_video, write_video
from tests.support.processes import assert_one_line_error, run_cli


@pytest.fixture
def backends(monkeypatch):
    library = pytest.importorskip("pyvirtualcam.camera")
    monkeypatch.setattr(library, "BACKENDS", {})
    return library.BACKENDS


@pytest.fixture
def device(backends):
    class Device:
        def __init__(self, *, width, height, fps, fourcc, device):
            Device.shape, Device.sent_frames, Device.send_times = (height, width, 3), [], []

        def send(self, frame):
            self.sent_frames.append(frame.reshape(self.shape).copy())
            self.send_times.append(time.monotonic())

        def close(self):
            Device.closed = True

    backends["fake"] = Device
    return Device


def test_virtual_camera_receives_unmirrored_frames_at_configured_rate(
    device, monkeypatch, tmp_path
):
    split_frame = np.zeros((45, 81, 3), np.uint8)
    split_frame[:, :40] = 255, 0, 0

    class SlowCamera:
        def __init__(self, *arguments):
            self.isOpened = self.set = self.release = lambda *arguments: True

        def read(self):
            time.sleep(0.5)
            return True, split_frame

    monkeypatch.setattr(cv2, "VideoCapture", SlowCamera)
    recording = tmp_path / "r.mp4"
    salstream.live(
        0,
        virtual_camera=True,
        record=recording,
        web=True,
        opacity=0,
        fps=20,
        duration=2,
        method="octonion",
    )
    assert device.closed and device.shape == (46, 82, 3)
    assert np.median(np.diff(device.send_times)) == pytest.approx(1 / 20, rel=0.3)
    assert (device.sent_frames[-1][:45, :39] == (255, 0, 0)).all() and not device.sent_frames[-1][
        :, 42:
    ].any()
    assert read_video(recording)[0]


def test_missing_driver_or_library_raises_and_preserves_existing_recording(
    backends, clip, tmp_path, monkeypatch
):
    (recording := tmp_path / "r.mp4").write_text("original")
    options = {"virtual_camera": True, "window": False, "record": recording, "overwrite": True}
    with pytest.raises(salstream.SetupError, match=r"^no virtual camera[^\n]*: install [^\n]*$"):
        salstream.live(clip, **options)
    monkeypatch.setitem(sys.modules, "pyvirtualcam", None)
    with pytest.raises(salstream.SetupError, match=r"pip install.*virtual-camera"):
        salstream.live(clip, **options)
    assert recording.read_text() == "original"


def test_background_is_replaced_from_first_frame(clip, tmp_path):
    background = write_video(tmp_path / "b.mp4", [np.full((64, 64, 3), (200, 0, 0), np.uint8)] * 3)
    salstream.live(clip, background=background, record=tmp_path / "r.mp4", window=False)
    for frame in read_video(tmp_path / "r.mp4")[0]:
        assert (np.abs(frame.astype(int) - (200, 0, 0)).max(axis=2) < 20).mean() > 0.8
    with pytest.raises(salstream.OutputError, match="is the input"):
        salstream.live(clip, background=background, record=background, window=False, overwrite=True)


def test_out_of_range_color_gives_one_line_error(clip):
    result = run_cli("live", clip, "--no-window", "--duration", 1, "--background", "rgb(300,0,0)")
    assert_one_line_error(result, 2, "background", "0 to 255", "rgb(300,0,0)")
