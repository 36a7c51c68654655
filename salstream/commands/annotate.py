"""Draws saliency overlays on a video or an image."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from salstream.frame import Frame
from salstream.jobs.frame_loop import AnalysisStages, render_video
from salstream.jobs.job import define_job
from salstream.jobs.options import BackgroundOptions, VideoOutputOptions
from salstream.jobs.outputs import OutputTransaction
from salstream.jobs.planning import OutputNaming
from salstream.jobs.progress import Progress, ProgressCallback
from salstream.media.decoding.background import list_background_files, open_background
from salstream.media.decoding.reader import VideoReader
from salstream.media.encoding.formats import get_container_format
from salstream.media.images import (
    ALPHA_SUFFIXES,
    check_image_suffix,
    is_image_path,
    read_image,
    write_image,
)
from salstream.rendering import (
    CHROMA_KEY_GREEN,
    create_renderer,
    resolve_default_style,
    validate_styles,
)
from salstream.rendering.compositing import Renderer


@dataclass(frozen=True, kw_only=True)
class AnnotateOptions(VideoOutputOptions, BackgroundOptions):
    def get_extra_inputs(self) -> list[Path]:
        return list_background_files(self.background)

    @contextmanager
    def open_renderer(self, *, has_alpha: bool) -> Iterator[Renderer]:
        with open_background(self.background) as background:
            style = resolve_default_style(background, self.style)
            key_color = None if has_alpha else CHROMA_KEY_GREEN
            yield create_renderer(style, self.opacity, key_color, background=background)


def _get_output_name(source: Path, options: AnnotateOptions) -> str:
    if not is_image_path(source):
        return f"{source.stem}.saliency.{options.format}"
    suffix = ".png" if "cutout" in validate_styles(options.style) else source.suffix.lower()
    return f"{source.stem}.saliency{suffix}"


@define_job(AnnotateOptions, OutputNaming(_get_output_name, accepts_images=True))
def annotate(
    source: Path,
    outputs: OutputTransaction,
    options: AnnotateOptions,
    report_progress: ProgressCallback,
) -> None:
    """Draw saliency overlays on videos or images, preserving audio and frame timestamps.

    `style` may also be a list of styles or a callable, as in `draw`. A `background` of three
    numbers is an RGB color.

    Parameters
    ----------
    source : str, path, or list of str or path
        Video files, image files, or directories of them.
    output : str or path, optional
        The output file or directory. The default is ``<stem>.saliency.mp4`` in the input's
        directory, with an image extension for an image.

    Returns
    -------
    output : Path or list of Path
        The output path, or a list of paths if `source` is a list or a directory of videos.

    Raises
    ------
    OptionError
        If an option or the output extension is invalid.
    InputError
        If an input is missing or is not a readable video or image.
    OutputError
        If the output is an input, cannot be written, or exists and `overwrite` is False.

    Examples
    --------
    >>> salstream.annotate("clip.mp4", "out.mp4", style="spotlight", progress=print)
    """
    if is_image_path(source):
        _annotate_image(source, outputs, options)
        report_progress(Progress(source.name, 1, 1, 1, "images"))
        return
    # A custom style may read `result.index`, so it requires exact frame indices.
    has_custom_style = any(map(callable, validate_styles(options.style)))
    has_alpha = get_container_format(outputs.path).alpha_codec is not None
    with (
        options.open_renderer(has_alpha=has_alpha) as renderer,
        VideoReader(source, options.get_time_ranges(), exact_indices=has_custom_style) as reader,
        outputs,
    ):
        temporary_path = outputs.stage_file(outputs.path)
        render_video(
            reader,
            AnalysisStages.from_estimator(options.create_estimator()),
            renderer,
            output=outputs.path,
            temporary_path=temporary_path,
            encoder_settings=options.get_encoder_settings(),
            report_progress=report_progress,
            label=source.name,
        )


def _annotate_image(source: Path, outputs: OutputTransaction, options: AnnotateOptions) -> None:
    output = outputs.path
    check_image_suffix(output)
    frame = Frame(read_image(source))
    with (
        options.open_renderer(has_alpha=output.suffix.lower() in ALPHA_SUFFIXES) as renderer,
        outputs,
    ):
        temporary_path = outputs.stage_file(output)
        write_image(
            renderer(options.create_estimator().process_frame(frame)), temporary_path, output.suffix
        )
