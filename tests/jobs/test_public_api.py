"""The behavior of the public functions for Python callers."""

import inspect
import os
import pickle
import socket
import subprocess
import sys
import typing

import cv2
import numpy as np
import pytest

import salstream
from salstream import cpu_quota
from tests.support.media import read_video, run_ffmpeg
from tests.support.processes import needs_linux, run_cli

JOBS = ["annotate", "maps", "summarize", "reframe"]


@pytest.mark.parametrize("name", [*JOBS, "stream", "evaluate", "demo", "live"])
def test_public_function_is_picklable_and_documents_every_keyword(name):
    function = getattr(salstream, name)
    assert inspect.isfunction(function)
    assert function.__name__ == name
    assert pickle.loads(pickle.dumps(function)) is function
    assert "method" in typing.get_type_hints(function)
    for keyword in list(inspect.signature(function).parameters):
        assert f"\n{keyword} : " in function.__doc__


@pytest.mark.parametrize("name", JOBS)
def test_every_job_reports_its_progress(name, tiny_clip, tmp_path):
    updates = []
    output = getattr(salstream, name)(tiny_clip, tmp_path / "out", progress=updates.append)
    assert output.exists()
    assert [progress.items for progress in updates][-4:] == [1, 2, 3, 4]
    assert updates[-1].done == pytest.approx(updates[-1].total)


def test_progress_is_accurate_without_duration_metadata(tmp_path):
    run_ffmpeg(
        "-f lavfi -i color=gray:32x32:r=20:d=10,noise=alls=50:allf=t",
        "-c:v libvpx -deadline realtime -qmin 9 -qmax 9 -crf 9 -live 1",
        source := tmp_path / "in.webm",
    )
    updates = []
    salstream.shots(source, progress=updates.append)
    for progress in updates[20:]:
        assert progress.done / progress.total == pytest.approx(progress.items / 200, abs=0.08)


@pytest.mark.parametrize("method", ["octonion", "objectness"])
def test_classical_methods_produce_highlight_video(method, tiny_clip, tmp_path):
    directory = salstream.summarize(tiny_clip, tmp_path / "out", method=method, length=1)
    assert len(read_video(directory / "highlights.mp4")[0]) == 4


def test_the_command_line_calls_the_same_function(tiny_clip, tmp_path):
    result = run_cli(
        "annotate", tiny_clip, "-o", output := tmp_path / "a.mp4", "--no-motion", "--crf", 30
    )
    assert (result.returncode, result.stdout) == (0, f"{output}\n"), result.stderr
    assert "use --overwrite to" in run_cli("annotate", tiny_clip, "-o", output, "-q").stderr


def test_custom_method_is_sent_to_batch_workers(tiny_clip, image_path, tmp_path):
    class AllSalientMethod:
        def update(self, view):
            return np.full(view.lab.shape[:2], 20, np.float32)

    updates = []
    options = {"method": AllSalientMethod, "style": "map", "jobs": 1}
    video, _ = salstream.annotate(
        [tiny_clip, image_path], tmp_path, progress=updates.append, **options
    )
    assert np.min(read_video(video)[0]) > 240
    assert updates[-1][1:] == (2, 2, 2, "files")


def test_changed_background_or_custom_style_invalidates_batch_output(
    image_path, tmp_path, inline_batches
):
    def get_corner_value_and_inode(**options):
        [output] = salstream.annotate([image_path], tmp_path / "out", **options)
        return cv2.imread(output)[0, 0, 0], output.stat().st_ino

    cv2.imwrite(background_path := tmp_path / "scene.bmp", np.full((8, 8, 3), 10, np.uint8))
    assert get_corner_value_and_inode(background=background_path) == get_corner_value_and_inode(
        background=background_path
    )
    cv2.imwrite(background_path, np.full((16, 8, 3), 200, np.uint8))
    assert get_corner_value_and_inode(background=background_path)[0] == 200
    levels = [1, 2]
    style = ["box", lambda image, _: np.full_like(image, levels.pop())]
    assert [
        get_corner_value_and_inode(style=style)[0],
        get_corner_value_and_inode(style=style)[0],
    ] == [2, 1]


def test_evaluate_labels_custom_method_by_class_name(image_path, tmp_path):
    class BrightnessMethod:
        def update(self, view):
            return view.lab[..., 0] / np.float32(20) - 6

    for directory in ("images", "masks"):
        (tmp_path / directory).mkdir()
        (tmp_path / directory / image_path.name).write_bytes(image_path.read_bytes())
    scores = salstream.evaluate(
        tmp_path, method=[BrightnessMethod, "octonion"], plot=tmp_path / "p.png"
    )
    assert list(scores) == ["BrightnessMethod", "octonion"]


def test_options_accept_numpy_scalars_integral_floats_and_tuples(tiny_clip, image_path, tmp_path):
    updates = []
    options = {"keyframes": 2.0, "end": np.float32(0.5), "crf": np.int64(30), "quiet": True}
    salstream.summarize(tiny_clip, tmp_path / "summary", progress=updates.append, **options)
    assert not updates
    output = salstream.annotate(
        image_path, tmp_path / "a.png", style="cutout", background=(255, 0, 0)
    )
    assert read_video(output)[0][0][0, 0] == pytest.approx([0, 0, 255], abs=30)


@pytest.mark.parametrize(
    "options",
    [
        {"crf": 2.5},
        {"crf": float("nan")},
        {"overwrite": "no"},
        {"start": [1]},
        {"style": {}},
        {"method": 3},
        {"model_dir": 3},
        {"scheduler": 8786},
        {"progress": True},
        {"background": "rgb(300,0,0)"},
        {"background": (1, 2)},
        {"output": 3},
        {"output": "a\0b"},
        {"styel": "heat"},
    ],
    ids=repr,
)
def test_invalid_value_raises_option_error_with_option_name(options):
    with pytest.raises(salstream.OptionError, match=next(iter(options))):
        salstream.annotate("clip.mp4", **options)


def test_messages_name_keywords_not_flags(tiny_clip, tmp_path):
    with pytest.raises(salstream.OptionError, match=r"specify it with output=\.\.\.$"):
        salstream.maps(tiny_clip)
    (tmp_path / "a.mp4").touch()
    with pytest.raises(salstream.OutputError, match="use overwrite=True to"):
        salstream.annotate(tiny_clip, tmp_path / "a.mp4")
    with pytest.raises(salstream.OptionError, match=r"^window=False needs record=\.\.\."):
        salstream.live(tiny_clip, window=False)


def test_error_during_stream_iteration_names_keywords():
    with socket.create_server(("127.0.0.1", 0)) as unresponsive_server:
        results = salstream.stream(
            f"https://127.0.0.1:{unresponsive_server.getsockname()[1]}/", timeout=0.2
        )
        with pytest.raises(salstream.InputError, match=r"; increase timeout=\.\.\."):
            next(results)


@pytest.mark.parametrize("name", JOBS)
@pytest.mark.parametrize(
    "invalid_path", ["x" * 300, "loop", "loop/inner"], ids=["long", "loop", "in-loop"]
)
def test_os_errors_become_input_and_output_errors(name, invalid_path, tiny_clip, tmp_path):
    os.symlink("loop", tmp_path / "loop")
    job, invalid_path = getattr(salstream, name), tmp_path / invalid_path
    with pytest.raises(salstream.InputError, match=invalid_path.name):
        job(f"{invalid_path}/a.mp4", tmp_path / "out")
    with pytest.raises(salstream.OutputError, match=invalid_path.name):
        job(tiny_clip, invalid_path / "out")


@pytest.mark.parametrize("name", ["live", "stream"])
@pytest.mark.parametrize("source", [True, 2.5, np.zeros((9, 9, 3))], ids=["bool", "float", "array"])
def test_invalid_source_raises_single_line_error(name, source):
    with pytest.raises(salstream.OptionError, match=r"^source must be [^\n]{,60}$"):
        getattr(salstream, name)(source)


def test_stream_requires_source():
    for arguments in ([], [None]):
        with pytest.raises(salstream.OptionError, match="source"):
            salstream.stream(*arguments)


@pytest.mark.parametrize(
    ("options", "expected_indices"),
    [({"fps": 4}, [0, 8, 15, 23]), ({"start": 0.5, "end": 0.6}, [15, 16, 17])],
)
def test_stream_reports_length_and_source_frame_indices(clip, options, expected_indices):
    results = salstream.stream(clip, **options)
    assert len(results) == len(expected_indices)
    assert [result.index for result in results] == expected_indices


def test_realtime_stream_is_sampled_and_has_no_length(clip):
    with salstream.stream(clip, realtime=True, fps=2) as results:
        with pytest.raises(TypeError):
            len(results)
        assert {result.index for result in results} <= {0, 15}


@needs_linux
def test_opencv_is_imported_lazily_but_before_pyav():
    code = (
        "import salstream, sys; assert 'cv2' not in sys.modules; import av; "
        "assert list(sys.modules).index('cv2') < list(sys.modules).index('av')"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@needs_linux
@pytest.mark.parametrize(
    ("files", "expected_count"),
    [
        ({"cpu.max": "150000 100000\n"}, 2),
        ({"cpu.max": "max 100000\n"}, 64),
        ({"cpu/cpu.cfs_quota_us": "300000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 64),
    ],
)
def test_cgroup_quota_limits_available_cores(files, expected_count, tmp_path, monkeypatch):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(cpu_quota, "_CGROUP_DIRECTORY", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(64))
    assert cpu_quota.get_available_cores() == expected_count
