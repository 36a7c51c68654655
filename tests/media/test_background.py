"""Color, image and looping video backgrounds."""

import cv2
import numpy as np
import pytest

from salstream.errors import InputError
from salstream.frame import BgrImage
from salstream.media.decoding.background import open_background, validate_background
from salstream.media.yuv import YuvImage
from tests.support.media import write_video

CAMERA_IMAGE = BgrImage(np.zeros((45, 81, 3), np.uint8))
parametrize_image_format = pytest.mark.parametrize(
    "template", [CAMERA_IMAGE, YuvImage.from_image(CAMERA_IMAGE)], ids=["bgr", "yuv"]
)


@pytest.mark.parametrize(
    "value", ["red", "#f00", "rgb(255,0,0)", (255, 0, 0), [np.uint8(255), 0, 0]]
)
def test_color_is_parsed_as_rgb_and_returned_as_bgr(value):
    assert validate_background(validate_background(value)) == "#ff0000"
    with open_background(value) as color:
        assert color == (0, 0, 255)


@pytest.mark.parametrize(
    "value",
    [
        "rgb(300,0,0)",
        "hsl(0,300%,50%)",
        (256, 0, 0),
        (0.5, 0, 0),
        (1, 2),
        7,
        "no.png",
        "",
        "a" * 5000,
    ],
)
def test_invalid_background_error_describes_expected_value(value):
    with pytest.raises(ValueError, match=r"^a color"):
        validate_background(value)


@parametrize_image_format
def test_image_background_covers_frame_and_preserves_aspect_ratio(tmp_path, template):
    tall_image = cv2.circle(
        np.full((800, 324, 3), (200, 90, 30), np.uint8), (162, 400), 60, (0, 0, 0), -1
    )
    cv2.imwrite(tmp_path / "tall.png", tall_image)
    with open_background(tmp_path / "tall.png") as get_background:
        # Modifying a returned image must not affect later ones.
        get_background(template, 0).planes[0][:] = 0
        actual = get_background(template, 1e6).to_bgr()
    assert cv2.boundingRect((actual[..., 0] < 100).view(np.uint8))[2:] == pytest.approx(
        (30, 30), abs=2
    )
    assert np.abs(actual[2, 2].astype(int) - (200, 90, 30)).max() <= 3


@parametrize_image_format
def test_video_background_loops_by_frame_time(tmp_path, template):
    gray_images = [np.full((64, 64, 3), 20 * index, np.uint8) for index in range(10)]
    with open_background(write_video(tmp_path / "loop.mp4", gray_images)) as get_background:
        frame_indices = [0, 1, 1, 5, 9, 10, 23]
        actual = [
            get_background(template, 7 + frame_index / 30).to_bgr().mean() / 20
            for frame_index in frame_indices
        ]
    assert actual == pytest.approx([frame_index % 10 for frame_index in frame_indices], abs=0.3)


def test_live_video_background_limits_advance_per_frame(tmp_path):
    gray_images = [np.full((64, 64, 3), 20 * index, np.uint8) for index in range(10)]
    with open_background(
        write_video(tmp_path / "loop.mp4", gray_images), live=True
    ) as get_background:
        actual = [
            get_background(CAMERA_IMAGE, time).to_bgr().mean() / 20 for time in (0, 1, 0.5, 60)
        ]
    assert actual == pytest.approx([0, 3, 3, 6], abs=0.3)


@pytest.mark.parametrize("name", ["a.png", "a.mp4"])
def test_corrupt_background_file_raises_on_open(tmp_path, name):
    (tmp_path / name).write_text("nothing")
    with pytest.raises(InputError, match=name), open_background(tmp_path / name):
        pass
