"""Each media file in an input directory is processed, or reported with the reason."""

import os
import shutil
from pathlib import Path

import pytest

import salstream

pytestmark = pytest.mark.usefixtures("inline_batches")


@pytest.fixture
def input_directory(tiny_clip, image_path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.makedirs("L/trip")
    for name in ("L/a.mp4", "L/trip/b.mp4", "L/p.png", "L/trip/q.png"):
        shutil.copy(tiny_clip if name.endswith("mp4") else image_path, name)
    return Path("L")


def to_sorted_strings(paths):
    return sorted(path.as_posix() for path in paths)


def test_summary_in_input_directory_excludes_only_its_outputs(input_directory, caplog):
    salstream.summarize("L/trip/b.mp4", "L/trip", length=1)
    assert to_sorted_strings(salstream.annotate(input_directory, "out")) == [
        "out/a.saliency.mp4",
        "out/p.saliency.png",
        "out/trip/b.saliency.mp4",
        "out/trip/q.saliency.png",
    ]
    assert not caplog.messages


def test_maps_processes_images_and_videos_but_not_its_outputs(input_directory, caplog):
    for _ in range(2):
        salstream.maps(input_directory, "L/out", end=0.1)
        assert to_sorted_strings(Path("L/out").rglob("*.png")) == [
            "L/out/a/00000.png",
            "L/out/p.png",
            "L/out/trip/b/00000.png",
            "L/out/trip/q.png",
        ]
    assert not caplog.messages


def test_skipped_files_are_logged(input_directory, tiny_clip, caplog):
    shutil.copy(tiny_clip, "L/c.reframed.mp4")
    Path("L/drawing.svg").touch()
    Path("L/notes.txt").touch()
    os.symlink("trip", "L/link")
    assert to_sorted_strings(salstream.reframe(input_directory, "L/trip")) == [
        "L/trip/a.reframed.mp4"
    ]
    assert [message.split(": skipped: ")[0] for message in caplog.messages] == [
        "L/c.reframed.mp4",
        "L/drawing.svg",
        "L/link",
        "L/p.png",
        "L/trip/b.mp4",
        "L/trip/q.png",
    ]


def test_unreadable_and_empty_directories_do_not_stop_batch(input_directory, monkeypatch):
    # Patched, because the tests may run as root, which ignores file permissions.
    def scan_directory(path, real_scandir=os.scandir):
        if str(path).endswith("trip"):
            raise PermissionError(13, "Permission denied", path)
        return real_scandir(path)

    monkeypatch.setattr(os, "scandir", scan_directory)
    os.mkdir("empty")
    with pytest.raises(salstream.BatchError, match="trip: permission denied") as raised:
        salstream.reframe([input_directory, "empty"], "out")
    assert to_sorted_strings(raised.value.failures) == ["L/trip", "empty"]
    assert to_sorted_strings(raised.value.outputs) == ["out/a.reframed.mp4"]
