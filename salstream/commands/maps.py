"""Saves saliency maps as grayscale PNG files."""

from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from salstream.errors import DamagedInputError, InputError, OptionError
from salstream.frame import Frame
from salstream.jobs.frame_loop import AnalysisStages, process_frames
from salstream.jobs.job import define_job
from salstream.jobs.opencv_threads import limit_opencv_threads
from salstream.jobs.options import FileOptions, create_range_validator, define_option
from salstream.jobs.outputs import OutputTransaction
from salstream.jobs.planning import OutputNaming
from salstream.jobs.progress import Progress, ProgressCallback
from salstream.media.decoding.reader import VideoReader
from salstream.media.images import (
    ImageSequence,
    is_image_path,
    list_images,
    read_image,
    write_gray_png,
)
from salstream.results import Result


@dataclass(frozen=True, kw_only=True)
class MapsOptions(FileOptions):
    fps: float | None = define_option(
        None,
        "Read a directory of images as a sequence with this frame rate.",
        create_range_validator(0.01, 1000),
        "N",
    )


def _get_output_name(source: Path, options: MapsOptions) -> str:
    return source.absolute().stem


@define_job(MapsOptions, OutputNaming(_get_output_name, is_directory=True, accepts_images=True))
def maps(
    source: Path,
    outputs: OutputTransaction,
    options: MapsOptions,
    report_progress: ProgressCallback,
) -> None:
    """Save the saliency maps of videos, images or image directories as 8-bit PNG files.

    Each map is a grayscale image of the frame's size, with saliency in [0, 1] scaled to [0, 255].

    Parameters
    ----------
    source : str, path, or list of str or path
        Video files, image files, or directories of them.
    output : str or path
        The output directory. It receives ``00000.png``, ... by frame index for a video, and
        ``<stem>.png`` for an image.

    Returns
    -------
    output : Path or list of Path
        The output directory, or a list of them if `source` is a list or a directory of videos.

    Raises
    ------
    OptionError
        If an option is invalid, or two images have the same output name.
    InputError
        If an input is missing or is not a readable video or image.
    DamagedInputError
        If only some images of a directory are unreadable. The other maps are written.
    OutputError
        If the output is an input, cannot be written, or exists and `overwrite` is False.

    Examples
    --------
    >>> salstream.maps("clip.mp4", "maps", end=1)
    """
    image_paths = (
        list_images(source) if source.is_dir() else [source] if is_image_path(source) else []
    )
    outputs.protect_inputs(image_paths)
    if image_paths and not (options.fps and source.is_dir()):
        _write_image_maps(image_paths, outputs, options, report_progress)
        return
    time_ranges = options.get_time_ranges()
    with (
        nullcontext(ImageSequence(image_paths, options.fps, time_ranges))
        if image_paths and options.fps
        else VideoReader(source, time_ranges) as reader,
        outputs,
    ):
        directory = outputs.stage_directory(part_pattern=r"\d{5,}\.png", keep_other_ranges=True)
        estimator = options.create_estimator()
        with process_frames(
            reader,
            AnalysisStages.from_estimator(estimator),
            Result.get_uint8_map,
            report_progress,
            source.name,
        ) as frames:
            for frame, uint8_map in frames:
                name = f"{frame.index:05d}.png"
                outputs.check_replaceable(outputs.path / name)
                write_gray_png(uint8_map, directory / name)


def _write_image_maps(
    image_paths: Sequence[Path],
    outputs: OutputTransaction,
    options: MapsOptions,
    report_progress: ProgressCallback,
) -> None:
    """Process independent images: reset the estimator for each, and continue after read errors."""
    stem_counts = Counter(path.stem.casefold() for path in image_paths)
    names = [
        f"{path.stem if stem_counts[path.stem.casefold()] == 1 else path.name}.png"
        for path in image_paths
    ]
    if len({name.casefold() for name in names}) < len(names):
        raise OptionError(
            f"{image_paths[0].parent}: two images have the same output name; rename one"
        )
    estimator, errors = options.create_estimator(), []
    with limit_opencv_threads(), outputs:
        directory = outputs.stage_directory(names)
        for count, (path, name) in enumerate(zip(image_paths, names, strict=True), 1):
            try:
                frame = Frame(read_image(path))
            except InputError as error:
                errors.append(error)
                if len(errors) == len(image_paths):
                    raise
                continue
            estimator.reset()
            write_gray_png(estimator.process_frame(frame).get_uint8_map(), directory / name)
            report_progress(
                Progress(path.parent.name or path.name, count, len(image_paths), count, "images")
            )
    if errors:
        raise DamagedInputError("\n".join(map(str, errors)))
