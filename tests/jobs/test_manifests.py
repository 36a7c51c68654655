"""Manifests move with their directory, contain no private data, and track ranges and weights."""

import json
import os
import random
import shutil
import zipfile
from pathlib import Path

import pytest

import salstream
from salstream.jobs.temporary_files import reserve_temporary_path
from salstream.models import packaged
from tests.support import scenes
from tests.support.directories import list_visible_names
from tests.support.fixed_camera import RednessMethod, create_walker, write_fixed_camera_video
from tests.support.media import write_video

pytestmark = pytest.mark.usefixtures("inline_batches")

FPS = 4


@pytest.fixture(scope="module")
def summary_names(tiny_clip, tmp_path_factory):
    """The entries of a summary directory without highlights or clips."""
    directory = tmp_path_factory.mktemp("reference")
    video = shutil.copy(tiny_clip, directory)
    return list_visible_names(salstream.summarize(video, directory / "summary"))


@pytest.fixture(scope="module")
def private_video(tmp_path_factory):
    """16 frames at `FPS`."""
    frames = [frame[::2, ::2][:64, :96] for frame, _ in scenes.generate_crossing_frames(4, fps=FPS)]
    return write_video(tmp_path_factory.mktemp("videos") / "private.mp4", frames, fps=FPS)


@pytest.fixture(autouse=True)
def working_directory(private_video, tiny_clip, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(private_video, "private.mp4")
    shutil.copy(tiny_clip, "public.mp4")


def list_frame_indices(directory):
    return sorted(int(path.stem) for path in Path(directory).glob("*.png"))


def get_mtimes(directory):
    paths = (path for path in Path(directory).rglob("*") if ".salstream" not in path.parts)
    return {path: path.stat().st_mtime_ns for path in paths if path.is_file()}


def read_manifests(directory="."):
    return [path.read_text() for path in Path(directory).glob("**/.salstream/**/*.json")]


def copy_without_mtimes(source, destination):
    shutil.copytree(source, destination, copy_function=shutil.copy)


@pytest.mark.parametrize(
    ("transfer", "destination"),
    [(shutil.move, "send"), (shutil.move, "x/y/send"), (copy_without_mtimes, "x/y/send")],
)
def test_overwrite_deletes_previous_summary_after_directory_transfer(
    transfer, destination, summary_names, caplog
):
    video = write_fixed_camera_video(Path("events.mp4"), 3, create_walker(0, 3))
    salstream.summarize(video, "s", length=2, clips=True, features="s/f.npz", method=RednessMethod)
    assert list(Path("s/events").iterdir())
    Path("s/notes.txt").write_text("user data")
    os.makedirs("x/y")
    transfer("s", destination)
    original_mtimes = get_mtimes("s")
    caplog.clear()
    output = salstream.summarize("public.mp4", destination, overwrite=True, method=RednessMethod)
    assert list_visible_names(output) == sorted([*summary_names, "notes.txt"])
    keyframes = json.loads((output / "summary.json").read_text())["keyframes"]
    assert {output / keyframe["file"] for keyframe in keyframes} == set(output.glob("keyframes/*"))
    assert len(read_manifests(output)) == 1
    assert get_mtimes("s") == original_mtimes
    assert not caplog.messages


def test_overwrite_reports_edited_output_and_keeps_it(caplog):
    salstream.summarize("private.mp4", "s", length=2)
    Path("s/highlights.mp4").write_text("user edit")
    salstream.summarize("public.mp4", "s", overwrite=True)
    assert Path("s/highlights.mp4").read_text() == "user edit"
    assert caplog.messages[-1].startswith("s: not deleted")
    assert caplog.messages[-1].endswith(": highlights.mp4")


def test_side_file_of_another_input_is_deleted_only_with_overwrite():
    salstream.summarize("private.mp4", "s", features="s/f.npz")
    for path in get_mtimes("s").keys() - {Path("s/f.npz")}:
        path.unlink()
    salstream.summarize("public.mp4", "s")
    assert Path("s/f.npz").exists()
    salstream.summarize("public.mp4", "s", overwrite=True)
    assert not Path("s/f.npz").exists()


def test_overwrite_does_not_delete_through_symlinked_subdirectory():
    salstream.summarize("private.mp4", "s")
    os.rename("s/keyframes", "archive")
    os.symlink("../archive", "s/keyframes")
    archived = set(os.listdir("archive"))
    salstream.summarize("public.mp4", "s", overwrite=True)
    assert archived <= set(os.listdir("archive"))


def test_abandoned_staging_directory_is_deleted_after_rename():
    with reserve_temporary_path(Path("m"), Path("m")) as staging_directory:
        pass
    staging_directory.mkdir()
    os.rename("m", "send")
    salstream.maps("public.mp4", "send")
    assert not list(Path("send").glob("*.partial"))


@pytest.mark.parametrize("command", ["maps", "summarize", "annotate"])
def test_batch_skips_outputs_after_move(command):
    getattr(salstream, command)(["public.mp4"], "out")
    os.mkdir("x")
    mtimes = get_mtimes(shutil.move("out", "x/moved"))
    getattr(salstream, command)(["public.mp4"], "x/moved")
    assert get_mtimes("x/moved") == mtimes


def test_manifests_contain_no_input_or_option_paths(image_path, tmp_path):
    os.mkdir("secret")
    video = shutil.copy("public.mp4", tmp_path / "secret/clip.mp4")
    background = shutil.copy(image_path, tmp_path / "secret/secret.png")
    salstream.summarize(video, "out/single", features=tmp_path / "secret/secret.npz")
    salstream.summarize([video], "out/batch", features=tmp_path / "secret/f.npz")
    salstream.maps(video, "out/maps")
    salstream.annotate([video], "out", background=background)
    salstream.reframe([video], "out", track=tmp_path / "secret/t.csv")
    manifests = read_manifests()
    assert len(manifests) == 5
    for forbidden in ("secret", "clip.mp4", "..", tmp_path.name):
        assert forbidden not in "".join(manifests)


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("source", ["private.mp4", ["private.mp4"]], ids=["single", "batch"])
def test_maps_keeps_both_ranges(source, overwrite, caplog):
    output = "m" if source == "private.mp4" else "m/private"
    salstream.maps(source, "m", end=2)
    first_mtimes = get_mtimes("m")
    salstream.maps(source, "m", start=2, overwrite=overwrite)
    assert list_frame_indices(output) == list(range(16))
    assert first_mtimes.items() < get_mtimes("m").items()
    salstream.maps("public.mp4", output, overwrite=True)
    assert list_frame_indices(output) == list(range(4))
    assert len(read_manifests()) == 1
    assert not caplog.messages


def test_batch_skips_each_completed_range():
    mtimes = []
    for _ in range(2):
        salstream.maps(["private.mp4"], "m", end=2)
        salstream.maps(["private.mp4"], "m", start=2)
        mtimes.append(get_mtimes("m"))
    assert mtimes[0] == mtimes[1]


def test_maps_adds_range_after_input_and_output_are_moved():
    salstream.maps("private.mp4", "m", end=2)
    os.mkdir("x")
    salstream.maps(shutil.move("private.mp4", "b.mp4"), shutil.move("m", "x/n"), start=2)
    assert list_frame_indices("x/n") == list(range(16))


def test_concurrent_ranges_are_both_recorded():
    def run_second_range(progress):
        if progress.items == 2:
            salstream.maps("private.mp4", "m", start=2)

    salstream.maps("private.mp4", "m", end=2, progress=run_second_range)
    assert list_frame_indices("m") == list(range(16))
    salstream.maps("public.mp4", "m", overwrite=True)
    assert list_frame_indices("m") == list(range(4))


@pytest.mark.parametrize("name", ["other.mp4", "private.mp4"])
def test_maps_of_two_videos_are_never_mixed(name):
    salstream.maps("private.mp4", "m", start=2)
    shutil.copy("public.mp4", name)
    with pytest.raises(salstream.OutputError, match="already exists"):
        salstream.maps(name, "m")
    salstream.maps(name, "m", overwrite=True)
    assert list_frame_indices("m") == list(range(4))


@pytest.mark.parametrize("seed", range(3))
def test_random_ranges_match_reference_model(seed):
    rng, start_by_index = random.Random(seed), {}
    for _ in range(10):
        start, end = sorted(rng.sample(range(0, 17, 2), 2))
        salstream.maps(
            "private.mp4",
            "m",
            start=start / FPS,
            end=end / FPS,
            overwrite=True,
            method=RednessMethod,
        )
        start_by_index = {
            index: run_start for index, run_start in start_by_index.items() if run_start != start
        }
        start_by_index |= dict.fromkeys(range(start, end), start)
        assert list_frame_indices("m") == sorted(start_by_index)
        assert len(read_manifests()) == len(set(start_by_index.values()))


def test_changed_weights_invalidate_outputs(monkeypatch, request):
    def run_batch():
        packaged.compute_weights_fingerprint.cache_clear()
        salstream.maps(["public.mp4"], "m")
        return get_mtimes("m").items()

    request.addfinalizer(packaged.compute_weights_fingerprint.cache_clear)
    mtimes = run_batch()
    monkeypatch.setattr(
        packaged, "WEIGHTS_DIRECTORY", shutil.copytree(packaged.WEIGHTS_DIRECTORY, Path("weights"))
    )
    assert run_batch() == mtimes
    for path in Path("weights").glob("*.*"):
        path.write_bytes(path.read_bytes()[::-1])
        previous_mtimes, mtimes = mtimes, run_batch()
        assert not mtimes & previous_mtimes


def extract_legacy_outputs(manifest_format):
    """Restore what 55ce7eb (format 1) or efc9f2b (format 2) wrote for the 4 frames of lib/a.mp4.

    Both ran the batches `maps(end=0.5)`, `summarize` and `reframe(track="t.csv")`.
    efc9f2b also ran `summarize(length=1)` into summary/ and `maps(start=0.5)` into tail/.
    """
    archive_path = Path(__file__).parent / f"data/manifest_format_{manifest_format}.zip"
    with zipfile.ZipFile(archive_path) as archive:
        mtimes = json.loads(archive.read("mtimes.json"))
        for name, mtime in mtimes.items():
            os.utime(archive.extract(name), ns=(mtime, mtime))
        archive.extractall(members=[name for name in archive.namelist() if ".salstream" in name])


@pytest.mark.parametrize("manifest_format", [1, 2])
@pytest.mark.parametrize(
    ("command", "output", "options"),
    [
        ("maps", "maps", {"end": 0.5}),
        ("summarize", "summaries", {}),
        ("reframe", "reframed", {"track": "t.csv"}),
    ],
)
def test_batch_redoes_and_migrates_legacy_outputs(manifest_format, command, output, options):
    extract_legacy_outputs(manifest_format)
    legacy_mtimes = get_mtimes(output)
    getattr(salstream, command)("lib", output, **options)
    assert not get_mtimes(output).items() & legacy_mtimes.items()
    assert [json.loads(text)["format"] for text in read_manifests(output)] == [3]


@pytest.mark.parametrize("manifest_format", [1, 2])
def test_legacy_range_is_kept_and_migrated(manifest_format):
    extract_legacy_outputs(manifest_format)
    salstream.maps("lib/a.mp4", "maps/a", start=0.5)
    assert list_frame_indices("maps/a") == list(range(4))
    copy_without_mtimes("maps/a", "send")
    salstream.maps("private.mp4", "send", start=3, overwrite=True)
    assert list_frame_indices("send") == list(range(12, 16))


def test_legacy_range_of_single_run_is_kept():
    extract_legacy_outputs(2)
    salstream.maps("lib/a.mp4", "tail", end=0.5)
    assert list_frame_indices("tail") == list(range(4))


@pytest.mark.parametrize("manifest_format", [1, 2])
def test_overwrite_deletes_legacy_summary(manifest_format, summary_names):
    extract_legacy_outputs(manifest_format)
    legacy_keyframes = set(os.listdir("summaries/a/keyframes"))
    salstream.summarize("private.mp4", "summaries/a", start=2, overwrite=True)
    assert legacy_keyframes
    assert not legacy_keyframes & set(os.listdir("summaries/a/keyframes"))
    assert list_visible_names("summaries/a") == summary_names
    assert len(read_manifests("summaries")) == 1


@pytest.mark.parametrize("transfer", [shutil.move, copy_without_mtimes])
def test_overwrite_deletes_renamed_format_2_summary(transfer, summary_names):
    extract_legacy_outputs(2)
    transfer("summary", "send")
    for output in ("send", "summary"):
        salstream.summarize("private.mp4", output, overwrite=True)
        assert list_visible_names(output) == summary_names
    assert Path("f.npz").exists()
