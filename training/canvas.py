"""A training picture as it is put together, with the labels of all that is put on it."""

from typing import NamedTuple

import cv2
import numpy as np

from training.stills import Kind, Still, blend

COARSE = 4
"""Faces and centres are labelled on a grid of cells this many pixels wide."""


class Labels(NamedTuple):
    """Each `…_weight` is 0 where the answer isn't known."""

    subject: np.ndarray
    person: np.ndarray
    person_weight: np.ndarray
    face: np.ndarray
    face_weight: np.ndarray
    to_centre: np.ndarray
    """(2, h, w): from each cell to the centre of its subject, in cells."""
    centre_weight: np.ndarray


class Figure(NamedTuple):
    still: Still
    face: np.ndarray | None


class Canvas:
    def __init__(self, picture: np.ndarray) -> None:
        self.picture = picture
        self.size = picture.shape[1], picture.shape[0]
        self.cover = np.zeros(picture.shape[:2], np.uint8)
        self._owner = np.zeros_like(self.cover)
        self._figures: list[Figure] = []

    def put(self, still: Still, matrix: np.ndarray, *, salient: bool = True) -> None:
        """The subject alone, moved by `matrix`."""
        picture, mask = self._moved(still, matrix)
        self.picture = blend(picture, self.picture, mask)
        if salient:
            self._label(still, matrix, mask)
        else:
            self.hide(mask)

    def put_surroundings(self, still: Still, matrix: np.ndarray, feather: int) -> None:
        """The whole still, fading out at its rim, so that the subject keeps its true outline."""
        inside = np.full(still.mask.shape, 255, np.uint8)
        cover = cv2.blur(cv2.warpAffine(inside, matrix, self.size), (feather, feather))
        cover = cv2.addWeighted(cover, 2, cover, 0, -255)
        self.picture = blend(self._moved(still, matrix)[0], self.picture, cover)

    def fill(self, still: Still, matrix: np.ndarray, *, single: bool) -> None:
        """The whole still, mirrored where it ends."""
        self.picture, mask = self._moved(still, matrix, cv2.BORDER_REFLECT)
        inside = self._moved(still, matrix)[1]
        repeated = cv2.countNonZero(mask) > 1.15 * cv2.countNonZero(inside)
        self._label(still, matrix, inside if single else mask)
        if repeated and not single:  # the mirror image's face and centre have no label
            self._label(Still(still.picture, still.mask, still.kind), matrix, mask - inside)
            self._figures[-1].still.single = False

    def hide(self, cover: np.ndarray) -> None:
        self.cover = cv2.multiply(self.cover, ~cover, scale=1 / 255)

    def labels(self) -> Labels:
        grid = self.size[0] // COARSE, self.size[1] // COARSE
        cells = np.indices(grid[::-1], np.float32)[::-1]
        owners = self._owner[COARSE // 2 :: COARSE, COARSE // 2 :: COARSE]
        seen = cv2.resize(self.cover, grid, interpolation=cv2.INTER_AREA) > 127
        face, centre_weight = np.zeros((2, *grid[::-1]), np.float32)
        face_weight, to_centre = np.ones_like(face), np.zeros_like(cells)
        kinds = np.zeros(256, np.uint8)
        for number, (still, box) in enumerate(self._figures, 1):
            kinds[number], own = still.kind, seen & (owners == number)
            if box is not None:
                centre, radius = (box[:2] + 0.5) / COARSE - 0.5, max(box[2] / COARSE / 2, 0.8)
                distance = np.hypot(*(cells - centre[:, None, None]))
                face[own] = np.clip(radius - distance[own] + 0.5, 0, 1)
            elif still.kind is not Kind.THING:
                face_weight[own] = 0
            if still.single and own.any():
                to_centre[:, own] = cells[:, own].mean(axis=1, keepdims=True) - cells[:, own]
                centre_weight[own] = own.sum() ** -0.5
        kind = cv2.LUT(self._owner, kinds)
        person = self.cover * (kind == Kind.PERSON)
        known = (kind != Kind.MIXED) | (self.cover == 0)
        return Labels(self.cover, person, known, face, face_weight, to_centre, centre_weight)

    def _label(self, still: Still, matrix: np.ndarray, mask: np.ndarray) -> None:
        face = None
        if still.face is not None:
            face = np.append(matrix @ [*still.face[:2], 1], still.face[2] * _scale_of(matrix))
        self._figures.append(Figure(still, face))
        self._owner[mask > np.minimum(self.cover, 127)] = len(self._figures)
        self.cover = cv2.add(cv2.multiply(self.cover, ~mask, scale=1 / 255), mask)

    def _moved(
        self, still: Still, matrix: np.ndarray, border: int = cv2.BORDER_CONSTANT
    ) -> tuple[np.ndarray, np.ndarray]:
        while _scale_of(matrix) < 0.55:
            still = still.halved
            matrix = matrix @ [[2, 0, 0.5], [0, 2, 0.5], [0, 0, 1]]
        return (
            cv2.warpAffine(still.picture, matrix, self.size, borderMode=cv2.BORDER_REFLECT),
            cv2.warpAffine(still.mask, matrix, self.size, borderMode=border),
        )


def _scale_of(matrix: np.ndarray) -> float:
    return float(abs(matrix[0, 0] * matrix[1, 1] - matrix[0, 1] * matrix[1, 0]) ** 0.5)
