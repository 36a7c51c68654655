"""Method components, checked against their mathematical definitions."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from salstream.arrays import resize_array
from salstream.imgproc.motion import MotionEstimator, warp_by_flow
from salstream.imgproc.segmentation import MIN_SEGMENT_PIXELS, segment_by_mean_shift
from salstream.imgproc.superpixels import compute_two_ring_adjacency, find_background_nodes
from salstream.methods.components.bayes import ColorModel, to_logits, to_probability
from salstream.methods.components.spectrum import (
    build_octonion_channels,
    compute_quaternion_dft,
    reconstruct_from_phase,
)
from salstream.methods.objectness import compute_window_coverage
from salstream.models import bing
from salstream.models.packaged import load_packaged_bing
from tests.support import scenes

RANDOM_GENERATORS = st.integers(0, 2**32 - 1).map(np.random.default_rng)


def multiply_quaternions(p, q):
    (a, b, c, d), (w, x, y, z) = p, q
    return np.array(
        [
            a * w - b * x - c * y - d * z,
            a * x + b * w + c * z - d * y,
            a * y - b * z + c * w + d * x,
            a * z + b * y - c * x + d * w,
        ]
    )


def compute_reference_dft(image, sign):
    _, height, width = image.shape
    y, x = np.indices((height, width))
    result = np.zeros(image.shape)
    for v, u in np.ndindex(height, width):
        angle = sign * 2 * np.pi * (u * x / width + v * y / height)
        result[:, v, u] = multiply_quaternions([np.cos(angle), np.sin(angle), 0, 0], image).sum(
            axis=(1, 2)
        )
    return result


@given(RANDOM_GENERATORS, st.integers(2, 7), st.integers(2, 7))
def test_transform_and_phase_equal_the_direct_quaternion_sum(rng, height, width):
    image = rng.standard_normal((4, height, width), np.float32)
    spectrum = compute_reference_dft(image, -1)
    np.testing.assert_allclose(
        np.dstack(compute_quaternion_dft(list(image))).transpose(2, 0, 1), spectrum, atol=1e-4
    )
    phase = compute_reference_dft(spectrum / np.linalg.norm(spectrum, axis=0), 1) / (height * width)
    np.testing.assert_allclose(
        np.dstack(reconstruct_from_phase(list(image))).transpose(2, 0, 1), phase, atol=1e-4
    )


def test_phase_reconstruction_of_zeros_is_zero():
    assert not np.any(reconstruct_from_phase([np.zeros((6, 8), np.float32)] * 4))


def test_motion_channel_replaces_one_diagonal_gabor_channel():
    image = scenes.create_background()[:36, :64]
    static_channels = build_octonion_channels(image, image, None)
    motion_channels = build_octonion_channels(image, image, np.ones((36, 64), np.float32))
    assert len(static_channels) == len(motion_channels) == 8
    np.testing.assert_allclose(motion_channels[6], (static_channels[6] + static_channels[7]) / 2)
    assert np.ptp(motion_channels[7]) == 0 < motion_channels[7].min()


def test_color_posterior_matches_bayes_rule():
    lab = np.full((10, 10, 3), 128, np.uint8)
    salient = np.zeros((10, 10), bool)
    salient[:2] = True
    lab[0, :, 0] = lab[2, :, 0] = 250  # bright: 1/2 of the salient set, 1/8 of the background
    posterior = to_probability(
        ColorModel().compute_posterior(to_logits(np.full((10, 10), 0.3)), salient, lab)
    )
    assert posterior[0, 0] == pytest.approx(0.3 / 2 / (0.3 / 2 + 0.7 / 8), abs=0.01)
    assert posterior[9, 9] == pytest.approx(0.3 / 2 / (0.3 / 2 + 0.7 * 7 / 8), abs=0.01)


@given(RANDOM_GENERATORS, st.sampled_from([0, 0.01, 0.5, 1]))
def test_color_posterior_is_finite_for_any_salient_mask(rng, salient_fraction):
    lab = rng.integers(0, rng.integers(1, 257), (8, 12, 3), np.uint8)
    logits = ColorModel().compute_posterior(
        to_logits(rng.integers(0, 2, (8, 12))), rng.random((8, 12)) < salient_fraction, lab
    )
    assert np.isfinite(logits).all()


@given(RANDOM_GENERATORS)
def test_mean_shift_segments_have_the_minimum_size(rng):
    image = cv2.resize(rng.integers(0, 256, (*rng.integers(1, 30, 2), 3), np.uint8), (80, 45))
    assert (
        np.unique(segment_by_mean_shift(image), return_counts=True)[1].min() >= MIN_SEGMENT_PIXELS
    )


def test_residual_flow_excludes_camera_motion_and_retains_subject_motion():
    (first, _), (second, mask) = list(
        scenes.generate_crossing_frames(0.2, fps=10, size=(224, 128), pan_speed=-40)
    )
    estimator = MotionEstimator()
    estimator.estimate_motion(cv2.cvtColor(first, cv2.COLOR_BGR2GRAY))
    motion = estimator.estimate_motion(cv2.cvtColor(second, cv2.COLOR_BGR2GRAY))
    subject_mask = mask[::2, ::2]
    assert motion.camera_speed == pytest.approx(2, abs=0.2)
    assert np.median(motion.speed[subject_mask]) > 10 * np.median(motion.speed[~subject_mask])
    [warped] = warp_by_flow([first], motion.flow)
    assert cv2.absdiff(warped, second).mean() < 0.3 * cv2.absdiff(first, second).mean()


@given(RANDOM_GENERATORS)
def test_popcount_scores_equal_the_exact_dot_product(rng):
    gradient = rng.integers(0, 256, rng.integers(8, 20, 2), np.uint8)
    vectors, coefficients = bing.binarize_weights(rng.standard_normal(64))
    windows = np.lib.stride_tricks.sliding_window_view(gradient & 0xF0, (8, 8))
    expected = np.einsum("yxij,ij->yx", windows, (coefficients @ vectors).reshape(8, 8))
    np.testing.assert_allclose(
        bing.compute_window_scores(gradient, vectors, coefficients), expected, atol=0.05
    )


def test_binarized_scores_correlate_with_full_precision_scores():
    model = load_packaged_bing()
    gradient = bing.compute_normed_gradient(scenes.load_person()[0], (64, 64))
    expected = np.einsum(
        "yxij,ij->yx", np.lib.stride_tricks.sliding_window_view(gradient, (8, 8)), model.weights
    )
    scores = bing.compute_window_scores(gradient, *bing.binarize_weights(model.weights))
    assert np.corrcoef(expected.ravel(), scores.ravel())[0, 1] > 0.9


def test_bing_returns_1000_sorted_proposals_including_the_subject_box():
    image, mask = next(scenes.generate_crossing_frames(1))
    boxes, scores = load_packaged_bing().propose_windows(image)
    assert len(boxes) == 1000
    assert (np.diff(scores) <= 0).all()
    x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
    assert (
        np.abs(boxes * np.tile(scenes.FRAME_SIZE, 2) - [x, y, x + width, y + height])
        .max(axis=1)
        .min()
        < 15
    )


def test_coverage_sums_the_windows_over_each_pixel():
    coverage = compute_window_coverage(
        np.array([[0, 0, 0.5, 1], [0.25, 0.5, 1, 1]]), np.array([1.0, 2.0]), (4, 2)
    )
    assert coverage.tolist() == [[1, 1, 0, 0], [1, 3, 2, 2]]


def test_adjacency_includes_nodes_up_to_two_edges_apart():
    assert compute_two_ring_adjacency(np.arange(5)[None].repeat(2, 0))[0].tolist() == [
        False,
        True,
        True,
        False,
        False,
    ]


def test_object_touching_the_border_is_not_background():
    labels = np.arange(100).reshape(10, 10)
    colors = np.isin(labels, [94, 95, 84, 85]).ravel().astype(float)
    nodes = find_background_nodes(labels, np.abs(colors[:, None] - colors))
    assert len(nodes) == 34
    assert not {94, 95} & set(nodes)


@given(st.integers(1, 300), st.integers(1, 300), st.integers(1, 90), st.integers(1, 90))
def test_resize_returns_the_target_size_and_preserves_a_constant(
    width, height, new_width, new_height
):
    resized = resize_array(np.full((height, width), 77, np.uint8), (new_width, new_height))
    assert resized.shape == (new_height, new_width)
    assert (resized == 77).all()
