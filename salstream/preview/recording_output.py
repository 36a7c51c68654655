"""Records a live source with wall-clock timestamps, in a file that survives a killed process."""

from dataclasses import replace
from time import monotonic

from salstream.frame import Frame, PlanarImage
from salstream.geometry import Size
from salstream.imgproc.letterbox import letterbox_image
from salstream.media.encoding.writer import VideoWriter
from salstream.preview.session import RenderedFrame

_REPEAT_SECONDS = 0.4


class RecordingOutput:
    def __init__(self, writer: VideoWriter) -> None:
        self._writer = writer
        self._previous: tuple[PlanarImage, Frame] | None = None
        self._size: Size | None = None

    def show_frame(self, rendered: RenderedFrame | None) -> None:
        """Write `rendered`. During a stall, repeat the previous frame so the file keeps growing."""
        if rendered:
            self._size = self._size or rendered.image.size
            self._write_frame(letterbox_image(rendered.image, self._size), rendered.frame)
        elif (
            self._previous
            and (elapsed := monotonic() - self._previous[1].arrival_time) > _REPEAT_SECONDS
        ):
            image, frame = self._previous
            self._write_frame(
                image,
                replace(
                    frame, time=frame.time + elapsed, arrival_time=frame.arrival_time + elapsed
                ),
            )

    def _write_frame(self, image: PlanarImage, frame: Frame) -> None:
        interval = frame.time - self._previous[1].time if self._previous else 0.0
        self._previous = image, frame
        self._writer.write_frame(image, replace(frame, duration=min(max(interval, 0.01), 0.1)))
