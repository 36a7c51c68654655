"""Generates the manual's images from the sample clip:  python samples/make_doc_images.py"""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image

import salstream
from salstream.arrays import get_size, normalize_range, to_uint8
from salstream.methods import fused, objectness, octonion
from salstream.methods.components.bayes import to_probability
from salstream.methods.components.spectrum import compute_spectral_map
from salstream.methods.view_builder import ViewBuilder
from salstream.models.onnx_session import load_packaged_model
from salstream.models.packaged import load_packaged_bing
from salstream.models.schema import Planes, Trail
from salstream.rendering import STYLE_OPACITIES, create_renderer

CLIP_PATH = Path(__file__).with_name("two_shots.mp4")
OUTPUT_DIRECTORY = CLIP_PATH.parents[1] / "docs/images"
TILE_WIDTH_PIXELS, TILE_HEIGHT_PIXELS = 256, 144


def save_image_grid(file_stem: str, tiles: dict[str, np.ndarray], column_count: int) -> None:
    """Save `tiles`, keyed by caption, as one JPEG. A 2-D tile is normalized and color-mapped."""
    cells = []
    for caption, tile in tiles.items():
        if tile.ndim == 2:
            tile = cv2.applyColorMap(to_uint8(normalize_range(tile)), cv2.COLORMAP_INFERNO)
        height = TILE_WIDTH_PIXELS * len(tile) // tile.shape[1]
        resized_tile = cv2.resize(tile, (TILE_WIDTH_PIXELS, height), interpolation=cv2.INTER_AREA)
        cell = np.full((TILE_HEIGHT_PIXELS + 30, TILE_WIDTH_PIXELS + 6, 3), 255, np.uint8)
        top = (TILE_HEIGHT_PIXELS - height) // 2 + 3
        cell[top : top + height, 3:-3] = resized_tile
        text_origin = 4, TILE_HEIGHT_PIXELS + 21
        cells.append(cv2.putText(cell, caption, text_origin, 0, 0.5, (30, 30, 30), 1, cv2.LINE_AA))
    rows = [
        np.hstack(cells[start : start + column_count])
        for start in range(0, len(cells), column_count)
    ]
    output_path = OUTPUT_DIRECTORY / f"{file_stem}.jpg"
    cv2.imwrite(output_path, np.vstack(rows), [cv2.IMWRITE_JPEG_QUALITY, 85])


def save_animation(results: list[salstream.Result]) -> None:
    style_stacks = [["heat"], ["spotlight", "outline"], ["blur", "box"]]

    def render_frame(result: salstream.Result) -> Image.Image:
        row = np.hstack([salstream.draw(result, *styles) for styles in style_stacks])
        return Image.fromarray(
            cv2.resize(row, (1200, 225), interpolation=cv2.INTER_AREA)[..., ::-1]
        )

    first_frame, *other_frames = map(render_frame, results[::3])
    output_path = OUTPUT_DIRECTORY / "demo.webp"
    first_frame.save(
        output_path, save_all=True, append_images=other_frames, duration=100, quality=60
    )


def save_method_stages(results: list[salstream.Result]) -> None:
    """Save the intermediate maps of each method for the last frame of `results`."""
    captured_maps = {}

    def run_fusion_and_capture(
        feature_maps: np.ndarray, *other_inputs: np.ndarray
    ) -> list[np.ndarray]:
        recurrent_state, background_model = load_packaged_model("fusion")(
            feature_maps, *other_inputs
        )
        prior = to_probability(Trail(*recurrent_state).odds)
        captured_maps.update(Planes(*feature_maps)._asdict(), prior=prior)
        return [recurrent_state, background_model]

    view_builder = ViewBuilder(motion=True, temporal=True)
    method = fused.FusedMethod(load_packaged_model("fused-appearance"), run_fusion_and_capture)
    for result in results:
        view = view_builder.build_view(result.small_image, result.time)
        posterior = to_probability(method.update(view))
    segmentation = method.auxiliary_outputs.segmentation
    tiles = {
        "picture": view.picture,
        "objectness": to_probability(captured_maps["subject"]),
        "people": to_probability(segmentation.person),
        "faces": to_probability(segmentation.face),
        "octonion": captured_maps["octonion"],
        "motion": view.motion.speed,
        "the fusion network's prior": captured_maps["prior"],
        "posterior": posterior,
    }
    save_image_grid("fused", tiles, 4)

    tiles = {
        "motion channel": view.motion.compute_strength(),
        "spectral map": compute_spectral_map(view, (64, 36)),
        "prior: segment means": octonion.compute_octonion_prior(view),
        "posterior": to_probability(octonion.OctonionMethod().update(view)),
    }
    save_image_grid("octonion", tiles, 4)

    stages = objectness.ObjectnessMethod(load_packaged_bing()).compute_stages(view)
    labels = cv2.resize(
        stages.labels.astype(np.uint8), get_size(view.picture), interpolation=cv2.INTER_NEAREST
    )
    is_boundary = cv2.dilate(labels, np.ones((3, 3))) != labels
    tiles = {
        "picture": view.picture,
        "BING's windows": stages.coverage,
        "superpixels": np.where(is_boundary[..., None], 255, view.picture),
        "contrast to the border": stages.contrast,
        "prior": stages.prior,
        "posterior": to_probability(objectness.ObjectnessMethod(load_packaged_bing()).update(view)),
    }
    save_image_grid("objectness", tiles, 3)


if __name__ == "__main__":
    results = list(salstream.stream(CLIP_PATH))
    save_animation(results)
    style_tiles = {style: create_renderer(style)(results[40]).to_bgr() for style in STYLE_OPACITIES}
    save_image_grid("styles", style_tiles, 4)
    save_method_stages(results[:41])
