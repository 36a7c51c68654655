"""Tests of in-memory summaries: `analyse` and `load_summary`."""

import json
import pickle
import shutil

import cv2
import numpy as np
import pandas
import pytest

import salstream
from tests.support.fixed_camera import RednessMethod, create_walker, write_fixed_camera_video


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_fixed_camera_video(
        tmp_path_factory.mktemp("fixed_camera") / "in.mp4", 4, create_walker(1, 3.4)
    )


@pytest.fixture(scope="module")
def summary_directory(source, tmp_path_factory):
    return salstream.summarize(
        source, tmp_path_factory.mktemp("out"), method=RednessMethod, length=2
    )


def test_analyse_matches_summarize_and_leaves_no_files(source, summary_directory):
    updates = []
    summary = salstream.analyse(source, method=RednessMethod, progress=updates.append)
    loaded = pickle.loads(pickle.dumps(salstream.load_summary(summary_directory / "summary.json")))
    assert (len(updates), list(source.parent.iterdir())) == (20, [source])
    for name in ("frames", "subjects"):
        expected = pandas.read_csv(summary_directory / f"{name}.csv")
        pandas.testing.assert_frame_equal(pandas.DataFrame(getattr(summary, name)), expected)
    for name in ("shots", "keyframes", "events"):
        assert getattr(summary, name) == getattr(loaded, name) != []
    assert [shot[:4] for shot in summary.shots] == salstream.shots(source)
    assert summary.keyframes[0].image.shape == (180, 320, 3)
    assert (len(summary.highlights), len(loaded.highlights)) == (0, 1)


def test_summary_has_short_repr_and_png_repr(summary_directory):
    summary = salstream.load_summary(summary_directory)
    assert repr(summary).startswith("Summary('in.mp4', 0 to 4 s, frames=20, shots=1, events=1,")
    contact_sheet = cv2.imdecode(np.frombuffer(summary._repr_png_(), np.uint8), cv2.IMREAD_COLOR)
    assert (np.abs(contact_sheet - np.array([40, 40, 220])).max(axis=2) < 25).sum() > 1000


def test_first_release_summary_loads_completely(tmp_path):
    (tmp_path / "keyframes").mkdir()
    cv2.imwrite(tmp_path / "keyframes/00001.jpg", np.zeros((4, 6, 3), np.uint8))
    (tmp_path / "frames.csv").write_bytes(
        b"frame,time,shot,score,x,y,width,height,centroid_x,centroid_y,area,motion\r\n"
        b"0,0.000000,0,0.0000,,,,,,,0.00000,0.00000\r\n"
        b"1,0.500000,0,0.7000,1,2,3,2,2.5,3.0,0.25000,0.02000\r\n"
    )
    stored = {
        "format_version": 1, "source": "a.mp4", "width": 6, "height": 4, "frames": 2,
        "start": 0.0, "end": 1.0, "highlights": [{"start": 0.5, "end": 1.0}],
        "shots": [{"start_frame": 0, "end_frame": 2, "start": 0.0, "end": 1.0, "score": 0.35}],
        "keyframes": [
            {"frame": 1, "time": 0.5, "file": "keyframes/00001.jpg", "shot": 0, "score": 0.7}
        ],
    }  # fmt: skip
    (tmp_path / "summary.json").write_text(json.dumps(stored))
    summary = salstream.load_summary(tmp_path)
    np.testing.assert_equal(summary.frames["width"], [np.nan, 3])
    assert (summary.shots, summary.highlights) == ([(0, 2, 0, 1, 0.35)], [(0.5, 1)])
    assert summary.keyframes[0].image.shape == (4, 6, 3)
    assert (summary.events, pandas.DataFrame(summary.subjects).shape) == ([], (0, 8))


@pytest.mark.parametrize(
    ("name", "corrupt_text", "message"),
    [
        ("summary.json", None, "no such file"),
        ("summary.json", lambda text: text[:50], "invalid summary file"),
        ("summary.json", lambda text: "[]", "invalid summary file"),
        ("summary.json", lambda text: text.replace('version": 1', 'version": 2'), "newer"),
        ("frames.csv", lambda text: text.rsplit("\n", 3)[0], "18 rows"),
        ("frames.csv", lambda text: text.replace("score", "x"), "lacks 'score'"),
        ("subjects.csv", None, "no such file"),
        ("subjects.csv", lambda text: text + "1,2", "invalid summary file"),
    ],
)
def test_corrupt_summary_error_names_file(summary_directory, tmp_path, name, corrupt_text, message):
    path = shutil.copytree(summary_directory, tmp_path / "copy") / name
    path.write_text(corrupt_text(path.read_text())) if corrupt_text else path.unlink()
    with pytest.raises(salstream.InputError, match=f"{name}: .*{message}"):
        salstream.load_summary(path.parent)
