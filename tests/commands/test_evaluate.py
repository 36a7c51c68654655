import json
import shutil
import subprocess
import sys

import cv2
import numpy as np
import pytest
from PIL import Image

import salstream
from salstream.evaluation.datasets import read_mask
from tests.support import scenes
from tests.support.media import write_video
from tests.support.processes import SHARED_DIRECTORY, assert_one_line_error, needs_shared, run_cli

FRAMES_AND_MASKS = list(scenes.generate_crossing_frames(0.2))


def write_images(directory, arrays, suffix=".png"):
    directory.mkdir(parents=True)
    for index, array in enumerate(arrays):
        cv2.imwrite(
            directory / f"{index:05d}{suffix}",
            array * np.uint8(255) if array.dtype == bool else array,
        )
    return directory


@pytest.fixture
def image_dataset(tmp_path):
    write_images(tmp_path / "set/images", [image for image, _ in FRAMES_AND_MASKS], ".jpg")
    return write_images(tmp_path / "set/masks", [mask for _, mask in FRAMES_AND_MASKS]).parent


def test_cli_writes_a_table_json_and_a_plot(image_dataset, tmp_path):
    table = run_cli(
        "evaluate", image_dataset, "--method", "fused,octonion", "--plot", tmp_path / "curves.png"
    ).stdout
    assert [line.split()[0] for line in table.splitlines()] == ["method", "fused", "octonion"]
    assert cv2.imread(tmp_path / "curves.png").std() > 10
    scores = json.loads(run_cli("evaluate", image_dataset, "--json").stdout)
    assert f"{scores['max_f']:.3f}" == table.splitlines()[1].split()[1]
    assert scores["max_f"] > 0.9
    assert scores["flicker"] is None


def test_video_and_davis_layouts_give_the_same_scores(tmp_path):
    frames, masks = zip(*FRAMES_AND_MASKS, strict=True)
    write_video(
        write_images(tmp_path / "video/cup/masks", masks).with_name("video.mp4"), frames, 24
    )
    write_images(tmp_path / "davis/JPEGImages/480p/cup", frames, ".jpg")
    write_images(tmp_path / "davis/Annotations/480p/cup", masks)
    video_scores, davis_scores = (
        salstream.evaluate(tmp_path / name)["fused"] for name in ("video", "davis")
    )
    assert video_scores.clips == pytest.approx(davis_scores.clips, abs=0.02)
    perfect = salstream.evaluate(tmp_path / "video", maps=tmp_path / "davis/Annotations/480p")[
        "maps"
    ]
    assert (perfect.max_f, perfect.iou, perfect.mae, perfect.flicker) == pytest.approx((1, 1, 0, 0))


def create_palette_image(labels, palette):
    image = Image.fromarray(labels.astype(np.uint8))
    image.putpalette(palette)
    return image


@pytest.mark.parametrize(
    ("name", "create_image"),
    [
        ("ones.png", lambda mask: Image.fromarray(mask.astype(np.uint8))),
        ("bits.png", Image.fromarray),
        ("plain.bmp", lambda mask: Image.fromarray(mask).convert("RGB")),
        ("lossy.jpg", lambda mask: Image.fromarray(mask).convert("L")),
        ("deep.png", lambda mask: Image.fromarray(mask * np.uint16(65535))),
        ("davis.png", lambda mask: create_palette_image(mask, [0, 0, 0, 128, 0, 0])),
        ("white-first.png", lambda mask: create_palette_image(~mask, [255, 255, 255, 0, 0, 0])),
        (
            "alpha.png",
            lambda mask: Image.fromarray(
                np.dstack([np.ones_like(mask)] * 3 + [mask]) * np.uint8(255)
            ),
        ),
    ],
)
def test_every_mask_encoding_gives_the_same_array(tmp_path, name, create_image):
    create_image(FRAMES_AND_MASKS[0][1]).save(tmp_path / name)
    np.testing.assert_array_equal(read_mask(tmp_path / name), FRAMES_AND_MASKS[0][1])


def test_error_names_a_missing_or_wrongly_sized_mask_or_map(image_dataset, tmp_path):
    maps = shutil.copytree(image_dataset / "masks", tmp_path / "maps")
    (maps / "00004.png").unlink()
    assert_one_line_error(
        run_cli("evaluate", image_dataset, "--maps", maps), 1, "00004.png", "map is missing"
    )
    cv2.imwrite(image_dataset / "masks/00001.png", np.ones((9, 9), np.uint8))
    assert_one_line_error(run_cli("evaluate", image_dataset), 1, "00001.png", "9x9", "320x180")
    (image_dataset / "masks/00002.png").unlink()
    assert_one_line_error(run_cli("evaluate", image_dataset), 1, "00002.png", "mask is missing")
    assert_one_line_error(run_cli("evaluate", maps), 1, "not a labeled dataset")


@needs_shared
@pytest.mark.parametrize("kind", ["images", "video"])
def test_metrics_match_the_reference_scorer(tmp_path, kind):
    if kind == "images":
        dataset = SHARED_DIRECTORY / "data/sod"
        salstream.maps(dataset / "images", tmp_path / "maps", method="octonion")
    else:
        (dataset := tmp_path / "set").mkdir()
        for name in ("bmx-bumps", "dog-agility"):  # the first has frames with no subject
            (dataset / name).symlink_to(SHARED_DIRECTORY / "data/davis" / name)
            salstream.maps(
                dataset / name / "video.mp4", tmp_path / "maps" / name, method="octonion"
            )
    reference = json.loads(
        subprocess.check_output(
            [sys.executable, SHARED_DIRECTORY / "tools/score.py", kind, tmp_path / "maps", dataset]
        )
    )
    reference.pop("clips", None)
    for scores in salstream.evaluate(dataset, method="octonion", maps=tmp_path / "maps").values():
        assert {name: getattr(scores, name) for name in reference} == pytest.approx(
            reference, abs=0.001
        )


@needs_shared
@pytest.mark.parametrize(("method", "min_max_f"), [("octonion", 0.70), ("objectness", 0.871)])
def test_published_methods_reach_their_minimum_max_f(method, min_max_f):
    assert (
        salstream.evaluate(SHARED_DIRECTORY / "data/msra", method=method)[method].max_f >= min_max_f
    )


@pytest.fixture
def face_dataset(tmp_path):
    """One clip with a face box. The maps cover the head in all frames, and the chest in frame 0."""
    (tmp_path / "set/talk").mkdir(parents=True)
    write_video(tmp_path / "set/talk/video.mp4", [image for image, _ in FRAMES_AND_MASKS[:4]])
    rows = "".join(f"{frame},100,60,30,30\r\n" for frame in range(4))
    (tmp_path / "set/talk/faces.csv").write_text(f"frame,x,y,width,height\r\n{rows}", "utf-8-sig")
    maps = np.zeros((4, 180, 320), bool)
    maps[:, 55:95, 95:135] = maps[0, 95:, 95:135] = maps[:, :33, :32] = True
    write_images(tmp_path / "maps/talk", maps)
    return tmp_path / "set"


def test_face_dataset_is_scored_with_person_metrics(face_dataset):
    scores = salstream.evaluate(face_dataset, maps=face_dataset.with_name("maps"))["maps"]
    assert (scores.faces, scores.chests, scores.stray) == pytest.approx((1, 0.25, 0.1))
    assert scores.to_dict()["max_f"] is None
    header = run_cli("evaluate", face_dataset, "--method", "octonion").stdout.splitlines()[0]
    assert header.split()[:4] == ["method", "faces", "chests", "stray"]


def test_error_names_an_invalid_faces_csv(face_dataset):
    (face_dataset / "talk/faces.csv").write_text("frame;x;y\n0;1;2\n")
    with pytest.raises(salstream.InputError, match=r"faces\.csv: expected numbers"):
        salstream.evaluate(face_dataset)


@needs_shared
def test_edge_f_matches_the_reference_scorer(image_dataset, tmp_path):
    shifted = [np.roll(mask, shift, axis=1) for shift, (_, mask) in enumerate(FRAMES_AND_MASKS)]
    scorer = [sys.executable, SHARED_DIRECTORY / "tools/score_uses.py", "edges"]
    reference = subprocess.check_output(
        [*scorer, write_images(tmp_path / "maps", shifted), image_dataset]
    )
    edge_f = salstream.evaluate(image_dataset, maps=tmp_path / "maps")["maps"].edge_f
    assert 0.3 < edge_f == pytest.approx(json.loads(reference)["edge_f"], abs=0.001)
