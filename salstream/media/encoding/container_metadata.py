"""Copies container-level metadata from an input: chapters, the timecode and fonts."""

from fractions import Fraction
from pathlib import PurePath
from typing import TYPE_CHECKING

from av.container import InputContainer, OutputContainer
from av.stream import AttachmentStream

from salstream.media.tags import sanitize_text
from salstream.media.time_ranges import TimeRanges
from salstream.media.timecode import Timecode

if TYPE_CHECKING:  # `Chapter` exists only in PyAV's type stubs
    from av.container.core import Chapter

_FONT_SUFFIXES = (".ttf", ".otf", ".ttc", ".otc", ".woff", ".woff2")
_MILLISECOND = Fraction(1, 1000)


def copy_chapters(
    source: InputContainer,
    output: OutputContainer,
    start_time: float,
    time_ranges: TimeRanges,
    audio_lead_seconds: float,
) -> None:
    """Copy the chapters of `source`, trimmed to `time_ranges`. Only the title tag is kept."""
    chapters: list[Chapter] = []
    for chapter in sorted(
        source.chapters(), key=lambda chapter: chapter["start"] * (chapter["time_base"] or 0)
    ):
        time_base = float(chapter["time_base"] or 0)
        overlaps = list(
            time_ranges.intersect_range(
                chapter["start"] * time_base - start_time, chapter["end"] * time_base - start_time
            )
        )
        if not overlaps:
            continue
        start = time_ranges.to_output_time(overlaps[0][0]) + (
            audio_lead_seconds if overlaps[0][0] > 0 else 0
        )
        end = (
            time_ranges.to_output_time(overlaps[-1][0])
            + overlaps[-1][1]
            - overlaps[-1][0]
            + audio_lead_seconds
        )
        chapters.append(
            {
                "id": len(chapters) + 1,
                "start": round(start / _MILLISECOND),
                "end": round(end / _MILLISECOND),
                "time_base": _MILLISECOND,
                "metadata": {
                    key: sanitize_text(text)
                    for key, text in chapter["metadata"].items()
                    if key.lower() == "title"
                },
            }
        )
    output.set_chapters(chapters)


def copy_timecode(
    timecode: Timecode | None, output: OutputContainer, time_ranges: TimeRanges
) -> None:
    """Write `timecode`, advanced to the start of the time range.

    Nothing is written for multiple ranges, because a single timecode would be wrong after a cut.
    """
    if timecode and len(time_ranges.ranges) == 1:
        output.metadata["timecode"] = str(timecode.add_seconds(time_ranges.ranges[0][0]))


def is_font(attachment: AttachmentStream) -> bool:
    suffix = PurePath(attachment.name or "").suffix.lower()
    return suffix in _FONT_SUFFIXES or "font" in (attachment.mimetype or "")


def copy_font(font: AttachmentStream, output: OutputContainer) -> None:
    name, mimetype = font.name or "font", font.mimetype or "font/ttf"
    output.add_attachment(sanitize_text(name), sanitize_text(mimetype), font.data)
