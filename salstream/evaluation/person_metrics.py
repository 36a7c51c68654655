"""Measures how completely people are segmented, on clips with face boxes and no masks."""

import csv
import math
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from salstream.arrays import Array
from salstream.errors import InputError, describe_error
from salstream.evaluation.metrics import Scores

_MIN_COVERED_FRACTION = 0.9
# Offsets from the top left corner of a face box, in multiples of its width or height.
_PATCH_X_RANGE, _FACE_Y_RANGE, _CHEST_Y_RANGE = (0.2, 0.8), (0.1, 0.9), (1.4, 1.9)
_STRAY_BOTTOM_Y = -0.9


def read_face_boxes(path: Path) -> dict[int, list[Array]]:
    """Return the (x, y, width, height) boxes in the CSV file `path`, keyed by frame index."""
    faces = defaultdict(list)
    try:
        for row in csv.DictReader(path.read_text("utf-8-sig").splitlines()):
            box = [float(row[name]) for name in ("x", "y", "width", "height")]
            faces[int(row["frame"])].append(np.array(box))
    except OSError as error:
        raise InputError(f"{path}: {describe_error(error)}") from error
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path}: expected numbers in the columns frame,x,y,width,height"
        ) from error
    return dict(faces)


def compute_person_metrics(saliency_map: Array, faces: list[Array]) -> list[dict[str, float]]:
    """Return the metrics of a uint8 map for each face, each visible chest and the area above."""
    foreground, metrics = saliency_map > 127, []
    for x, y, width, height in faces:
        left, right = (max(int(x + fraction * width), 0) for fraction in _PATCH_X_RANGE)
        for name, y_range in (("faces", _FACE_Y_RANGE), ("chests", _CHEST_Y_RANGE)):
            top, bottom = (max(int(y + fraction * height), 0) for fraction in y_range)
            if (patch := foreground[top:bottom, left:right]).size:
                metrics.append({name: float(patch.mean() > _MIN_COVERED_FRACTION)})
    if (stray_bottom := int(min(y + _STRAY_BOTTOM_Y * height for _, y, _, height in faces))) > 0:
        metrics.append({"stray": float(foreground[:stray_bottom].mean())})
    return metrics


def aggregate_person_metrics(means_by_clip: dict[str, dict[str, Any]]) -> Scores:
    """Return the scores of a face dataset. Clips have equal weight, regardless of length."""

    def compute_mean(name: str) -> float:
        return float(np.mean([means.get(name, 0.0) for means in means_by_clip.values()]))

    return Scores(
        max_f=math.nan,
        adaptive_f=math.nan,
        mae=math.nan,
        auc=math.nan,
        iou=math.nan,
        flicker=None,
        ms_per_frame=compute_mean("ms") or None,
        clips={
            name: min(means.get("faces", 0.0), means.get("chests", 1.0))
            for name, means in means_by_clip.items()
        },
        curves={},
        faces=compute_mean("faces"),
        chests=compute_mean("chests"),
        stray=compute_mean("stray"),
    )
