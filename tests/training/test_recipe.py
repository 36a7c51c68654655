"""The whole recipe, at a tiny size."""

import re
import shutil
import sys

import cv2
import numpy as np
import pytest

import salstream
from salstream.evaluation.datasets import find_sequences
from salstream.models.onnx_session import OnnxModel
from tests.support import scenes
from tests.support.media import write_video
from training import __main__ as command
from training.data import split_clips, split_stills
from training.kept_back import kept_back

GRAPHS = ["fused-appearance.onnx", "fusion.onnx", "semantic-appearance.onnx"]
with_encoder = pytest.mark.parametrize("method", ["semantic"], indirect=True)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    for name, subject in (("things", scenes.load_cup), ("people", scenes.load_person)):
        for number, (picture, mask) in enumerate(
            scenes.generate_crossing_frames(2, 3, subject=subject)
        ):
            for part, plane in (("images", picture), ("masks", mask * np.uint8(255))):
                (folder / name / part).mkdir(parents=True, exist_ok=True)
                cv2.imwrite(folder / name / part / f"{number}.png", plane)
    (folder / "people/faces.csv").write_text("stem,x,y,width,height\n1,100,55,20,20\n")
    for name in "ab":
        pictures, masks = zip(*scenes.generate_crossing_frames(0.2), strict=True)
        (folder / "clips" / name / "masks").mkdir(parents=True)
        write_video(folder / "clips" / name / "video.mp4", pictures)
        for number, mask in enumerate(masks):
            cv2.imwrite(folder / f"clips/{name}/masks/{number:05d}.png", mask * np.uint8(255))
    return folder


@pytest.fixture
def train(data, tmp_path, monkeypatch, capsys):
    def run(*options, sets=None, weights="networks"):
        """The names of the stages that were made anew."""
        sets = sets or [data / "things", data / "people", data / "clips"]
        places = ["--output", tmp_path / "weights", "--work", tmp_path / "work"]
        arguments = ["training", weights, *sets, *places, "--effort", "0.0001", *options]
        monkeypatch.setattr(sys, "argv", list(map(str, arguments)))
        command.main()
        run.printed = capsys.readouterr().out
        return re.findall(r"making ([a-z-]+)-", run.printed)

    return run


@with_encoder
def test_the_recipe_resumes_only_from_stages_that_are_its_own(method, train, data, tmp_path):
    pytest.importorskip("torch")

    def weights():
        return [(tmp_path / "weights" / name).read_bytes() for name in GRAPHS]

    stages, first = train(), weights()
    assert sorted(path.name for path in (tmp_path / "weights").iterdir()) == GRAPHS
    assert "clips, kept back, fused: max_f" in train.printed
    assert train() == []
    assert weights() == first

    assert train("--seed", 1) == stages
    assert all(ours != theirs for ours, theirs in zip(weights(), first, strict=True))

    shutil.rmtree(tmp_path / "work")
    assert train() == stages
    assert weights() == first

    clips = shutil.copytree(data / "clips", tmp_path / "clips")
    cv2.imwrite(clips / "a/masks/00002.png", np.zeros(scenes.FRAME_SIZE[::-1], np.uint8))
    redone = train(sets=[data / "things", data / "people", clips])
    last_lessons = ["fused-appearance", "fused-appearance", "semantic-appearance"]
    recordings = ["fused-recordings", "semantic-recordings"]
    assert sorted(redone) == sorted([*last_lessons, *recordings, "fusion"])

    assert "fused-appearance" in train("--effort", "0.0002")


def test_bing_is_fitted_and_reports_its_recall(train, data, tmp_path):
    train(weights="bing", sets=[data / "things", data / "people"])
    assert "people: recall at 1,000 windows" in train.printed
    assert (tmp_path / "weights/bing.json").stat().st_size > 1000


def test_a_stages_key_follows_its_code_and_not_its_comments(tmp_path, monkeypatch):
    from training.stages import digest

    monkeypatch.syspath_prepend(tmp_path)
    sources = ["RATE = 1\n", '"""Why."""\nimport os\nRATE = (1)  # so\n', "RATE = 2\n"]
    for number, source in enumerate(sources):
        (tmp_path / f"stage_code_{number}.py").write_text(source)
    plain, commented, changed = (digest([__import__(f"stage_code_{n}")]) for n in range(3))
    assert plain == commented != changed


def test_what_is_kept_back_is_never_fitted_on(data, tmp_path):
    [stills], clips = find_sequences(data / "things"), find_sequences(data / "clips")
    kept = {path.name for path in kept_back(data / "things", tmp_path / "kept").glob("images/*")}
    fitted = {path.name for path in split_stills(stills).fitted}
    assert (kept, fitted) == ({"0.png", "3.png"}, {"1.png", "2.png", "4.png", "5.png"})
    assert [clip.name for clip in split_clips(clips).fitted] == ["a"]
    assert [path.name for path in kept_back(data / "clips", tmp_path / "kept").iterdir()] == ["b"]


def test_weights_for_other_cues_are_refused(tmp_path):
    from salstream.models.packaged import WEIGHTS_DIRECTORY

    graph = (WEIGHTS_DIRECTORY / "fusion.onnx").read_bytes()
    swapped = graph.replace(b"residual_x residual_y", b"residual_y residual_x")
    (tmp_path / "fusion.onnx").write_bytes(swapped)
    with pytest.raises(salstream.SetupError, match=r"fusion\.onnx.*other cues"):
        OnnxModel(tmp_path / "fusion.onnx")
