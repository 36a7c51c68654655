"""`Box` operations, against pixel masks."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from salstream.geometry import Box, to_pixel_box

XYWH_BOXES = st.tuples(*[st.integers(0, 15)] * 2, *[st.integers(1, 15)] * 2)


def draw_mask(xywh):
    x, y, width, height = xywh
    mask = np.zeros((30, 30), bool)
    mask[y : y + height, x : x + width] = True
    return mask


@given(XYWH_BOXES, XYWH_BOXES)
def test_iou_equals_the_iou_of_the_masks(first, second):
    first_mask, second_mask = draw_mask(first), draw_mask(second)
    expected = (first_mask & second_mask).sum() / (first_mask | second_mask).sum()
    assert Box.from_xywh(first).compute_iou(Box.from_xywh(second)) == pytest.approx(expected)


def test_iou_of_empty_boxes_is_zero():
    assert Box(1, 1, 1, 1).compute_iou(Box(1, 1, 1, 1)) == 0


@given(XYWH_BOXES)
def test_to_pixel_box_inverts_normalize_to(xywh):
    assert to_pixel_box(Box.from_xywh(xywh).normalize_to((30, 30)), (0, 0, 30, 30)) == xywh
