"""Tests that errors print one line with the file and cause, set the status and lose no data."""

import os
import resource
import shutil
import signal
import socket
import subprocess
import sys

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import salstream
from benchmarks.harness import measure_peak_megabytes
from salstream.jobs.options import parse_seconds
from tests.support.media import run_ffmpeg
from tests.support.processes import (
    CLI_COMMAND,
    PROJECT_ROOT,
    assert_one_line_error,
    needs_linux,
    run_cli,
    start_process,
    wait_until,
)

JOBS = ["annotate", "maps", "summarize", "reframe"]


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("missing.mp4", None, "no such file"),
        ("empty.mp4", b"", "empty"),
        ("words.mp4", b"words\n" * 999, "not a video"),
        ("words.txt", b"words\n" * 999, "not a video"),
    ],
)
def test_invalid_input_error_names_file_and_writes_nothing(tmp_path, job, name, content, cause):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(salstream.InputError, match=f"{name}: .*{cause}"):
        getattr(salstream, job)(tmp_path / name, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_audio_only_file_with_cover_art_is_rejected(tmp_path):
    Image.new("RGB", (32, 32)).save(tmp_path / "cover.png")
    run_ffmpeg(
        "-f lavfi -i sine=d=1 -i",
        tmp_path / "cover.png",
        "-map 0 -map 1 -c:v copy",
        tmp_path / "song.mp3",
    )
    assert_one_line_error(
        run_cli("annotate", tmp_path / "song.mp3"), 1, "song.mp3", "audio but no video"
    )


def test_start_after_end_of_file_is_rejected(clip, tmp_path):
    assert_one_line_error(
        run_cli("annotate", clip, "-o", tmp_path / "out.mp4", "--start", 5),
        1,
        "clip.mp4",
        "past its end",
    )
    assert not list(tmp_path.iterdir())


def test_unwritable_output_directory_is_reported(clip):
    assert_one_line_error(
        run_cli("annotate", clip, "-o", clip / "out.mp4"), 1, "out.mp4", "can't be written"
    )


@pytest.mark.parametrize(
    "arguments",
    [
        "--style neon",
        "--opacity 2",
        "--start soon",
        "--start 2 --end 1",
        "-o out.avi",
        "--method x",
        "--crf 99",
    ],
)
def test_usage_error_exits_with_status_2(clip, tmp_path, arguments):
    assert_one_line_error(run_cli("annotate", clip, *arguments.split(), cwd=tmp_path), 2, "must")


@given(st.integers(0, 99), st.integers(0, 59), st.integers(0, 59_999))
def test_all_time_formats_parse_to_same_value(hours, minutes, milliseconds):
    total = 3600 * hours + 60 * minutes + milliseconds / 1000
    for value in (
        total,
        f"{total}",
        f"{total}s",
        f"{hours:02d}:{minutes:02d}:{milliseconds / 1000:06.3f}",
    ):
        assert parse_seconds(value) == pytest.approx(total)


@pytest.mark.parametrize("link", [os.link, os.symlink, None])
def test_input_is_never_overwritten_directly_or_through_link(clip, tmp_path, link):
    source = shutil.copy(clip, tmp_path / "in.mp4")
    if link:
        link(source, tmp_path / "other.mp4")
    with pytest.raises(salstream.OutputError, match="is the input"):
        salstream.annotate(source, tmp_path / "other.mp4" if link else source, overwrite=True)
    assert source.read_bytes() == clip.read_bytes()


@needs_linux
@pytest.mark.parametrize(
    ("signal_number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)]
)
def test_interrupted_run_preserves_existing_output(
    long_clip, clip, tmp_path, signal_number, status
):
    (output := tmp_path / "out.mp4").write_text("earlier")
    with start_process(*CLI_COMMAND, "annotate", long_clip, "-o", output, "--overwrite") as process:
        wait_until(
            lambda: (
                any(path.stat().st_size for path in tmp_path.glob(".*partial"))
                or len(psutil.Process(process.pid).threads()) > 6
            )
        )
        process.send_signal(signal_number)
        assert process.wait(10) == status
        assert "Traceback" not in process.stderr.read()
    assert output.read_text() == "earlier"
    if signal_number == signal.SIGKILL:  # the next run removes the temporary file
        salstream.annotate(clip, output, overwrite=True)
    assert list(tmp_path.iterdir()) == [output]


@needs_linux
@pytest.mark.parametrize("job", JOBS)
def test_full_disk_is_reported_and_leaves_no_files(clip, tmp_path, job):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))

    completed = run_cli(
        job,
        clip,
        "-o",
        tmp_path / ("out.mp4" if job in ("annotate", "reframe") else "out"),
        preexec_fn=limit_file_size,
    )
    assert_one_line_error(completed, 1, "out", "can't be written")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "list.m3u8",
            "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nhttp://{}/a.ts\n#EXT-X-ENDLIST\n",
        ),
        ("list.mp4", "ffconcat version 1.0\nfile http://{}/a.ts\n"),
    ],
)
def test_local_playlist_opens_no_network_connection(tmp_path, name, text):
    with socket.create_server(("127.0.0.1", 0)) as server:
        (tmp_path / name).write_text(text.format(f"127.0.0.1:{server.getsockname()[1]}"))
        with pytest.raises(salstream.InputError, match=name):
            salstream.annotate(tmp_path / name)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@needs_linux
@pytest.mark.parametrize("name", ["huge.png", "huge.mkv", "huge.mov", "huge.gif"])
def test_oversized_frame_is_rejected_before_decoding(tmp_path, name):
    Image.new("1", (12000, 12000)).save(tmp_path / "huge.png")
    if name == "huge.gif":
        Image.new("P", (12000, 12000)).save(tmp_path / name)
    elif name != "huge.png":
        run_ffmpeg("-i", tmp_path / "huge.png", "-c copy", tmp_path / name)
    assert_one_line_error(run_cli("annotate", tmp_path / name), 1, name, "too large", "megapixels")
    assert measure_peak_megabytes("annotate", tmp_path / name, status=1) < 250


@needs_linux
def test_peak_memory_is_independent_of_video_length(long_clip, tmp_path):
    short_peak, long_peak = (
        measure_peak_megabytes("annotate", long_clip, "-o", tmp_path / f"{end}.mp4", "--end", end)
        for end in (5, 50)
    )
    assert long_peak <= 1.1 * short_peak


@needs_linux
def test_memory_and_file_descriptors_do_not_leak_over_50_clips(clip, tmp_path):
    process, usage = psutil.Process(), []
    for _ in range(50):
        salstream.annotate(clip, tmp_path / "out.mp4", end=0.2, overwrite=True)
        usage.append((process.memory_info().rss, process.num_fds()))
    assert usage[-1][0] - usage[9][0] < 20e6
    assert usage[-1][1] <= usage[9][1]


def create_import_failure_environment(module, tmp_path, error):
    """Return environment variables with which importing `module` raises `error`."""
    (tmp_path / f"{module}.py").write_text(f"raise {error}")
    return os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), str(PROJECT_ROOT)])}


def test_missing_libgl_error_names_packages_to_install(tmp_path):
    environment = create_import_failure_environment(
        "cv2", tmp_path, "ImportError('libGL.so.1: cannot open shared object file')"
    )
    assert_one_line_error(run_cli("demo", env=environment), 1, "libgl1", "opencv-python-headless")


@pytest.mark.parametrize(
    ("module", "extra", "arguments"),
    [
        ("aiohttp", "web", "live --web"),
        ("distributed", "cluster", "annotate --scheduler 127.0.0.1:9"),
        ("huggingface_hub", "semantic", "annotate --method semantic"),
    ],
)
def test_missing_extra_error_includes_install_command(clip, tmp_path, module, extra, arguments):
    environment = create_import_failure_environment(
        module, tmp_path, f"ModuleNotFoundError(name='{module}')"
    )
    assert_one_line_error(
        run_cli(*arguments.split(), clip, env=environment), 1, f"pip install '.[{extra}]'"
    )


def test_default_method_imports_no_large_packages():
    code = (
        "import salstream, numpy, sys; salstream.saliency(numpy.eye(9, dtype='u1')); "
        "print(*sys.modules)"
    )
    loaded_modules = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "onnxruntime" in loaded_modules
    assert not {"torch", "scipy", "skimage", "huggingface_hub", "av"} & set(loaded_modules)


@needs_linux
@pytest.mark.parametrize("redirection", [">/dev/full", ">&-"])
def test_full_or_closed_stdout_is_reported(redirection):
    shell = ["sh", "-c", f'"$@" {redirection}', "sh", *CLI_COMMAND, "--version"]
    assert_one_line_error(
        subprocess.run(shell, capture_output=True, text=True), 1, "standard output"
    )


@needs_linux
def test_sigint_is_deferred_during_import(tmp_path):
    environment = create_import_failure_environment("typer", tmp_path, "")
    (tmp_path / "typer.py").write_text(
        "import os, signal, sys, time\n"
        "try:\n"
        "    os.kill(os.getpid(), signal.SIGINT); time.sleep(0.1)\n"
        "except KeyboardInterrupt:\n"
        "    os.abort()  # like an extension module\n"
        f"sys.path.remove({str(tmp_path)!r}); del sys.modules['typer']; import typer\n"
    )
    completed = run_cli("demo", "--quiet", env=environment, cwd=tmp_path.parent)
    assert (completed.returncode, "Traceback" in completed.stderr) == (130, False)
