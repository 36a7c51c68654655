"""Runs MediaPipe's selfie segmenter. This script runs in a separate virtual environment.

mediapipe_baseline.py DATASET MAPS   writes the maps of a labeled dataset to the directory MAPS
mediapipe_baseline.py VIDEO          prints the seconds per frame, from BGR image to full-size map
"""

import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from time import perf_counter

import cv2
import mediapipe
import numpy as np

cv2.setNumThreads(1)
segmenter = mediapipe.solutions.selfie_segmentation.SelfieSegmentation(model_selection=0)


def predict_map(image: np.ndarray) -> np.ndarray:
    return segmenter.process(cv2.cvtColor(image, cv2.COLOR_BGR2RGB)).segmentation_mask


def read_frames(video_path: Path) -> Iterator[np.ndarray]:
    capture = cv2.VideoCapture(str(video_path))
    while (frame := capture.read()[1]) is not None:
        yield frame


def read_dataset_images(directory: Path) -> Iterator[tuple[str, np.ndarray]]:
    """Yield (map path without extension, BGR image) for each image or video frame of a dataset."""
    for image_path in directory.glob("images/*"):
        yield image_path.stem, cv2.imread(str(image_path))
    for video_path in directory.glob("*/video.mp4"):
        for index, frame in enumerate(read_frames(video_path)):
            yield f"{video_path.parent.name}/{index:05d}", frame


source, *output_directories = map(Path, sys.argv[1:])
if output_directories:
    for name, image in read_dataset_images(source):
        map_path = output_directories[0] / f"{name}.png"
        map_path.parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(map_path), cv2.convertScaleAbs(predict_map(image), alpha=255))
else:
    frames = list(islice(read_frames(source), 150))
    predict_map(frames[0])  # warm-up
    start_time = perf_counter()
    for frame in frames:
        predict_map(frame)
    print((perf_counter() - start_time) / len(frames))
