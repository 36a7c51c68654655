"""Checks the evaluation metrics against their definitions."""

import numpy as np
import pytest

from salstream.evaluation.metrics import compute_mask_metrics


def test_mask_metrics_match_analytic_values_for_four_pixels():
    values = compute_mask_metrics(
        np.array([[255, 200, 100, 0]], np.uint8), np.array([[True, False, True, False]])
    )
    assert values["mae"] == pytest.approx((200 + 155) / 255 / 4)
    assert (values["iou"], values["auc"]) == pytest.approx((1 / 3, 3 / 4))
    assert values["f"].max() == pytest.approx(1.3 * 0.5 / (0.3 + 0.5))
