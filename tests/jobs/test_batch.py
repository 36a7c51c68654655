import os
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack

import psutil
import pytest
from distributed import Client

import salstream
from tests.support import scenes
from tests.support.media import compute_mean_difference, read_video, run_ffmpeg, write_video
from tests.support.processes import (
    CLI_COMMAND,
    assert_one_line_error,
    find_free_port,
    is_listening,
    needs_linux,
    run_cli,
    start_process,
    wait_until,
)


@pytest.fixture
def library(clip, tmp_path):
    for name in ("a.mp4", "b.MP4", "trip/a.mp4"):
        (tmp_path / "library" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(clip, tmp_path / "library" / name)
    (tmp_path / "library/notes.txt").write_text("not a video")
    return tmp_path / "library"


def get_mtimes(paths):
    return [path.exists() and path.stat().st_mtime_ns for path in paths]


def read_files(directory, pattern="*"):
    return {
        path.relative_to(directory): path.read_bytes()
        for path in directory.rglob(pattern)
        if path.is_file()
    }


def test_directory_batch_preserves_subdirectories_and_matches_single_run(library, tmp_path):
    outputs = salstream.summarize(library, tmp_path / "out", features="f.npz")
    assert outputs == [tmp_path / "out" / name for name in ("a", "b", "trip/a")]
    single_run_output = salstream.summarize(
        library / "a.mp4", tmp_path / "out/single", features=tmp_path / "out/single/f.npz"
    )
    for directory in (
        outputs[0],
        single_run_output,
    ):  # the manifests differ in `batch` and in mtimes
        shutil.rmtree(directory / ".salstream")
    assert read_files(outputs[0]) == read_files(single_run_output)


def test_batch_video_matches_single_run(library, tmp_path):
    first, _ = salstream.reframe(
        [library / "a.mp4", library / "b.MP4"], tmp_path / "out", track="path.csv"
    )
    single_run_output = salstream.reframe(
        library / "a.mp4", tmp_path / "single.mp4", track=tmp_path / "single.csv"
    )
    assert (tmp_path / "out/a.reframed.path.csv").read_text() == (
        tmp_path / "single.csv"
    ).read_text()
    assert compute_mean_difference(read_video(first)[0], read_video(single_run_output)[0]) == 0


def test_script_runs_batch_without_main_guard(library, tmp_path):
    (script := tmp_path / "script.py").write_text(
        "import salstream; print(len(salstream.maps('library', 'out', end=0.1)))"
    )
    assert subprocess.check_output([sys.executable, script], cwd=tmp_path, text=True) == "3\n"


def test_duplicate_stems_are_rejected_before_processing(library, tmp_path):
    assert_one_line_error(
        run_cli("annotate", library / "a.mp4", library / "trip/a.mp4", "-o", tmp_path / "out"),
        2,
        "trip",
        "both",
    )
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("job", "output_subdirectory"), [("annotate", None), ("reframe", "out"), ("summarize", ".")]
)
def test_outputs_inside_input_directory_are_not_inputs(library, job, output_subdirectory):
    options = {"length": 1} if job == "summarize" else {}
    runs = [
        getattr(salstream, job)(
            library, output_subdirectory and library / output_subdirectory, **options
        )
        for _ in range(2)
    ]
    assert runs[0] == runs[1]
    assert len(runs[0]) == 3


def test_invalid_inputs_are_reported_and_others_are_processed(library, tmp_path):
    (library / "invalid.mp4").write_bytes(b"no video")
    result = run_cli(
        "annotate", library, library / "missing.mp4", "-o", tmp_path / "out", "--quiet"
    )
    assert result.returncode == 1
    count_line, invalid_line, missing_line = result.stderr.splitlines()
    assert "2 of 5" in count_line
    assert "invalid.mp4: not a video" in invalid_line
    assert "missing.mp4: no such file" in missing_line
    assert len(read_files(tmp_path / "out", "*.mp4")) == 3


def test_second_run_rewrites_only_outdated_outputs(library, tmp_path, inline_batches):
    def list_rewritten_indices(**options):
        previous_mtimes = get_mtimes(outputs)
        salstream.annotate(library, tmp_path / "out", **options)
        return [
            index
            for index, pair in enumerate(zip(previous_mtimes, get_mtimes(outputs), strict=True))
            if len(set(pair)) > 1
        ]

    outputs = salstream.annotate(library, tmp_path / "out")
    assert list_rewritten_indices(jobs=1) == []
    outputs[0].unlink()
    write_video(library / "b.MP4", scenes.generate_empty_frames(0.2))
    assert list_rewritten_indices() == [0, 1]
    assert list_rewritten_indices(style="box") == [0, 1, 2]


def test_edited_output_fails_its_task_and_is_preserved(library, tmp_path):
    outputs = salstream.annotate(library, tmp_path / "out")
    outputs[0].write_bytes(edited_bytes := b"user edit" * 999)
    for options in ({}, {"style": "box"}):
        with pytest.raises(salstream.BatchError, match="already exists") as raised:
            salstream.annotate(library, tmp_path / "out", **options)
    assert (list(raised.value.failures), raised.value.outputs) == ([library / "a.mp4"], outputs[1:])
    assert outputs[0].read_bytes() == edited_bytes


def find_writer_processes(parent, directory):
    """Return the processes in the tree of `parent` with a temporary file open in `directory`."""
    process_tree = [
        psutil.Process(parent.pid),
        *psutil.Process(parent.pid).children(recursive=True),
    ]
    return [
        process
        for process in process_tree
        if any(
            file.path.startswith(str(directory)) and file.path.endswith(".partial")
            for file in process.open_files()
        )
    ]


@needs_linux
def test_worker_crash_fails_only_its_task(library, long_clip, tmp_path):
    with start_process(
        *CLI_COMMAND, "annotate", long_clip, library, "-o", tmp_path / "out", "--jobs", 1, "--quiet"
    ) as batch:
        wait_until(lambda: find_writer_processes(batch, tmp_path))[0].send_signal(signal.SIGSEGV)
        assert batch.wait(60) == 1
        _, line = batch.stderr.read().splitlines()
    assert "long.mp4: the worker process crashed" in line
    assert len(read_files(tmp_path / "out", "*.mp4")) == 3
    assert not read_files(tmp_path / "out", "*.partial")


@needs_linux
def test_ctrl_c_stops_every_worker(long_clip, tmp_path):
    second_clip = shutil.copy(long_clip, tmp_path / "other.mp4")
    with start_process(
        *CLI_COMMAND,
        "annotate",
        long_clip,
        second_clip,
        "-o",
        tmp_path / "out",
        "--jobs",
        2,
        "--quiet",
    ) as batch:
        wait_until(lambda: len(find_writer_processes(batch, tmp_path)) == 2)
        workers = find_writer_processes(batch, tmp_path)
        os.killpg(batch.pid, signal.SIGINT)
        assert batch.wait(10) == 130
        assert not any(worker.is_running() for worker in workers)
        assert "Traceback" not in batch.stderr.read()
    assert not read_files(tmp_path / "out", "*.mp4") | read_files(tmp_path / "out", "*.partial")


@pytest.fixture
def cluster(tmp_path_factory):
    port, dask = find_free_port(), [sys.executable, "-m", "dask"]
    options = {"cwd": tmp_path_factory.mktemp("dask"), "stderr": subprocess.DEVNULL}
    loopback_flags = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with ExitStack() as stack:
        scheduler = start_process(*dask, "scheduler", "--port", port, *loopback_flags, **options)
        processes = [stack.enter_context(scheduler)]
        wait_until(lambda: is_listening(port))
        address = f"tcp://127.0.0.1:{port}"
        worker = [*dask, "worker", address, "--nthreads", 1, "--no-nanny", *loopback_flags]
        processes += [stack.enter_context(start_process(*worker, **options)) for _ in range(2)]
        yield address, processes


@needs_linux
def test_cluster_completes_all_outputs_after_worker_is_killed(cluster, long_clip, tmp_path):
    address, (_, *workers) = cluster
    names = [shutil.copy(long_clip, tmp_path / f"{index}.mp4").name for index in range(5)]
    with start_process(
        *CLI_COMMAND,
        "annotate",
        *names,
        "-o",
        "out",
        "--end",
        4,
        "--scheduler",
        address,
        cwd=tmp_path,
    ) as batch:
        wait_until(lambda: find_writer_processes(workers[0], tmp_path), 60)[0].kill()
        assert batch.wait(120) == 0, batch.stderr.read()
    assert sorted(os.listdir(tmp_path / "out")) == [
        ".salstream",
        *(f"{index}.saliency.mp4" for index in range(5)),
    ]
    single_run_output = read_video(salstream.annotate(long_clip, tmp_path / "single.mp4", end=4))[0]
    assert all(
        compute_mean_difference(read_video(path)[0], single_run_output) == 0
        for path in (tmp_path / "out").glob("*.mp4")
    )


def test_cluster_distributes_chunks_of_long_video(cluster, tmp_path):
    address, _ = cluster
    run_ffmpeg("-f lavfi -i smptebars=s=64x48:r=1:d=250 -g 10", source := tmp_path / "in.mkv")
    cluster_output = salstream.summarize(source, tmp_path / "shared", scheduler=address)
    local_output = salstream.summarize(source, tmp_path / "alone", jobs=1)
    for name in ("frames.csv", "summary.json"):
        assert (cluster_output / name).read_text() == (local_output / name).read_text()
    with Client(address) as client:
        task_counts = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert sum(task_counts.values()) == 4  # the file task, one overlap and two chunks


@needs_linux
def test_ctrl_c_cancels_cluster_tasks(cluster, long_clip, tmp_path):
    address, (_, *workers) = cluster
    with start_process(
        *CLI_COMMAND, "annotate", long_clip, "-o", tmp_path / "out.mp4", "--scheduler", address
    ) as batch:
        wait_until(lambda: any(find_writer_processes(worker, tmp_path) for worker in workers), 60)
        batch.send_signal(signal.SIGINT)
        assert batch.wait(10) == 130
    wait_until(lambda: not any(find_writer_processes(worker, tmp_path) for worker in workers), 4)
    assert not (tmp_path / "out.mp4").exists()


@needs_linux
def test_scheduler_loss_fails_remaining_tasks(cluster, long_clip, clip, tmp_path):
    address, (scheduler, *workers) = cluster
    options = ["-o", tmp_path, "--scheduler", address, "--jobs", 1, "--quiet"]
    with start_process(*CLI_COMMAND, "annotate", long_clip, clip, *options) as batch:
        wait_until(lambda: any(find_writer_processes(worker, tmp_path) for worker in workers), 60)
        scheduler.kill()
        assert batch.wait(90) == 1
        lines = batch.stderr.read().splitlines()
    assert ["scheduler" in line for line in lines] == [False, True, True], lines
