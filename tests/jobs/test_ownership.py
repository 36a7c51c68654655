"""User files are modified only if --overwrite applies to them."""

import hashlib
import json
import os
import random
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import salstream
from salstream.jobs import temporary_files
from salstream.jobs.manifests import Manifest
from salstream.jobs.outputs import OutputTransaction
from tests.support.directories import list_visible_names
from tests.support.processes import start_process, wait_until

pytestmark = pytest.mark.usefixtures("inline_batches")


class LightnessMethod:
    def update(self, view):
        return view.lab[..., 0].astype(np.float32) / 20 - 6


@pytest.fixture
def library(tiny_clip, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir("lib")
    shutil.copy(tiny_clip, "lib/a.mp4")
    return Path("lib")


def read_visible_files(directory):
    files = (path for path in Path(directory).rglob("*") if path.is_file())
    return {path: path.read_bytes() for path in files if "/." not in f"/{path.as_posix()}"}


def assert_replacement_rejected(job, *arguments, **options):
    original_files = read_visible_files(".")
    with pytest.raises(salstream.SalstreamError, match="already exists"):
        job(*arguments, **options)
    assert read_visible_files(".") == original_files


@pytest.mark.parametrize("edit", [lambda text: text[:-9], lambda text: text.swapcase()])
def test_edit_is_preserved_if_truncated_or_size_and_mtime_are_unchanged(library, edit):
    [directory] = salstream.summarize(library, "out")
    status = (path := directory / "summary.json").stat()
    path.write_text(edit(path.read_text()))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert_replacement_rejected(salstream.summarize, library, "out", keyframes=1)


def test_failed_run_does_not_own_its_output_path(library):
    (library / "a.mp4").rename("valid.mp4")
    (library / "a.mp4").write_bytes(b"no video")
    with pytest.raises(salstream.BatchError):
        salstream.annotate(library, "out")
    os.replace("valid.mp4", library / "a.mp4")
    os.makedirs("out", exist_ok=True)
    Path("out/a.saliency.mp4").write_text("user data")
    assert_replacement_rejected(salstream.annotate, library, "out")


def test_extra_output_is_verified_separately(library):
    salstream.reframe(library, "out")
    (track := Path("out/a.reframed.t.csv")).write_text("user data")
    assert_replacement_rejected(salstream.reframe, library, "out", track="t.csv")
    track.unlink()
    for options in ({"track": "t.csv"}, {"aspect": "1:1"}, {"track": "t.csv", "aspect": "1:2"}):
        salstream.reframe(library, "out", **options)
    assert track.read_text().startswith("frame")


def test_overwrite_deletes_only_what_the_same_job_wrote(library, image_path):
    salstream.maps(library / "a.mp4", "m")
    salstream.maps(image_path, "m")
    for name in ("20240131.png", "00003.png"):
        Path("m", name).write_text("user data")
    salstream.maps(shutil.copy(library / "a.mp4", "b.mp4"), "m", end=0.1, overwrite=True)
    assert list_visible_names("m") == ["00000.png", "00003.png", "20240131.png", "cup.png"]


def test_directory_output_tracks_arbitrary_file_names(library):
    for names in (["a.csv", "events/1.mp4"], ["b.txt"]):
        manifest = Manifest.load_or_create("job", library, Path("out"))
        with OutputTransaction(Path("out"), [], False, manifest, is_batch=True) as outputs:
            directory = outputs.stage_directory(part_pattern=".*")
            for name in names:
                (directory / name).parent.mkdir(exist_ok=True)
                (directory / name).write_text(name)
    assert list_visible_names("out") == ["b.txt"]


@pytest.mark.parametrize(
    ("job", "output", "options"),
    [
        ("reframe", "o.mp4", {"track": "lib/../o.mp4"}),
        ("summarize", "o", {"features": "o/summary.json"}),
        ("summarize", "o", {"features": "o/keyframes/00000.jpg", "end": 0.1}),
        ("summarize", "o", {"features": "o"}),
    ],
)
def test_colliding_outputs_raise_option_error(library, job, output, options):
    with pytest.raises(salstream.OptionError, match="two outputs"):
        getattr(salstream, job)(library / "a.mp4", output, overwrite=True, **options)
    assert list(read_visible_files(".")) == [library / "a.mp4"]


def test_output_never_replaces_input_of_another_task(library, tiny_clip):
    os.mkdir("lib/a")
    shutil.copy(tiny_clip, nested_input := Path("lib/a/highlights.mp4"))
    with pytest.raises(salstream.BatchError, match="is the input"):
        salstream.summarize(library, library, length=1, overwrite=True)
    assert nested_input.read_bytes() == tiny_clip.read_bytes()


def test_temporary_files_of_concurrent_run_are_preserved(library, image_path):
    def run_concurrent_job(progress):
        if progress.items == 2:
            salstream.maps(image_path, "out")

    salstream.maps(library / "a.mp4", "out", progress=run_concurrent_job)
    assert len(list_visible_names("out")) == 5


def test_batch_skips_up_to_date_input_on_another_drive(library, monkeypatch):
    def get_relative_path(path, start, real_function=os.path.relpath):
        if "lib" in Path(path).parts[-2:]:
            raise ValueError("path is on mount 'D:', start on mount 'C:'")
        return real_function(path, start)

    monkeypatch.setattr(os.path, "relpath", get_relative_path)
    mtimes = [salstream.annotate(library, "out")[0].stat().st_mtime_ns for _ in range(2)]
    assert mtimes[0] == mtimes[1]


def write_format_1_manifest(output, job, **options):
    """Replace the manifests of `output` with a format 1 manifest."""

    def compute_digest(value):
        return hashlib.sha256(ascii(value).encode()).hexdigest()[:32]

    def list_fingerprints(path):
        files = (
            sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]
        )
        return [
            (file.relative_to(path).as_posix(), file.stat().st_size, file.stat().st_mtime_ns)
            for file in files
        ]

    shutil.rmtree((output if output.is_dir() else output.parent) / ".salstream")
    (directory := output.parent / ".salstream").mkdir()
    manifest = {
        "format": 1,
        "source": "../lib/a.mp4",
        "recipe": {"job": job, "version": "0.1.0", "method": "fused"} | options,
        "input": compute_digest(list_fingerprints(Path("lib/a.mp4"))),
        "output": {
            "bytes": sum(size for _, size, _ in list_fingerprints(output)),
            "head": compute_digest(output.read_bytes()[:512] if output.is_file() else b""),
            "files": compute_digest(list_fingerprints(output)),
        },
    }
    (directory / f"{compute_digest(output.name)}.json").write_text(json.dumps(manifest))


@pytest.mark.parametrize(
    ("job", "options"),
    [("maps", {}), ("summarize", {"features": "f.npz"}), ("reframe", {"track": "t.csv"})],
)
@pytest.mark.parametrize("edited", [False, True])
def test_format_1_manifest_verifies_only_unmodified_outputs(library, job, options, edited):
    job_function = getattr(salstream, job)
    [output] = job_function(library, "out", **options)
    if job == "summarize":  # version 0.1 did not write these files
        for name in ("subjects.csv", "report-source.js"):
            (output / name).unlink(missing_ok=True)
    output_files = read_visible_files("out")
    if output.is_dir():  # the format 1 digest includes the user's files
        (output / "notes.txt").write_text("user data")
    write_format_1_manifest(output, job, **options)
    if edited:
        max(output_files).write_bytes(output_files[max(output_files)][:-1])
        os.utime(max(output_files), (2e9, 2e9))
        assert_replacement_rejected(job_function, library, "out", end=0.3, **options)
        return
    job_function(library, "out", end=0.3, **options)
    assert read_visible_files("out") != output_files
    assert not output.is_dir() or (output / "notes.txt").read_text() == "user data"
    assert not (output / "00003.png").exists()


class SimulatedKill(BaseException):
    pass


def simulate_kill_after(operation_count, patch):
    """Simulate SIGKILL: after `operation_count` renames or deletions, all further ones raise."""
    remaining_operations = iter(range(operation_count))

    def wrap_operation(real_function):
        def call_or_raise(*arguments, **options):
            if next(remaining_operations, None) is None:
                raise SimulatedKill
            return real_function(*arguments, **options)

        return call_or_raise

    for name in ("replace", "rename", "unlink", "rmdir"):
        patch.setattr(Path, name, wrap_operation(getattr(Path, name)))
    patch.setattr(temporary_files, "_remove_temporary_path", lambda path: None)


RUNS = [
    ("annotate", "a.saliency.mp4", {}),
    ("maps", "a", {}),
    ("reframe", "a.reframed.mp4", {}),
    ("reframe", "a.reframed.mp4", {"track": "t.csv"}),
    ("summarize", "a", {}),
    ("summarize", "a", {"features": "f.npz", "keyframes": 1}),
]
USER_FILE_NAMES = [
    "a.saliency.mp4", "a.reframed.t.csv", "a/00003.png", "a/20240131.png", "a/f.npz",
    "a/highlights.mp4", "a/keyframes/00002.jpg", "a/summary.json", "a/notes.txt",
]  # fmt: skip


@pytest.mark.parametrize("seed", range(4))
def test_random_runs_kills_and_edits_preserve_user_files(library, seed):
    rng, user_files, completed_count = random.Random(seed), {}, 0
    for _ in range(45):
        existing_paths, action = sorted(read_visible_files("out")), rng.random()
        if action < 0.12 and existing_paths:
            text = (path := rng.choice(existing_paths)).read_bytes()
            user_files[path] = rng.choice([text[:-1], text[::-1] + b"!", b"!" * len(text)])
            path.write_bytes(user_files[path])
        elif action < 0.22:
            (path := Path("out", rng.choice(USER_FILE_NAMES))).parent.mkdir(
                parents=True, exist_ok=True
            )
            path.write_bytes(user_files.setdefault(path, rng.randbytes(9)))
        elif action < 0.4 and existing_paths:
            (path := rng.choice(list(user_files) or existing_paths)).unlink()
            user_files.pop(path, None)
        else:
            job, name, options = rng.choice(RUNS)
            options = options | {"method": LightnessMethod, "end": rng.choice([0.3, 0.6, 1])}
            overwrite = rng.random() < 0.2
            source, output = (
                (library, "out") if rng.random() < 0.8 else (library / "a.mp4", f"out/{name}")
            )
            with (
                pytest.MonkeyPatch.context() as patch,
                suppress(SimulatedKill, salstream.SalstreamError),
            ):
                if rng.random() < 0.3:
                    simulate_kill_after(rng.randrange(5), patch)
                getattr(salstream, job)(source, output, overwrite=overwrite, **options)
                completed_count += 1
            if overwrite:  # may replace user files at output paths, but never deletes any
                replaceable_paths = (
                    set(Path().glob("out/*")) if name != "a" else set(Path().glob("out/a/**/*"))
                )
                for path in replaceable_paths & set(user_files):
                    if path.read_bytes() != user_files[path]:
                        assert path.name not in ("20240131.png", "highlights.mp4", "notes.txt")
                        del user_files[path]
        assert {path: path.read_bytes() for path in user_files} == user_files
    assert completed_count >= 3


@pytest.mark.parametrize("operation_count", range(7))
def test_batch_killed_during_commit_can_be_rerun(library, operation_count):
    salstream.maps(library, "out", method=LightnessMethod)
    with pytest.MonkeyPatch.context() as patch, suppress(SimulatedKill):
        simulate_kill_after(operation_count, patch)
        salstream.maps(library, "out", end=0.5, method="octonion")
    salstream.maps(library, "out", end=0.1, method=LightnessMethod)
    assert list_visible_names("out/a") == ["00000.png"]


NETWORK_AUDIT_SCRIPT = """
import os, sys, psutil, salstream
def exit_on_network_call(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        os._exit(3)
sys.addaudithook(exit_on_network_call)
def assert_no_connections(progress):
    process_tree = [psutil.Process(), *psutil.Process().children(recursive=True)]
    assert not any(process.net_connections("inet") for process in process_tree)
salstream.annotate("lib/a.mp4", progress=assert_no_connections)
salstream.maps("lib", "out", progress=assert_no_connections)
"""


def test_run_writes_nothing_to_home_and_opens_no_connection(library, tmp_path):
    (home := tmp_path / "home").mkdir()
    excluded_prefixes = ("ORT_", "XDG_", "CI")
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(excluded_prefixes)
    }
    environment |= {"HOME": str(home), "USERPROFILE": str(home)}
    subprocess.run([sys.executable, "-c", NETWORK_AUDIT_SCRIPT], env=environment, check=True)
    assert list(home.iterdir()) == []


def test_temporary_file_is_removed_only_after_its_process_is_killed(tmp_path):
    script = (
        "import pathlib, sys, time\n"
        "from salstream.jobs.temporary_files import reserve_temporary_path\n"
        "output = pathlib.Path(sys.argv[1])\n"
        "with reserve_temporary_path(output.parent, output) as path:\n"
        "    path.touch()\n"
        "    time.sleep(600)\n"
    )
    output = tmp_path / "out.mp4"
    with start_process(sys.executable, "-c", script, output):
        wait_until(lambda: list(tmp_path.glob("*.partial")))
        temporary_files.remove_abandoned_files([output])
        assert sorted(path.suffix for path in tmp_path.iterdir()) == [".lock", ".partial"]
    temporary_files.remove_abandoned_files([output])
    assert list(tmp_path.iterdir()) == []
