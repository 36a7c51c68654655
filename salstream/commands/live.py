"""The `live` command: renders a live source to a window, browser, file or virtual camera."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from time import monotonic

from salstream.errors import OptionError, import_extra
from salstream.frame import PlanarImage
from salstream.jobs.opencv_threads import limit_opencv_threads
from salstream.jobs.options import (
    BackgroundOptions,
    EncodingOptions,
    PathArg,
    SourceOptions,
    TimeArg,
    create_range_validator,
    define_option,
    parse_seconds,
    validate_source,
)
from salstream.jobs.outputs import check_replaceable, stage_single_file
from salstream.jobs.public_api import accept_options_with_default_source
from salstream.media.capture.sources import SourceArg, get_source_path
from salstream.media.decoding.background import list_background_files, open_background
from salstream.media.display.virtual_camera import VirtualCamera
from salstream.media.display.window import Window
from salstream.media.encoding.formats import get_container_format
from salstream.media.encoding.writer import VideoWriter
from salstream.media.images import write_image
from salstream.pipeline import Pipeline
from salstream.preview.recording_lock import lock_recording
from salstream.preview.recording_output import RecordingOutput
from salstream.preview.session import LiveOutput, LiveSession
from salstream.preview.virtual_camera_output import VirtualCameraOutput
from salstream.preview.window_output import WindowOutput
from salstream.rendering import resolve_default_style
from salstream.rendering.compositing import DEFAULT_BLUR_STRENGTH

_POLL_SECONDS = 0.05
_VIRTUAL_CAMERA_FPS = 30


@dataclass(frozen=True, kw_only=True)
class LiveOptions(EncodingOptions, BackgroundOptions, SourceOptions):
    record: PathArg | None = define_option(
        None, "Record the video with its overlay to this file.", None, "FILE"
    )
    overwrite: bool = define_option(False, "Replace an existing recording.")
    duration: TimeArg | None = define_option(None, "Stop after this duration.", parse_seconds, "T")
    blur: float = define_option(
        DEFAULT_BLUR_STRENGTH,
        "Strength of the blur style.",
        create_range_validator(0, 1),
        "0..1",
    )
    virtual_camera: bool = define_option(False, "Send the video to a virtual camera.")
    window: bool | None = define_option(
        None, "Show a window. Enabled by default unless --web is given."
    )
    web: bool = define_option(False, "Serve the preview over HTTP and print its URL.")
    host: str = define_option("127.0.0.1", "The address that --web listens on.", None, "ADDRESS")
    port: int = define_option(
        0,
        "The port that --web listens on; 0 selects a free port.",
        create_range_validator(0, 65535),
        "N",
    )

    @property
    def has_window(self) -> bool:
        return not self.web if self.window is None else self.window


@accept_options_with_default_source(LiveOptions)
def live(source: SourceArg | None, options: LiveOptions) -> None:
    """Preview a camera, a network stream or a file, record it, or send it to a virtual camera.

    Parameters
    ----------
    source : int, str or path, optional
        A camera number or device path, a stream URL, or a video file. The default is the first
        camera.

    Returns
    -------
    None
        Returns when the source ends, `duration` has elapsed, or the user quits.

    Raises
    ------
    OptionError
        If an option is invalid, or there is neither an output nor a `duration`.
    InputError
        If the source cannot be opened, or a camera stops delivering frames.
    OutputError
        If the recording exists without `overwrite`, is locked, or cannot be written.
    SetupError
        If a display, an extra or a virtual camera driver is missing, or `port` is in use.

    Examples
    --------
    >>> salstream.live(0, style="blur", record="me.mp4", duration=10)
    """
    source = None if source is None else validate_source(source)
    if not any(
        (options.has_window, options.web, options.record, options.virtual_camera, options.duration)
    ):
        raise OptionError("--no-window needs --record, --web, --virtual-camera or --duration")
    with ExitStack() as stack:
        background = stack.enter_context(open_background(options.background, live=True))
        style = replace(options, style=resolve_default_style(background, options.style))
        session = LiveSession(options.open_source(source), options, style, background)
        stack.callback(session.method_switcher.close)
        stream_outputs = _open_stream_outputs(source, options, stack)
        displays = _open_displays(session, options, stack)
        stack.enter_context(limit_opencv_threads())
        pipeline = stack.enter_context(
            Pipeline(session.source, session.process_frame, session.render_frame)
        )
        end_time = None
        for rendered in pipeline.poll_results(_POLL_SECONDS):
            session.dropped_frame_count = pipeline.dropped_frame_count
            session.accept_frame(rendered)
            if rendered and end_time is None and options.duration is not None:
                end_time = rendered.frame.arrival_time + float(options.duration)
            for output in displays:
                output.show_frame(rendered)
            if rendered:
                session.record_frame_timing(rendered)
            for output in stream_outputs:
                output.show_frame(rendered)
            if session.is_finished or (end_time is not None and monotonic() >= end_time):
                break


def _open_displays(
    session: LiveSession, options: LiveOptions, stack: ExitStack
) -> list[LiveOutput]:
    displays: list[LiveOutput] = []
    if options.has_window:
        displays.append(WindowOutput(stack.enter_context(Window()), session, _save_snapshot))
    if options.web:
        import_extra("aiohttp", "web")
        from salstream.preview.web_output import WebOutput

        web_output = stack.enter_context(WebOutput(session, options.host, options.port))
        print(web_output.url, flush=True)
        displays.insert(0, web_output)
    return displays


def _open_stream_outputs(
    source: SourceArg | None, options: LiveOptions, stack: ExitStack
) -> list[LiveOutput]:
    """Open the virtual camera before the recording, so a setup error overwrites no file."""
    outputs: list[LiveOutput] = []
    if options.virtual_camera:
        outputs.append(
            stack.enter_context(
                VirtualCameraOutput(VirtualCamera(options.fps or _VIRTUAL_CAMERA_FPS))
            )
        )
    if options.record:
        outputs.append(stack.enter_context(_open_recording(Path(options.record), source, options)))
    return outputs


def _save_snapshot(image: PlanarImage, path: Path) -> None:
    with stage_single_file(path, [], overwrite=False) as temporary_path:
        write_image(image, temporary_path, path.suffix)


@contextmanager
def _open_recording(
    path: Path, source: SourceArg | None, options: LiveOptions
) -> Iterator[RecordingOutput]:
    """Lock `path` and open its writer. An existing file is intact until the first frame."""
    if not get_container_format(path).audio_codec:
        raise OptionError(f"{path}: a recording must be .mp4, .mov, .mkv or .webm")
    input_paths = [
        *filter(None, [get_source_path(source)]),
        *list_background_files(options.background),
    ]
    check_replaceable([path], input_paths, options.overwrite)
    with (
        lock_recording(path, options.overwrite),
        VideoWriter(path, path, options.get_encoder_settings(is_live=True)) as writer,
    ):
        yield RecordingOutput(writer)
