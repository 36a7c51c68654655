"""Scores the maps of an estimator, or precomputed maps, on a labeled dataset."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from time import perf_counter
from typing import Any

import cv2

from salstream.arrays import Array, get_size
from salstream.errors import InputError
from salstream.estimator import Estimator
from salstream.evaluation.datasets import (
    FaceLabeledClip,
    ImageIndex,
    LabeledClip,
    LabeledImages,
    LabeledSequence,
    read_mask,
)
from salstream.evaluation.metrics import (
    RunningMeans,
    Scores,
    aggregate_clip_metrics,
    aggregate_image_metrics,
    compute_boundary_f,
    compute_flicker_terms,
    compute_mask_metrics,
)
from salstream.evaluation.person_metrics import aggregate_person_metrics, compute_person_metrics
from salstream.media.images import read_image


def score_dataset(
    sequences: list[LabeledSequence], map_source: Estimator | Path, on_frame: Callable[[], None]
) -> Scores:
    """Score the output of `find_sequences`. `on_frame` is called after each scored frame."""
    clips = [sequence for sequence in sequences if isinstance(sequence, LabeledClip)]
    if not clips:
        [images] = sequences
        means = score_sequence(images, map_source, on_frame)
        _require_foreground([means], images.mask_directory)
        return aggregate_image_metrics(means)
    means_by_clip = {}
    for clip in clips:
        clip_source = map_source
        # The maps of a single clip may be directly in `map_source`, without a subdirectory.
        if isinstance(map_source, Path) and (len(clips) > 1 or (map_source / clip.name).is_dir()):
            clip_source = map_source / clip.name
        means_by_clip[clip.name] = score_sequence(clip, clip_source, on_frame)
    if isinstance(clips[0], FaceLabeledClip):
        return aggregate_person_metrics(means_by_clip)
    _require_foreground(means_by_clip.values(), clips[0].mask_directory)
    return aggregate_clip_metrics(means_by_clip)


def _require_foreground(all_means: Iterable[dict[str, Any]], mask_directory: Path) -> None:
    if not any("f" in means for means in all_means):
        raise InputError(f"{mask_directory}: every scored mask is empty")


def score_sequence(
    sequence: LabeledSequence,
    map_source: Estimator | Path,
    on_frame: Callable[[], None] = lambda: None,
) -> dict[str, Any]:
    """Return the mean metrics of `sequence`. `map_source` is an estimator or a map directory."""
    running_means, is_precomputed = RunningMeans(), isinstance(map_source, Path)
    maps = (
        _read_maps(sequence, map_source)
        if isinstance(map_source, Path)
        else _compute_maps(sequence, map_source, running_means)
    )
    if isinstance(sequence, FaceLabeledClip):
        for stem, saliency_map in maps:
            for values in compute_person_metrics(saliency_map, sequence.faces[stem]):
                running_means.add_values(values)
            on_frame()
        return running_means.get_means()
    masks, previous = ImageIndex(sequence.mask_directory, "mask"), None
    for stem, saliency_map in maps:
        mask = read_mask(masks[stem])
        if mask.shape != saliency_map.shape:
            mask_size, map_size = (
                "x".join(map(str, get_size(array))) for array in (mask, saliency_map)
            )
            raise InputError(
                f"{masks[stem]}: the mask is {mask_size}, but its "
                f"{'map' if is_precomputed else 'image'} is {map_size}"
            )
        running_means.add_values(compute_mask_metrics(saliency_map, mask))
        if isinstance(sequence, LabeledImages):
            running_means.add_values(compute_boundary_f(saliency_map, mask))
        elif previous:
            running_means.add_values(compute_flicker_terms(saliency_map, mask, *previous))
        previous = saliency_map, mask
        on_frame()
    return running_means.get_means()


def _list_scored_stems(sequence: LabeledSequence) -> list[str]:
    """Return the stems, without a clip's first and last frames, as in the DAVSOD protocol."""
    return sequence.list_stems()[1:-1] if type(sequence) is LabeledClip else sequence.list_stems()


def _compute_maps(
    sequence: LabeledSequence, estimator: Estimator, running_means: RunningMeans
) -> Iterator[tuple[str, Array]]:
    estimator.reset()
    masks = (
        None
        if isinstance(sequence, FaceLabeledClip)
        else ImageIndex(sequence.mask_directory, "mask")
    )
    remaining_stems = set(_list_scored_stems(sequence))
    for frame, stem in sequence.read_frames():
        if masks:
            masks[stem]  # raises InputError if the mask is missing
        if isinstance(sequence, LabeledImages):
            estimator.reset()
        start_time = perf_counter()
        saliency_map = estimator.process_frame(frame).get_uint8_map()
        running_means.add_values({"ms": 1000 * (perf_counter() - start_time)})
        if stem in remaining_stems:
            remaining_stems.remove(stem)
            yield stem, saliency_map
    if remaining_stems and not masks:
        raise InputError(
            f"{sequence.source_path}: frame {int(min(remaining_stems))} has a face box, "
            "but is not in the video"
        )
    if remaining_stems and masks:
        raise InputError(
            f"{masks[min(remaining_stems)]}: no matching frame in {sequence.source_path}"
        )


def _read_maps(sequence: LabeledSequence, directory: Path) -> Iterator[tuple[str, Array]]:
    maps = ImageIndex(directory, "map")
    for stem in _list_scored_stems(sequence):
        yield stem, cv2.cvtColor(read_image(maps[stem]).to_bgr(), cv2.COLOR_BGR2GRAY)
