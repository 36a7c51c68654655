"""Tests of reading crop tracks that were edited manually or saved by a spreadsheet."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from salstream.errors import InputError
from salstream.reframing.crop_track import CropTrack, allocate_boxes
from salstream.reframing.track_csv import read_crop_track

HEADER = "frame,time,x,y,width,height\n"
VALID_CSV = HEADER + "0,0.000000,10,0,404,720\n1,0.040000,12,0,404,720\n"


@pytest.fixture
def read_track(tmp_path):
    def read_text(text, *aspect_ratio, encoding="utf-8"):
        (tmp_path / "crops.csv").write_bytes(text.encode(encoding))
        return read_crop_track(tmp_path / "crops.csv", (1280, 720), *aspect_ratio)

    return read_text


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (VALID_CSV.replace("\n", "\r\n"), "utf-8-sig"),
        (VALID_CSV.replace("\n", "\r"), "utf-8"),
        (VALID_CSV.replace(",", "\t"), "utf-16"),
        ("sep=;\n" + VALID_CSV.replace(",", ";").replace(".", ",").replace("12", "12,0"), "utf-8"),
        ("Café,,\n\n" + VALID_CSV.upper().replace("\n", ",,\n") + ",,,,,\n2,0.08,,,,\n", "cp1252"),
        ('note,height,width,y,x,frame\n"a, b",720,404,0,"11.6",1\n,720,404,0, 10,0', "utf-8"),
    ],
)
def test_spreadsheet_dialects_and_encodings_are_accepted(read_track, text, encoding):
    track = read_track(text, encoding=encoding)
    assert [track.get_boxes(index) for index in (0, 1, 2)] == [
        [(x, 0, 404, 720)] for x in (10, 12, 12)
    ]
    assert track.size == (404, 720)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("2,0.08,left,0,404,720", "x must be a number, not 'left'"),
        ("2,0.08,nan,0,404,720", "x must be a number"),
        ("2,0.08,,0,404,720", "x must be a number"),
        ("2,0.08,900,0,404,720", "extends outside the 1280x720 frame"),
        ("2,0.08,-1,0,404,720", "extends outside"),
        ("2,0.08,9,0,0,720", "is empty"),
        ("2.5,0.08,9,0,404,720", "must be an integer"),
        ("-2,0.08,9,0,404,720", "frame -2 is out of range"),
        ("1.002,0.08,9,0,404,720", "separator is ambiguous"),
        ("2,0,08,9,0,404,720", "has 7 cells"),
        ("2,0.08", "has 2 cells"),
        ("1,0.04,50,0,404,720", "frame 1 has a second row"),
        ('2,0.08,"9', "unexpected end"),
    ],
)
def test_invalid_row_error_includes_line_number(read_track, row, cause):
    with pytest.raises(InputError, match=f"crops.csv: line 4: .*{cause}"):
        read_track(VALID_CSV + row)


@pytest.mark.parametrize("text", ["", HEADER, "a,b\n1,2\n", "\0\1\2" * 9999])
def test_file_without_track_rows_is_rejected(read_track, text):
    with pytest.raises(InputError, match="no rows under a header"):
        read_track(text)


@pytest.mark.parametrize(
    ("rows", "aspect_ratio", "size"),
    [
        ("0,0,9,0,720,720\n1,0,0,0,1280,720\n2,0,0,0,1280,720", None, (720, 720)),
        ("0,0,0,0,1280,720", None, (404, 720)),
        ("0,0,0,0,1280,720", (1, 1), (720, 720)),
        ("0,0,0,0,450,400\n0,0,600,0,450,400", None, (404, 720)),
        ("0,0,0,90,1280,540\n1,0,0,90,1280,540\n2,0,9,90,304,540", None, (304, 540)),
    ],
)
def test_output_size_is_inferred_from_rows(read_track, rows, aspect_ratio, size):
    assert read_track(HEADER + rows, aspect_ratio).size == size


def test_missing_rows_are_interpolated_except_across_layout_change(read_track):
    track = read_track(HEADER + "10,0,100,0,404,720\n50,0,500,0,404,720\n60,0,0,0,1280,720")
    offsets = np.array([track.get_boxes(index)[0][0] for index in range(61)])
    assert offsets[[0, 10, 30, 50, 59, 60]].tolist() == [100, 100, 300, 500, 500, 0]
    assert np.abs(np.diff(offsets[:60], 2)).max() <= 3


def test_sparse_pan_keeps_constant_velocity_at_rows(read_track):
    track = read_track(
        HEADER + "".join(f"{index},0,{4 * index},0,404,720\n" for index in range(0, 60, 10))
    )
    assert [track.get_boxes(index)[0][0] for index in range(10, 41)] == list(range(40, 161, 4))


@given(st.dictionaries(st.integers(0, 60), st.integers(0, 876), min_size=2, max_size=6))
def test_interpolation_is_monotonic(offsets_by_frame):
    frames, boxes = np.array(sorted(offsets_by_frame)), allocate_boxes(len(offsets_by_frame))
    boxes[:, 0] = [(offsets_by_frame[frame], 0, 404, 720) for frame in frames]
    track = CropTrack(frames, boxes, (404, 720))
    for start, end in pairwise(frames):
        offsets = [track.get_boxes(index)[0][0] for index in range(start, end + 1)]
        assert (offsets[0], offsets[-1]) == (offsets_by_frame[start], offsets_by_frame[end])
        assert offsets in (sorted(offsets), sorted(offsets, reverse=True))
