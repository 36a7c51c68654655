"""The analysis rate of `FrameSkipPolicy` depends on the frame difference and the subject's area."""

import numpy as np
import pytest

from salstream.methods.frame_skip import FrameSkipPolicy

GRAY_THUMBNAIL = np.full((32, 56, 3), 200, np.uint8)


def draw_spot(x, level=0):
    thumbnail = GRAY_THUMBNAIL.copy()
    thumbnail[15:17, x : x + 2] = level
    return thumbnail


def count_analyzed_frames(thumbnails, subject_columns):
    policy, posterior = FrameSkipPolicy(), np.zeros((128, 224), np.float32)
    posterior[:, :subject_columns] = 1
    policy.update_thresholds(posterior)
    return sum(
        policy.should_analyze(thumbnail, index / 30) for index, thumbnail in enumerate(thumbnails)
    )


@pytest.mark.parametrize(("subject_columns", "expected_count"), [(0, 4), (100, 10)])
def test_static_frames_are_analyzed_at_a_low_rate_and_lower_without_a_subject(
    subject_columns, expected_count
):
    assert count_analyzed_frames([GRAY_THUMBNAIL] * 90, subject_columns) == expected_count


def test_every_frame_with_motion_is_analyzed_in_an_empty_scene():
    assert count_analyzed_frames([draw_spot(x) for x in range(30)], 0) == 30


def test_frames_are_skipped_only_for_motion_in_the_subject_interior():
    assert count_analyzed_frames([draw_spot(2 + index % 10) for index in range(30)], 100) == 5
    assert count_analyzed_frames([draw_spot(24 + index % 10) for index in range(30)], 100) == 30


@pytest.mark.parametrize(("subject_columns", "expected_count"), [(16, 30), (100, 5)])
def test_low_contrast_motion_is_skipped_only_with_a_large_subject(subject_columns, expected_count):
    thumbnails = [draw_spot(40 + index % 10, level=155) for index in range(30)]
    assert count_analyzed_frames(thumbnails, subject_columns) == expected_count
