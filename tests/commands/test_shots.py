import json
import subprocess
import sys

import pytest

import salstream
from salstream.commands.shots import Shot, format_shots, shots
from tests.support import scenes
from tests.support.media import write_video


@pytest.fixture(scope="module")
def three_shot_video(tmp_path_factory):
    """A video that ends before the detector can confirm its last cut."""
    shot_specs = (0.4, "grass"), (0.3, "brick"), (0.1, "gravel")
    frames = [
        frame for spec in shot_specs for frame in scenes.generate_empty_frames(*spec, pan_speed=20)
    ]
    return write_video(tmp_path_factory.mktemp("shots") / "edited.mp4", frames)


@pytest.mark.parametrize(
    ("time_range", "expected_starts"), [({}, [0, 12, 21]), ({"start": 0.2, "end": 0.6}, [6, 12])]
)
def test_shots_match_summary_shots(three_shot_video, tmp_path, time_range, expected_starts):
    directory = salstream.summarize(
        three_shot_video, tmp_path / "summary", method="octonion", **time_range
    )
    summarized = json.loads((directory / "summary.json").read_text())["shots"]
    shot_list = shots(three_shot_video, **time_range)
    assert [shot.start_frame for shot in shot_list] == expected_starts
    assert shot_list == [tuple(shot[name] for name in Shot._fields) for shot in summarized]


def test_shots_does_not_import_onnxruntime(three_shot_video):
    code = (
        "import sys; from salstream.commands.shots import shots; "
        "print(len(shots(sys.argv[1])), 'onnxruntime' in sys.modules)"
    )
    completed = subprocess.run(
        [sys.executable, "-c", code, three_shot_video], capture_output=True, text=True
    )
    assert completed.stdout == "3 False\n"


def test_missing_file_error_names_file(tmp_path):
    with pytest.raises(salstream.InputError, match=r"missing\.mp4"):
        shots(tmp_path / "missing.mp4")


def test_shots_format_as_table_and_json():
    shot_list = [Shot(0, 50, 0.0, 1.668333), Shot(50, 110000, 1.668333, 3670.5)]
    assert format_shots(shot_list).splitlines() == [
        "shot  start_frame  end_frame         start           end   seconds",
        "   0            0         50  00:00:00.000  00:00:01.668     1.668",
        "   1           50     110000  00:00:01.668  01:01:10.500  3668.832",
    ]
    assert [Shot(**shot) for shot in json.loads(format_shots(shot_list, as_json=True))] == shot_list
