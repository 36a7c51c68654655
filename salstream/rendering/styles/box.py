"""Draws the bounding box and ID of each subject."""

from dataclasses import dataclass

import numpy as np

from salstream.frame import PlanarImage
from salstream.rendering.compositing import StyleParameters, apply_opacity, draw_polylines
from salstream.rendering.subjects import draw_id_label, get_subject_color
from salstream.results import Result

_UNIT_SQUARE = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])


@dataclass
class BoxStyle:
    parameters: StyleParameters

    def __call__(self, image: PlanarImage, result: Result) -> PlanarImage:
        canvas = image.copy()
        for subject in sorted(result.subjects, key=lambda subject: subject.id):
            draw_polylines(
                canvas,
                [_UNIT_SQUARE * subject.box[2:] + subject.box[:2]],
                get_subject_color(subject),
            )
            draw_id_label(canvas, subject, horizontal_anchor=0)
        return apply_opacity(canvas, image, self.parameters.opacity)
