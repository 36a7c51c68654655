"""Generates the sample clip from the photographs that ship with scikit-image.

    python samples/make_samples.py

The clip has two shots, each with one subject that moves over a panning background. The photographs
are in the public domain or CC0: the astronaut (NASA), coffee (Rachel Michetti), and the brick and
grass textures.
"""

import shutil
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
from skimage import data

FRAME_SIZE, FPS, FRAMES_PER_SHOT, SAMPLE_RATE_HZ = (640, 360), 30, 75, 48000

# Approximate outline as (x, y) in pixels, which GrabCut refines.
_ASTRONAUT_POLYGON = [
    (20, 511), (15, 330), (50, 255), (120, 215), (165, 205), (172, 160), (150, 95), (170, 35),
    (225, 12), (280, 35), (297, 100), (275, 165), (285, 215), (330, 250), (365, 320),
    (345, 350), (290, 400), (280, 511),
]  # fmt: skip


def load_astronaut() -> tuple[np.ndarray, np.ndarray]:
    """Return the BGR astronaut image and the uint8 mask of the person."""
    image = data.astronaut()[..., ::-1].copy()
    polygon_mask = np.zeros(image.shape[:2], np.uint8)
    cv2.fillPoly(polygon_mask, [np.array(_ASTRONAUT_POLYGON)], 1)
    kernel = np.ones((21, 21), np.uint8)
    eroded_mask, dilated_mask = cv2.erode(polygon_mask, kernel), cv2.dilate(polygon_mask, kernel)
    labels = np.select(
        [eroded_mask > 0, polygon_mask > 0, dilated_mask > 0],
        [cv2.GC_FGD, cv2.GC_PR_FGD, cv2.GC_PR_BGD],
        cv2.GC_BGD,
    ).astype(np.uint8)
    cv2.setRNGSeed(0)
    cv2.grabCut(image, labels, None, None, None, 3, cv2.GC_INIT_WITH_MASK)
    return image, cv2.medianBlur((labels & 1) * 255, 9)


def load_cup() -> tuple[np.ndarray, np.ndarray]:
    """Return the BGR coffee image and the uint8 mask of the cup and saucer."""
    image = data.coffee()[..., ::-1].copy()
    mask = np.zeros(image.shape[:2], np.uint8)
    cv2.ellipse(mask, (278, 228), (201, 160), 0, 0, 360, 255, -1, cv2.LINE_AA)
    cv2.ellipse(mask, (290, 115), (118, 97), 0, 0, 360, 255, -1, cv2.LINE_AA)
    return image, mask


def tint_texture(
    texture: np.ndarray, dark_color: tuple[int, ...], light_color: tuple[int, ...]
) -> np.ndarray:
    """Map the range of the grayscale `texture` linearly from `dark_color` to `light_color`."""
    intensity = cv2.normalize(texture, None, 0, 1, cv2.NORM_MINMAX, cv2.CV_32F)[..., None]
    return (dark_color + intensity * np.subtract(light_color, dark_color)).astype(np.uint8)


def composite_subject(
    background: np.ndarray,
    subject: tuple[np.ndarray, np.ndarray],
    center: tuple[float, float],
    scale: float,
    angle_degrees: float = 0,
) -> tuple[np.ndarray, np.ndarray]:
    """Blend `subject`, an (image, mask) pair, onto `background` at `center` (x, y in pixels).

    Return the composite image and the subject's uint8 mask, both at the size of `background`.
    """
    subject_center = np.array(subject[1].shape[::-1]) / 2
    matrix = cv2.getRotationMatrix2D(subject_center, angle_degrees, scale)
    matrix[:, 2] += center - subject_center
    image, mask = (
        cv2.warpAffine(cv2.blur(array, (2, 2)), matrix, background.shape[1::-1])
        for array in subject
    )
    alpha = mask.astype(np.float32) / 255
    return cv2.blendLinear(image, background, alpha, 1 - alpha), mask


def pan_background(
    image: np.ndarray, x: float, y: float = 0, size: tuple[int, int] = FRAME_SIZE
) -> np.ndarray:
    """Return the crop of `image` at (`x`, `y`) with `size` (width, height), reflecting borders."""
    return cv2.warpAffine(
        image, np.array([[1, 0, -x], [0, 1, -y]], float), size, borderMode=cv2.BORDER_REFLECT
    )


def generate_frames() -> Iterator[np.ndarray]:
    person, cup = load_astronaut(), load_cup()
    brick = tint_texture(
        cv2.resize(data.brick().T, None, fx=1.7, fy=1.7), (95, 70, 50), (190, 170, 150)
    )
    grass = tint_texture(cv2.GaussianBlur(data.grass(), (0, 0), 1), (20, 50, 25), (110, 190, 130))
    for time in np.arange(FRAMES_PER_SHOT) / FPS:
        yield composite_subject(
            pan_background(brick, 170 - 60 * time, 150),
            person,
            center=(230 + 100 * time, 228 + 5 * np.sin(6 * time)),
            scale=0.6,
            angle_degrees=3 * np.sin(3 * time),
        )[0]
    for time in np.arange(FRAMES_PER_SHOT) / FPS:
        yield composite_subject(
            pan_background(grass, 70 * time),
            cup,
            center=(490 - 130 * time, 180 + 50 * np.sin(2.5 * time)),
            scale=0.45,
            angle_degrees=14 * np.sin(2 * time),
        )[0]


def synthesize_melody(seconds: float) -> np.ndarray:
    """Return mono float32 samples of decaying sine tones, two per second."""
    times = np.arange(round(seconds * SAMPLE_RATE_HZ)) / SAMPLE_RATE_HZ
    semitones = np.array([0, 4, 7, 12, 7, 5, 9, 12, 17, 12])[(2 * times).astype(int) % 10]
    times_since_onset = times % 0.5
    waveform = np.sin(2 * np.pi * 262 * 2 ** (semitones / 12) * times_since_onset)
    return (0.25 * waveform * np.exp(-9 * times_since_onset)).astype(np.float32)


def write_sample_clip(path: Path) -> None:
    width, height = FRAME_SIZE
    with av.open(path, "w", options={"movflags": "+faststart"}) as container:
        video_stream = container.add_stream(
            "libx264", FPS, {"crf": "25", "preset": "slow"}, width=width, height=height
        )
        audio_stream = container.add_stream("aac", SAMPLE_RATE_HZ, layout="mono", bit_rate=48000)
        for frame in generate_frames():
            container.mux(video_stream.encode(av.VideoFrame.from_ndarray(frame, "bgr24")))
        samples = synthesize_melody(2 * FRAMES_PER_SHOT / FPS)
        audio_frame = av.AudioFrame.from_ndarray(samples[None], "fltp", "mono")
        audio_frame.rate, audio_frame.pts = SAMPLE_RATE_HZ, 0
        audio_frame.time_base = Fraction(1, SAMPLE_RATE_HZ)
        container.mux(
            [*video_stream.encode(), *audio_stream.encode(audio_frame), *audio_stream.encode()]
        )


if __name__ == "__main__":
    clip_path = Path(__file__).with_name("two_shots.mp4")
    write_sample_clip(clip_path)
    shutil.copy(clip_path, clip_path.parents[1] / "salstream/demo.mp4")
