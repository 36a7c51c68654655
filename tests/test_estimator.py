"""The `Estimator` contract, checked for every method."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import salstream
from salstream.methods.octonion import OctonionMethod
from salstream.methods.registry import METHOD_NAMES
from tests.support import scenes
from tests.support.scenes import compute_mask_iou, run_estimator

parametrize_methods = pytest.mark.parametrize("method", METHOD_NAMES, indirect=True)


@parametrize_methods
def test_map_and_box_cover_a_moving_subject(method):
    frames, masks = zip(*scenes.generate_crossing_frames(0.7), strict=True)
    result = run_estimator(salstream.Estimator(method), frames)[-1]
    assert (result.map.shape, result.map.dtype) == (masks[0].shape, np.float32)
    assert 0 <= result.map.min() <= result.map.max() <= 1
    assert compute_mask_iou(result.map, masks[-1]) > (
        0.85 if method in ("fused", "semantic") else 0.5
    )
    x, y, width, height = result.box
    assert masks[-1][y : y + height, x : x + width].sum() > 0.8 * masks[-1].sum()


@parametrize_methods
def test_results_are_deterministic_and_causal(method):
    frames = [frame for frame, _ in scenes.generate_crossing_frames(0.4)]
    estimator = salstream.Estimator(method)
    first = run_estimator(estimator, frames)
    estimator.reset()
    for repeated in (
        run_estimator(estimator, frames),
        run_estimator(salstream.Estimator(method), frames[:7]),
    ):
        assert all(
            np.array_equal(a.map, b.map) and a.box == b.box
            for a, b in zip(first, repeated, strict=False)
        )


@parametrize_methods
@pytest.mark.parametrize(("level", "sigma"), [(0, 0), (255, 0), (12, 4), (170, 2), (128, 20)])
def test_featureless_or_noisy_frames_have_no_salient_region(method, level, sigma):
    rng = np.random.default_rng(0)
    gradient = np.linspace(0.85, 1, 320)[:, None] * np.full((180, 320, 3), level)
    results = run_estimator(
        salstream.Estimator(method),
        [scenes.add_noise(gradient.astype(np.uint8), rng, sigma) for _ in range(6)],
    )
    assert all(
        result.box is None and result.map.max() < 0.1 and not result.cut for result in results
    )


@parametrize_methods
def test_cut_resets_state_and_is_reported_after_three_frames(method):
    first_shot = [frame for frame, _ in scenes.generate_crossing_frames(0.4)]
    second_shot = [
        frame
        for frame, _ in scenes.generate_crossing_frames(
            0.2, texture="brick", subject=scenes.load_person
        )
    ]
    results = run_estimator(salstream.Estimator(method), first_shot + second_shot)
    assert [result.index for result in results if result.cut] == [len(first_shot) + 3]
    assert results[-1].shot_start == len(first_shot)
    np.testing.assert_allclose(
        results[len(first_shot) + 3].map,
        run_estimator(salstream.Estimator(method), second_shot)[3].map,
        atol=0.01,
    )


@parametrize_methods
def test_flash_preserves_temporal_state(method):
    frames = [frame for frame, _ in scenes.generate_crossing_frames(0.6)]
    flash_frames = [
        np.full_like(frame, 255) if index in (12, 13) else frame
        for index, frame in enumerate(frames)
    ]
    results = run_estimator(salstream.Estimator(method), flash_frames)
    reference_estimator = salstream.Estimator(method)
    expected = [
        reference_estimator.update(frame, index / 30)
        for index, frame in enumerate(frames)
        if index not in (12, 13)
    ]
    assert not any(result.cut for result in results)
    np.testing.assert_allclose(results[14].map, expected[12].map, atol=0.01)


@parametrize_methods
def test_stopped_subject_stays_salient_and_map_converges(method):
    rng = np.random.default_rng(0)
    frames, masks = zip(*scenes.generate_crossing_frames(1, pan_speed=0), strict=True)
    estimator = salstream.Estimator(method)
    moving_result = run_estimator(estimator, [scenes.add_noise(frame, rng) for frame in frames])[-1]
    static_results = run_estimator(
        estimator, (scenes.add_noise(frames[-1], rng) for _ in range(300)), start=1
    )
    assert compute_mask_iou(static_results[-1].map, masks[-1]) >= 0.8 * compute_mask_iou(
        moving_result.map, masks[-1]
    )
    assert np.array_equal(static_results[-1].small_map, static_results[-30].small_map)


def test_temporal_prior_reduces_flicker():
    rng = np.random.default_rng(0)
    backgrounds = scenes.generate_empty_frames(1, pan_speed=30)
    frames = [
        scenes.add_noise(
            scenes.composite_subject(background, scenes.load_cup(), (160, 90), 0.2)[0], rng, 12
        )
        for background in backgrounds
    ]

    def measure_flicker(temporal):
        results = run_estimator(salstream.Estimator("octonion", temporal=temporal), frames)
        return np.abs(np.diff([result.map for result in results], axis=0)).mean()

    assert measure_flicker(True) < 0.7 * measure_flicker(False)


def test_map_equals_single_image_map_without_motion_and_temporal_prior():
    frames = [frame for frame, _ in scenes.generate_crossing_frames(0.2)]
    result = run_estimator(salstream.Estimator("octonion", motion=False, temporal=False), frames)[
        -1
    ]
    np.testing.assert_array_equal(result.map, salstream.saliency(frames[-1], "octonion"))


def test_frame_size_change_resets_state():
    estimator = salstream.Estimator()
    run_estimator(estimator, [frame for frame, _ in scenes.generate_crossing_frames(0.2)])
    portrait_frame, _ = next(scenes.generate_crossing_frames(1, size=(180, 320)))
    result = estimator.update(portrait_frame)
    assert result.cut
    np.testing.assert_array_equal(result.map, salstream.Estimator().update(portrait_frame).map)


def test_grayscale_and_bgra_frames_give_the_same_map_as_bgr():
    frame, _ = next(scenes.generate_crossing_frames(1))
    gray = frame[..., 1]
    np.testing.assert_array_equal(
        salstream.saliency(np.dstack([frame, gray])), salstream.saliency(frame)
    )
    np.testing.assert_array_equal(
        salstream.saliency(gray), salstream.saliency(np.dstack([gray] * 3))
    )


def test_modifying_the_input_array_does_not_change_the_result():
    frame, _ = next(scenes.generate_crossing_frames(1, size=(448, 256)))
    expected, result = salstream.saliency(frame), salstream.Estimator().update(frame)
    frame[:] = 0
    np.testing.assert_allclose(result.map, expected, atol=0.02)
    assert result.frame.any()


@pytest.mark.parametrize(
    "frame",
    [
        np.zeros((9, 9, 3), np.float32),
        np.zeros((9, 9, 2), np.uint8),
        np.zeros(9, np.uint8),
        np.zeros((0, 9, 3), np.uint8),
        None,
    ],
)
def test_invalid_frame_error_states_the_expected_format(frame):
    with pytest.raises((ValueError, TypeError), match="expected a uint8 array"):
        salstream.saliency(frame)


@given(
    st.sampled_from(["fused", "octonion", "objectness"]),
    st.integers(1, 500),
    st.integers(1, 500),
    st.lists(st.floats(-1e6, 1e6), min_size=3, max_size=3),
)
def test_map_and_box_are_valid_for_any_frame_size_and_timestamps(method, width, height, times):
    estimator = salstream.Estimator(method)
    for shift, time in enumerate(times):
        result = estimator.update(
            np.roll(scenes.load_person()[0], 5 * shift, 1)[:height, :width], time
        )
        assert result.map.shape == (height, width)
        assert 0 <= result.map.min() <= result.map.max() <= 1
        x, y, box_width, box_height = result.box or (0, 0, 1, 1)
        assert 0 <= x < x + box_width <= width
        assert 0 <= y < y + box_height <= height


def test_method_factory_gives_the_same_maps_as_the_method_name():
    frames = [frame for frame, _ in scenes.generate_crossing_frames(0.2)]
    name_results, factory_results = (
        run_estimator(salstream.Estimator(method), frames)
        for method in ("octonion", OctonionMethod)
    )
    for first, second in zip(name_results, factory_results, strict=True):
        np.testing.assert_array_equal(first.small_map, second.small_map)


@pytest.mark.parametrize("invalid_method", ["fuzed", None, OctonionMethod()])
def test_invalid_method_raises_option_error(invalid_method):
    with pytest.raises(salstream.OptionError, match="one of fused"):
        salstream.Estimator(invalid_method)
