"""Lays out the part of a set that training never sees, as a set of its own."""

import shutil
from pathlib import Path

from salstream.evaluation.datasets import ImageIndex, LabeledImages, find_sequences
from training.data import split_clips, split_stills


def kept_back(labelled_set: Path, target: Path) -> Path | None:
    """Copies it to `target`, which is replaced. None if the set is too small to spare any."""
    shutil.rmtree(target, ignore_errors=True)
    sequences = find_sequences(labelled_set)
    if isinstance(stills := sequences[0], LabeledImages):
        masks = ImageIndex(stills.mask_directory, "mask")
        for picture in split_stills(stills).kept_back:
            for name, path in (("images", picture), ("masks", masks[picture.stem])):
                (target / name).mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, target / name / path.name)
        return target
    for clip in split_clips(sequences).kept_back:
        if clip.source_path.is_dir():
            _copy(clip.source_path, target / "JPEGImages" / "480p" / clip.name)
            _copy(clip.mask_directory, target / "Annotations" / "480p" / clip.name)
        else:
            _copy(clip.source_path.parent, target / clip.name)
    return target if target.exists() else None


def _copy(folder: Path, target: Path) -> None:
    """Not `copytree`, which would keep a read-only folder read-only."""
    for path in filter(Path.is_file, folder.rglob("*")):
        (copy := target / path.relative_to(folder)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)
