"""Model labels of people, animals and vehicles: DETR's boxes are the prompts of SAM 2.1."""

from concurrent.futures import ThreadPoolExecutor
from enum import IntEnum
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from training.distillation.layers import normalize_rgb
from training.distillation.records import Record, decode_image, encode_png, read_list, write_list
from training.distillation.training_set import (
    COARSE_SIDE,
    FINE_SIDE,
    iterate_aspect_batches,
    resize_batch,
    resize_to_square,
)

DETECTOR_REPOSITORY, SEGMENTER_REPOSITORY = "facebook/detr-resnet-50", "facebook/sam2.1-hiera-tiny"
DETECTOR_PIXELS, SEGMENTER_SIDE = 640 * 640, 1024
MIN_PROMPT_SCORE, MIN_UNCERTAIN_SCORE = 0.85, 0.5
MAX_INSTANCE_COUNT = 15
MIN_MATCH_IOU = 0.8
PERSON_SOURCES = "people", "portraits", "full-body"
"""Datasets whose masks are people."""


class Category(IntEnum):
    PERSON, ANIMAL, VEHICLE, OBJECT = range(4)


COCO_IDS = slice(1, 2), slice(16, 26), slice(2, 10)
"""The COCO category ids of each `Category`."""


class Detections(NamedTuple):
    """Sorted by descending area. Boxes are (x0, y0, x1, y1), as fractions of the image."""

    boxes: np.ndarray
    categories: np.ndarray
    uncertain_boxes: np.ndarray


def select_detections(scores: np.ndarray, center_boxes: np.ndarray) -> Detections:
    order = np.argsort(-center_boxes[:, 2:].prod(axis=1))
    scores, (centers, sizes) = scores[order], np.hsplit(center_boxes[order], 2)
    boxes = np.hstack([centers - sizes / 2, centers + sizes / 2]).clip(0, 1)
    is_prompt = scores.max(axis=1) > MIN_PROMPT_SCORE
    is_prompt &= is_prompt.cumsum() <= MAX_INSTANCE_COUNT
    is_uncertain = ~is_prompt & (scores.max(axis=1) > MIN_UNCERTAIN_SCORE)
    return Detections(boxes[is_prompt], scores[is_prompt].argmax(axis=1), boxes[is_uncertain])


def compute_mask_iou(masks: np.ndarray, reference: np.ndarray) -> np.ndarray:
    return (masks & reference).sum((-2, -1)) / np.maximum((masks | reference).sum((-2, -1)), 1)


def draw_boxes(boxes: np.ndarray) -> np.ndarray:
    mask = np.zeros((FINE_SIDE, FINE_SIDE), bool)
    for x0, y0, x1, y1 in np.rint(boxes * FINE_SIDE).astype(int):
        mask[y0:y1, x0:x1] = True
    return mask


def is_single_instance(detections: Detections, truth: np.ndarray) -> bool:
    """Return True if the mask `truth` is the only detection, so that SAM is not needed."""
    x, y, width, height = cv2.boundingRect((truth > 127).view(np.uint8))
    truth_box = draw_boxes(np.array([[x, y, x + width, y + height]]) / FINE_SIDE)
    return len(detections.boxes) == 1 and bool(
        compute_mask_iou(draw_boxes(detections.boxes), truth_box) > MIN_MATCH_IOU
    )


def is_plausible_mask(mask: np.ndarray, box: np.ndarray) -> bool:
    """Return False for a mask of the background, which leaves `box` or fills its top corners."""
    x0, y0, x1, y1 = np.rint(box * (FINE_SIDE - 1)).astype(int)
    inside = mask[max(y0 - 6, 0) : y1 + 7, max(x0 - 6, 0) : x1 + 7]
    inset_x, inset_y = (x1 - x0) // 25, (y1 - y0) // 25
    top_corners = mask[y0 + inset_y, [x0 + inset_x, x1 - inset_x]]
    return inside.sum() > 0.9 * mask.sum() and not top_corners.all()


def encode_labels(
    source: str, truth: np.ndarray, detections: Detections, masks: np.ndarray
) -> tuple[bytes, bytes]:
    """Return PNG files of the person plane, and of (animal, vehicle, certainty, instance).

    `masks` is uint8 (K, FINE_SIDE, FINE_SIDE), one for each detection. The dataset's own mask
    `truth` replaces one that matches it. Subjects that no detection covers become instances too.
    """
    is_subject = truth > 127
    is_match = compute_mask_iou(masks > 127, is_subject) > MIN_MATCH_IOU
    is_match &= ((masks > 127) & is_subject).sum((1, 2)) > 0.95 * is_subject.sum()
    is_valid = is_match | np.fromiter(
        map(is_plausible_mask, masks > 127, detections.boxes, strict=True), bool
    )
    masks = list(np.where(is_match[:, None, None], truth, masks)[is_valid])
    categories = list(detections.categories[is_valid])
    uncertain_boxes = np.vstack([detections.uncertain_boxes, detections.boxes[~is_valid]])
    is_covered = np.any([np.zeros_like(truth), *masks] > np.uint8(127), axis=0)
    count, components = cv2.connectedComponents(is_subject.view(np.uint8))
    for index in 1 + np.argsort(-np.bincount(components.ravel(), minlength=count)[1:])[:4]:
        if is_covered[component := components == index].mean() < 0.25:
            masks.insert(0, component * np.uint8(255))
            categories.insert(0, Category.PERSON if source in PERSON_SOURCES else Category.OBJECT)
    planes = np.zeros((len(Category), FINE_SIDE, FINE_SIDE), np.uint8)
    instances = np.zeros_like(truth)
    for number, (mask, category) in enumerate(zip(masks, categories, strict=True), 1):
        planes[category] = cv2.add(planes[category], mask)
        instances[mask > 127] = min(number, MAX_INSTANCE_COUNT)
    person = planes[Category.PERSON]
    is_certain = ~draw_boxes(uncertain_boxes) | is_covered
    if source in PERSON_SOURCES:  # SAM contributes only the people whom the mask leaves out.
        is_near = cv2.dilate(is_subject.view(np.uint8), np.ones((15, 15), np.uint8)) > 0
        person, is_certain = np.where(is_near, truth, person), is_certain | is_near
    soft_planes = planes[Category.ANIMAL], planes[Category.VEHICLE], is_certain * np.uint8(255)
    coarse = [resize_to_square(plane, COARSE_SIDE) for plane in soft_planes]
    coarse.append(cv2.resize(instances, coarse[0].shape, interpolation=cv2.INTER_NEAREST_EXACT))
    return encode_png(person), encode_png(np.dstack(coarse))


def decode_for_labeling(record: Record) -> tuple[np.ndarray, np.ndarray, float]:
    image = decode_image(record.image, cv2.IMREAD_COLOR_RGB)
    mask = np.zeros_like(image[..., 0])
    if record.mask:
        mask = decode_image(record.mask, cv2.IMREAD_GRAYSCALE)
    squares = (resize_to_square(array, FINE_SIDE) for array in (image, mask))
    return *squares, image.shape[1] / image.shape[0]


class InstanceLabeler:
    def __init__(
        self,
        device: torch.device,
        detector: str = DETECTOR_REPOSITORY,
        segmenter: str = SEGMENTER_REPOSITORY,
    ) -> None:
        from transformers import DetrForObjectDetection, Sam2Model  # Slow to import.

        self._device, self._batch_size = device, 16 if device.type == "cuda" else 1
        self._detector = DetrForObjectDetection.from_pretrained(detector, dtype=torch.float32)
        self._segmenter = Sam2Model.from_pretrained(segmenter, dtype=torch.float32)
        for model in (self._detector, self._segmenter):
            model.to(device).eval()

    @torch.no_grad()
    def label_shard(self, shard: Path) -> None:
        """Write the labels of the records in `shard` beside it, with the suffix `.instances`."""
        records, is_gpu = read_list(shard), self._device.type == "cuda"
        with ThreadPoolExecutor(4) as pool, torch.autocast("cuda", torch.float16, is_gpu):
            images, truths, aspects = zip(*pool.map(decode_for_labeling, records), strict=True)
            rgb = torch.from_numpy(np.stack(images)).to(self._device).permute(0, 3, 1, 2)
            detections = self._detect_objects(rgb, np.array(aspects))
            futures = {}

            def submit_labels(index: int, masks: np.ndarray) -> None:
                arguments = records[index].source, truths[index], detections[index], masks
                futures[index] = pool.submit(encode_labels, *arguments)

            prompted = []
            for index, found in detections.items():
                if not len(found.boxes) or is_single_instance(found, truths[index]):
                    submit_labels(index, truths[index][None][: len(found.boxes)])
                else:
                    prompted.append(index)
            prompted.sort(key=lambda index: len(detections[index].boxes))
            for batch in map(list, batched(prompted, self._batch_size, strict=False)):
                prompts = [detections[index].boxes for index in batch]
                segmented = self._segment_boxes(rgb[batch], prompts)
                for index, boxes, masks in zip(batch, prompts, segmented, strict=True):
                    submit_labels(index, masks[: len(boxes)])
        write_list(shard.with_suffix(".instances"), [futures[i].result() for i in sorted(futures)])

    def _detect_objects(self, rgb: Tensor, aspects: np.ndarray) -> dict[int, Detections]:
        detections, indices = {}, np.arange(len(rgb))
        batches = iterate_aspect_batches(
            aspects, indices, 3 * self._batch_size, DETECTOR_PIXELS, 32
        )
        for batch, size in batches:
            output = self._detector(normalize_rgb(resize_batch(rgb[batch], size) / 255))
            probabilities = output.logits.float().softmax(-1).cpu().numpy()
            scores = np.stack([probabilities[..., ids].sum(-1) for ids in COCO_IDS], axis=-1)
            selected = map(
                select_detections, scores, output.pred_boxes.float().cpu().numpy(), strict=True
            )
            detections.update(zip(batch.tolist(), selected, strict=True))
        return detections

    def _segment_boxes(self, rgb: Tensor, prompts: list[np.ndarray]) -> np.ndarray:
        """Return uint8 masks (N, K, FINE_SIDE, FINE_SIDE). Shorter `prompts` are repeated to K."""
        pixels = normalize_rgb(resize_batch(rgb, (SEGMENTER_SIDE, SEGMENTER_SIDE)) / 255)
        boxes = np.stack([np.resize(boxes, (max(map(len, prompts)), 4)) for boxes in prompts])
        output = self._segmenter(
            pixel_values=pixels,
            input_boxes=pixels.new_tensor(boxes * SEGMENTER_SIDE),
            multimask_output=False,
        )
        logits = resize_batch(output.pred_masks[:, :, 0], (FINE_SIDE, FINE_SIDE))
        return (255 * (2 * logits).sigmoid()).round().byte().cpu().numpy()
