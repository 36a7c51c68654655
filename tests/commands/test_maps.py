"""Tests of `maps` on videos and image directories."""

import shutil

import cv2
import numpy as np
import pytest
from PIL import Image

import salstream
from tests.support import scenes
from tests.support.directories import list_visible_names
from tests.support.processes import assert_one_line_error, run_cli


def test_video_maps_are_named_by_frame_index_and_match_stream(clip, tmp_path):
    salstream.maps(clip, tmp_path, start=0.5, end=0.7)
    assert list_visible_names(tmp_path) == [f"{index:05d}.png" for index in range(15, 21)]
    for result in salstream.stream(clip, start=0.5, end=0.7):
        uint8_map = cv2.imread(tmp_path / f"{result.index:05d}.png", cv2.IMREAD_UNCHANGED)
        np.testing.assert_allclose(uint8_map, 255 * result.map, atol=1.5)


def test_overwrite_removes_stale_maps_and_keeps_other_files(clip, tmp_path):
    salstream.maps(clip, tmp_path, end=0.2)
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(salstream.OutputError, match="already exists"):
        salstream.maps(clip, tmp_path, end=0.05)
    salstream.maps(clip, tmp_path, end=0.05, overwrite=True)
    assert list_visible_names(tmp_path) == [
        "00000.png",
        "00001.png",
        "notes.txt",
    ]


def test_image_directory_with_duplicate_stems_and_unrelated_files(image_path, tmp_path):
    (directory := tmp_path / "in").mkdir()
    image = Image.open(image_path)
    for name in ("a.PNG", "twin.jpg", "twin.png"):
        image.save(directory / name)
    for name in ("Thumbs.db", "._a.png", "notes.txt"):
        (directory / name).write_text("stray")
    output = salstream.maps(directory, tmp_path / "out")
    assert list_visible_names(output) == [
        "a.png",
        "twin.jpg.png",
        "twin.png.png",
    ]
    np.testing.assert_allclose(
        cv2.imread(output / "twin.png.png", 0),
        255 * salstream.saliency(cv2.imread(image_path)),
        atol=1.5,
    )
    with pytest.raises(salstream.OutputError, match="is the input"):
        salstream.maps(image_path.parent, image_path.parent, overwrite=True)


def test_unreadable_image_does_not_stop_other_images(image_path, tmp_path):
    shutil.copy(image_path, tmp_path)
    (tmp_path / "bad.jpg").write_bytes(b"not an image")
    assert_one_line_error(
        run_cli("maps", tmp_path, "-o", tmp_path / "out", "--quiet"), 1, "bad.jpg", "not an image"
    )
    assert list_visible_names(tmp_path / "out") == ["cup.png"]


def test_image_sequence_uses_natural_sort_order(tmp_path):
    frames = [image for image, _ in scenes.generate_crossing_frames(1.2, fps=10)]
    for number, image in enumerate(frames, 1):
        cv2.imwrite(tmp_path / f"frame{number}.png", image)
    output = salstream.maps(tmp_path, tmp_path / "out", fps=10)
    expected = scenes.run_estimator(salstream.Estimator(), frames, fps=10)[-1]
    np.testing.assert_array_equal(cv2.imread(output / "00011.png", 0), expected.get_uint8_map())
