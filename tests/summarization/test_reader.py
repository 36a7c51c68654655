"""`load_summary` rejects truncated or ambiguous tables, and reads equivalent ones unchanged."""

import json
import shutil

import numpy as np
import pandas
import pytest

import salstream
from tests.support.fixed_camera import RednessMethod, create_walker, write_fixed_camera_video

TABLE_NAMES = ["frames.csv", "subjects.csv"]


@pytest.fixture(scope="module")
def original_directory(tmp_path_factory):
    video = write_fixed_camera_video(
        tmp_path_factory.mktemp("summary") / "in.mp4", 4, create_walker(1, 3.4)
    )
    return salstream.summarize(video, video.with_name("summary"), method=RednessMethod)


@pytest.fixture(params=["current", "0.2.0"])
def directory(request, original_directory, tmp_path):
    directory = shutil.copytree(original_directory, tmp_path / "summary")
    if request.param == "0.2.0":
        metadata = json.loads((directory / "summary.json").read_bytes())
        metadata.pop("subject_rows", None)
        (directory / "summary.json").write_text(json.dumps(metadata))
    return directory


def load_tables(directory):
    summary = salstream.load_summary(directory)
    return summary.frames, summary.subjects


@pytest.mark.parametrize("name", TABLE_NAMES)
def test_truncation_at_any_byte_is_an_error(directory, name):
    content = (directory / name).read_bytes().rstrip()
    assert content.count(b"\n") > 5
    for length in range(len(content)):
        (directory / name).write_bytes(content[:length])
        with pytest.raises(salstream.InputError, match=f"{name}: "):
            salstream.load_summary(directory)


def test_missing_second_subject_of_last_frame_is_an_error(tmp_path):
    video = write_fixed_camera_video(
        tmp_path / "in.mp4", 3, create_walker(0, 9, y=45), create_walker(0, 9, 240, 135)
    )
    directory = salstream.summarize(video, tmp_path / "summary", method=RednessMethod)
    *lines, last_line = (directory / "subjects.csv").read_text().splitlines(keepends=True)
    assert lines[-1].split(",")[0] == last_line.split(",")[0]
    (directory / "subjects.csv").write_text("".join(lines))
    with pytest.raises(salstream.InputError, match=f"subjects.csv: it has {len(lines) - 1} rows"):
        salstream.load_summary(directory)


@pytest.mark.parametrize("name", TABLE_NAMES)
@pytest.mark.parametrize(
    "rewrite",
    [
        lambda path: path.read_text().rstrip(),
        lambda path: "\ufeff\n" + path.read_text() + ",,,\n\n",
        lambda path: path.read_text().replace(",", ", "),
        lambda path: pandas.read_csv(path).astype(float).iloc[:, ::-1].to_csv(),
    ],
    ids=["no-final-newline", "bom-and-blank-rows", "spaces", "pandas"],
)
def test_equivalent_table_gives_the_same_values(directory, original_directory, name, rewrite):
    (directory / name).write_text(rewrite(directory / name), "utf-8")
    np.testing.assert_equal(load_tables(directory), load_tables(original_directory))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("5,1,1,2,3,4,5,0,75", "expected 8 cells, got 9"),
        ("5,,1,2,3,4,5,0.75", "time must be a number: ''"),
        ('5,1,1,2,3,4,5,"0,75"', "score must be a number: '0,75'"),
        ("5,1,1,1.234,3,4,5,0.75", "x must be an integer: '1.234'"),
    ],
)
def test_invalid_row_is_reported_with_its_line_number(directory, row, message):
    header, _, *rows = (directory / "subjects.csv").read_text().splitlines()
    (directory / "subjects.csv").write_text("\n".join([header, row, *rows]))
    with pytest.raises(salstream.InputError, match=f"subjects.csv: .*line 2: {message}"):
        salstream.load_summary(directory)
