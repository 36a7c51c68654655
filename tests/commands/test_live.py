"""Live sources and recording. Only `cv2.VideoCapture` is faked."""

import signal
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import islice
from unittest.mock import Mock

import cv2
import numpy as np
import pytest

import salstream
from salstream.commands.live import LiveOptions
from salstream.frame import BgrImage, Frame
from salstream.media.capture.network import NetworkStream, redact_url
from salstream.pipeline import Pipeline
from salstream.preview.session import LiveSession
from salstream.preview.window_output import WindowOutput
from tests.support import scenes
from tests.support.media import compute_mean_difference, probe_media, read_video
from tests.support.processes import (
    CLI_COMMAND,
    assert_one_line_error,
    find_free_port,
    run_cli,
    start_process,
    wait_until,
)
from tests.support.servers import serve_http, serve_rtsp

CAMERA_IMAGE = next(scenes.generate_crossing_frames(1))[0]


class FakeCamera:
    """Camera 0 reports 30 fps and delivers 10 fps."""

    frames = 10**6

    def __init__(self, device, backend):
        self.device, self.settings, self.released = device, {}, False
        type(self).last_instance = self

    def isOpened(self):
        return self.device == 0

    def set(self, name, value):
        self.settings[name] = value

    def get(self, name):
        return {cv2.CAP_PROP_FRAME_WIDTH: 320, cv2.CAP_PROP_FRAME_HEIGHT: 180}.get(name, 30)

    def read(self):
        time.sleep(0.1)
        self.frames -= 1
        return (True, CAMERA_IMAGE.copy()) if self.frames >= 0 else (False, None)

    def release(self):
        self.released = True


@pytest.fixture
def camera(monkeypatch):
    monkeypatch.setattr(cv2, "VideoCapture", FakeCamera)
    monkeypatch.setattr("salstream.media.capture.camera._list_device_numbers", list)
    return FakeCamera


def test_camera_is_listed_configured_and_released(camera):
    assert [(info.number, info.size) for info in salstream.cameras()] == [(0, (320, 180))]
    assert next(salstream.stream(0, size="1280x720", fps=15)).map.shape == (180, 320)
    assert list(camera.last_instance.settings.values()) == [
        cv2.VideoWriter.fourcc(*"MJPG"),
        1280,
        720,
        15,
    ]
    assert camera.last_instance.released


def test_preview_is_mirrored_and_recording_uses_wall_clock_time(camera, tmp_path):
    options = LiveOptions(opacity=0)
    session, window = (
        LiveSession(options.open_source(None), options, options),
        Mock(poll_key=lambda: None),
    )
    session.accept_frame(session.render_frame(session.process_frame(Frame(BgrImage(CAMERA_IMAGE)))))
    WindowOutput(window, session, print).show_frame(session.displayed_frame)
    np.testing.assert_array_equal(window.show_image.call_args.args[0][90:], CAMERA_IMAGE[90:, ::-1])
    salstream.live(record=tmp_path / "me.mp4", duration=2, window=False, opacity=0)
    frames, _ = read_video(tmp_path / "me.mp4")
    assert probe_media(tmp_path / "me.mp4")["seconds"] == pytest.approx(2, abs=0.3)
    assert len(frames) <= 22
    assert compute_mean_difference(frames[5], CAMERA_IMAGE) < 5


@pytest.mark.parametrize(("frames", "cause"), [(0, "another program"), (5, "unplugged")])
def test_busy_or_unplugged_camera_raises_without_data_loss(
    camera, monkeypatch, tmp_path, frames, cause
):
    monkeypatch.setattr(camera, "frames", frames)
    (recording := tmp_path / "me.mp4").write_text("original")
    with pytest.raises(salstream.InputError, match=f"camera 0: .*{cause}"):
        salstream.live(0, record=recording, window=False, overwrite=True, timeout=1)
    assert read_video(recording)[0] if frames else recording.read_text() == "original"


@pytest.mark.parametrize("source", ["63", "/dev/video63"])
def test_missing_camera_gives_one_line_error(source):
    assert_one_line_error(
        run_cli("live", source, "--no-window", "--duration", 1), 1, f"camera {source}"
    )


def test_slow_consumer_receives_latest_frame(clip):
    latencies, indices = [], []
    for result in islice(salstream.stream(clip, loop=True), 8):
        latencies.append(time.monotonic() - result.pipeline_frame.arrival_time)
        indices.append(result.index)
        time.sleep(0.3)
    assert indices[-1] > 50  # the source looped, and intermediate frames were dropped
    assert np.median(latencies) < 0.3


@pytest.mark.parametrize(
    ("suffix", "signal_number"),
    [
        (".mp4", signal.SIGINT),
        (".mp4", signal.SIGKILL),
        (".mkv", signal.SIGKILL),
        (".webm", signal.SIGKILL),
    ],
)
def test_recording_is_playable_after_signal(clip, tmp_path, suffix, signal_number):
    recording = tmp_path / f"run{suffix}"
    with start_process(
        *CLI_COMMAND, "live", clip, "--loop", "--no-window", "--record", recording
    ) as process:
        wait_until(lambda: recording.exists() and recording.stat().st_size)
        time.sleep(3)
        process.send_signal(signal_number)
        assert process.wait(10) == (130 if signal_number == signal.SIGINT else -9)
    assert read_video(recording)[1][-1] > (2.7 if signal_number == signal.SIGINT else 1.5)
    salstream.live(clip, record=recording, window=False, overwrite=True, duration=0.1)
    assert list(tmp_path.iterdir()) == [recording]  # a stale lock file is reused and removed


@pytest.mark.parametrize("overwrite", [False, True])
def test_one_of_two_concurrent_recordings_to_same_path_fails(clip, tmp_path, overwrite):
    recording, barrier = tmp_path / "r.mp4", threading.Barrier(2)

    def record_clip():
        barrier.wait()
        salstream.live(clip, record=recording, window=False, overwrite=overwrite)

    with ThreadPoolExecutor(2) as pool:
        errors = [
            future.exception() for future in [pool.submit(record_clip), pool.submit(record_clip)]
        ]
    [error] = filter(None, errors)
    assert isinstance(error, salstream.OutputError)
    assert list(tmp_path.iterdir()) == [recording]
    assert read_video(recording)[0]


def test_failed_run_leaves_no_recording_and_symlink_target_is_preserved(clip, tmp_path):
    recording, link_target = tmp_path / "r.mp4", tmp_path / "target.mp4"
    with pytest.raises(salstream.InputError):
        salstream.live(tmp_path / "missing.mp4", record=recording, window=False)
    assert list(tmp_path.iterdir()) == []
    link_target.write_text("original")
    recording.symlink_to(link_target)
    salstream.live(clip, record=recording, window=False, overwrite=True, duration=0.1)
    assert link_target.read_text() == "original"


def test_empty_buffer_is_skipped_without_opencv_logging_module(camera, monkeypatch):
    read, levels = camera.read, [3]

    def read_intermittently(self):
        self.has_failed = not getattr(self, "has_failed", False)
        return cv2.imdecode(np.empty(0, np.uint8), 1) if self.has_failed else read(self)

    monkeypatch.setattr(camera, "read", read_intermittently)
    monkeypatch.delattr(cv2.utils, "logging", raising=False)
    monkeypatch.setattr(
        cv2, "setLogLevel", lambda level: levels.append(level) or levels[-2], raising=False
    )
    assert len(list(islice(salstream.stream(0), 3))) == 3
    assert levels[-2:] == [0, 3]


def test_macos_permission_is_requested_on_calling_thread_until_granted(camera, monkeypatch):
    calling_threads = []

    def is_opened(self):
        calling_threads.append(threading.current_thread())
        return len(calling_threads) > 2

    monkeypatch.setattr(camera, "isOpened", is_opened)
    monkeypatch.setattr("salstream.media.capture.camera._IS_MACOS", True)
    monkeypatch.setattr("salstream.media.capture.camera._PERMISSION_RETRY_SECONDS", 0)
    assert next(salstream.stream(0)).map.shape == (180, 320)
    assert calling_threads[:3] == [threading.main_thread()] * 3


def test_recording_cannot_overwrite_input(clip):
    assert_one_line_error(
        run_cli("live", clip, "--no-window", "--record", clip, "--overwrite"), 1, "is the input"
    )


@pytest.mark.parametrize(
    "url",
    [
        "rtsp://admin:secret@cam/1",
        "rtsp://admin:se@cr/et#?secret@cam/1",
        "http://cam/a?user=b&password=secret",
        "http://cam/a?password=x@secret",
        "rtsp://cam/user=admin_password=secret_channel=1",
    ],
)
def test_redact_url_removes_password(url):
    assert "secret" not in redact_url(url)


def test_refused_connection_error_omits_password():
    url = f"rtsp://admin:secret@127.0.0.1:{find_free_port()}/cam"
    assert_one_line_error(
        result := run_cli("live", url, "--no-window", "--duration", 1), 1, "127.0.0.1", "refused"
    )
    with pytest.raises(salstream.InputError) as raised:
        next(salstream.stream(url))
    assert "secret" not in result.stderr + "".join(traceback.format_exception(raised.value))


def test_http_file_plays_in_real_time_to_end(clip, tmp_path):
    salstream.annotate(clip, tmp_path / "clip.mp4")
    with serve_http(tmp_path) as server:
        times = [result.time for result in salstream.stream(f"{server.url}/clip.mp4")]
    assert times[-1] > 0.8


def test_rtsp_reconnects_after_server_restart(clip, tmp_path):
    port = find_free_port()
    with ExitStack() as first_server:
        source = NetworkStream(first_server.enter_context(serve_rtsp(clip, port, tmp_path)))
        with Pipeline(source, lambda frame: frame) as pipeline:
            frames = pipeline.poll_results(0.05)
            frame_before = wait_until(lambda: next(frames))
            assert (frame_before.image.size, source.status) == (scenes.FRAME_SIZE, None)
            first_server.close()
            wait_until(lambda: not next(frames) and "reconnecting" in (source.status or ""))
            with serve_rtsp(clip, port, tmp_path):
                frame_after = wait_until(lambda: next(frames))
                assert source.status is None
    assert frame_after.time - frame_before.time == pytest.approx(
        frame_after.arrival_time - frame_before.arrival_time
    )
