"""Tests of the rendered output of each style."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import salstream
from salstream.frame import BgrImage, Frame
from salstream.geometry import Box
from salstream.media.yuv import YuvImage
from salstream.rendering import STYLE_OPACITIES, create_renderer, draw
from salstream.rendering.compositing import ACCENT_COLOR
from salstream.results import Result
from salstream.tracking.lazy_queue import TrackedSubject
from tests.support import scenes


@pytest.mark.parametrize("style", ["box", "outline"])
def test_lines_are_stable_for_static_subject_with_noisy_map(style):
    rng = np.random.default_rng(0)
    frames = [
        scenes.composite_subject(background, scenes.load_cup(), (160, 90), 0.22)[0]
        for background in scenes.generate_empty_frames(2, pan_speed=60)
    ]
    renderer, line_bounds = create_renderer(style), []
    for result in scenes.run_estimator(
        salstream.Estimator(), [scenes.add_noise(image, rng, 6) for image in frames]
    ):
        y, x = np.nonzero(
            cv2.inRange(renderer(result).to_bgr(), (40, 200, 235), (80, 240, 255))
            & ~cv2.inRange(result.frame, (0, 150, 200), (255, 255, 255))
        )
        line_bounds.append([x.min(), x.max(), y.min(), y.max()])
    assert np.abs(np.diff(line_bounds[15:], axis=0)).mean() < 0.15


@pytest.mark.parametrize("style", ["box", "outline"])
def test_subject_colors_persist_across_rank_change_in_letterboxed_video(style):
    class BrightnessMethod:
        def update(self, view):
            return (view.lab[..., 0].astype(np.float32) - 150) / 5

    estimator, renderer, colors = salstream.Estimator(BrightnessMethod), create_renderer(style), []
    for index in range(8):
        image = np.zeros((360, 640, 3), np.uint8)
        image[50:310] = scenes.generate_empty_frames(0.1, size=(640, 260))[0] // 4 + 40
        image[120:240, 60 : 140 + 10 * index] = image[120:240, 400:510] = 200
        result = estimator.update(image, index / 10)
        rendered = renderer(result).to_bgr().astype(int)
        edges = rendered[180, 50:70], rendered[180, 390:410]
        colors.append([edge[np.ptp(edge, axis=1).argmax()] for edge in edges])
    assert result.inside[1] > 0 and [subject.id for subject in result.subjects] == [1, 2]
    assert np.ptp(colors, axis=0).max() < 50 < np.abs(np.subtract(*colors[0])).max()
    label_region = rendered[100:114]
    assert all((np.abs(label_region - color).max(axis=2) < 50).sum() > 30 for color in colors[0])


RED, BLUE, GREEN = (30, 30, 220), (220, 60, 20), (0, 255, 0)


class FixedMatteResult(Result):
    """A result with a predefined matte, for testing rendering without an estimator."""

    def __init__(self, bgr, matte, is_yuv=False):
        image = YuvImage.from_image(BgrImage(bgr)) if is_yuv else BgrImage(bgr)
        small_map = cv2.resize(matte, (224, 128), interpolation=cv2.INTER_AREA) / np.float32(255)
        edges = Box(200, 60, 440, 300).normalize_to((640, 360))
        subject = TrackedSubject(
            1, edges, None, score=1, person=False, active=False, mask=small_map > 0.5
        )
        super().__init__(
            Frame(image),
            image.to_resized_bgr((448, 256)),
            small_map,
            (200, 60, 240, 240),
            get_subjects=lambda: [subject],
        )
        self._matte = matte

    def get_uint8_map(self, size=None):
        return cv2.resize(self._matte, size or self.image.size, interpolation=cv2.INTER_AREA)


def create_disk_result(is_yuv=False, edge_sigma=2):
    """Return a result with a soft-edged red disk on blue, and its alpha."""
    matte = cv2.circle(np.zeros((360, 640), np.uint8), (320, 180), 110, 255, -1)
    matte = cv2.GaussianBlur(matte, (0, 0), edge_sigma)
    alpha = matte[..., None] / 255
    return FixedMatteResult(
        np.rint(alpha * RED + (1 - alpha) * BLUE).astype(np.uint8), matte, is_yuv
    ), alpha


@pytest.mark.parametrize("is_yuv", [False, True])
def test_soft_edge_contains_no_original_background_color(is_yuv):
    result, alpha = create_disk_result(is_yuv)
    rendered = create_renderer("cutout", background=GREEN)(result).to_bgr()
    expected, naive_composite = (
        FixedMatteResult(
            np.rint(alpha * foreground + (1 - alpha) * GREEN).astype(np.uint8),
            result.get_uint8_map(),
            is_yuv,
        )
        for foreground in (RED, result.frame)
    )
    blue = expected.frame[..., 0].astype(int)
    assert (
        (rendered[..., 0] - blue).max()
        < (16 if is_yuv else 12)
        < 40
        < (naive_composite.frame[..., 0] - blue).max()
    )
    edge = (alpha[..., 0] > 0.2) & (alpha[..., 0] < 0.8)
    assert cv2.absdiff(rendered, expected.frame)[edge].mean() < 10


def test_transparent_cutout_stores_no_background_pixels():
    result, alpha = create_disk_result()
    rendered = create_renderer("cutout", key_color=None)(result)
    assert np.abs(rendered.to_bgr().astype(int) - RED).max() < 16
    assert np.abs(rendered.alpha - 255 * alpha[..., 0]).max() < 14


@pytest.mark.parametrize("strength", [0, 0.5, 1])
def test_foreground_color_does_not_bleed_into_blur(strength):
    result, alpha = create_disk_result()
    rendered = create_renderer("blur", blur_strength=strength)(result).to_bgr()
    assert np.abs(rendered[alpha[..., 0] == 0].astype(int) - BLUE).max() <= 3


def test_map_style_equals_matte():
    result, alpha = create_disk_result(is_yuv=True)
    assert np.abs(draw(result, "map") - 255 * alpha).max() < 4


def create_textured_result():
    noise = np.random.default_rng(0).integers(70, 150, (360, 640, 1), np.uint8).repeat(3, 2)
    return FixedMatteResult(noise, create_disk_result()[0].get_uint8_map())


def test_entire_frame_is_hidden_without_subject():
    result = create_textured_result()
    result.box = None
    assert draw(result, "blur").std() < 2
    assert (create_renderer("cutout", background=GREEN)(result).to_bgr() == GREEN).all()


@pytest.mark.parametrize("style", STYLE_OPACITIES)
def test_background_replaces_original_in_every_style(style):
    assert (
        create_renderer(style, background=GREEN)(create_textured_result())
        .to_bgr()[:40, :40]
        .std((0, 1))
        .max()
        < 1
    )


def test_heat_is_graded_and_preserves_subject_detail():
    result = create_textured_result()
    rendered = draw(result).astype(int)
    interior, border = np.s_[170:190, 310:330], np.s_[75:85, 310:330]
    assert rendered[interior][..., 1].std() > 0.95 * result.frame[interior].std()
    assert rendered[interior][..., 2].mean() > rendered[interior][..., 0].mean() + 80
    assert rendered[border][..., 0].mean() > rendered[interior][..., 0].mean() + 30
    np.testing.assert_array_equal(rendered[:, :100], result.frame[:, :100])


def test_named_and_custom_styles_apply_from_left_to_right():
    result = create_textured_result()
    original = result.frame.copy()

    def draw_marker(image, style_result):
        assert style_result is result
        image[:4, :4] = GREEN

    assert tuple(draw(result, "blur", draw_marker)[1, 1]) == GREEN
    assert tuple(draw(result, draw_marker, "blur")[1, 1]) != GREEN
    stacked = draw(result, "blur", "box")
    np.testing.assert_array_equal(draw(result, ["blur", "box"]), stacked)
    assert stacked[:40, :40].std() < 2 and tuple(stacked[60, 300]) == ACCENT_COLOR
    np.testing.assert_array_equal(draw(result, lambda image, _: ~image), ~original)
    np.testing.assert_array_equal(result.frame, original)


@pytest.mark.parametrize(
    ("styles", "message"),
    [
        (["hot"], "one of heat"),
        ([3], "one of heat"),
        (["side-by-side", "box"], "last"),
        ([lambda image, _: image[..., 0]], r"of shape \(360, 640, 3\)"),
    ],
)
def test_invalid_style_raises_option_error(styles, message):
    with pytest.raises(salstream.OptionError, match=message):
        draw(create_textured_result(), *styles)


@given(
    st.integers(1, 70), st.integers(1, 70), st.sampled_from(list(STYLE_OPACITIES)), st.booleans()
)
def test_any_frame_size_renders_and_opaque_pixels_are_unchanged(width, height, style, is_yuv):
    rng = np.random.default_rng(width)
    matte = rng.choice(np.array([0, 100, 255], np.uint8), (height, width))
    result = FixedMatteResult(rng.integers(0, 256, (height, width, 3), np.uint8), matte, is_yuv)
    rendered = create_renderer(style)(result)
    assert rendered.size == (width * (2 if style == "side-by-side" else 1), height)
    if style in ("blur", "cutout"):
        is_opaque = matte == 255
        np.testing.assert_array_equal(
            rendered.planes[0][is_opaque], result.image.planes[0][is_opaque]
        )
