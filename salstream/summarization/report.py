"""Writes `report.html`, a single page that works offline and contains no directory name."""

import json
import os
from base64 import b64encode
from bisect import bisect_left
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

import cv2

from salstream.summarization.frame_table import FrameTable
from salstream.summarization.otio import strip_media_directories
from salstream.summarization.thumbnails import (
    compute_peak_scores,
    decode_jpeg,
    downscale_to_fit,
    format_timestamp,
)

_SOURCE_SCRIPT_NAME = "report-source.js"
_CHART_POINT_COUNT = 1000
_MAX_THUMBNAIL_SIDE_PIXELS = 480
_CODEC_NAMES = {"h264": "H.264", "prores": "ProRes", "mpeg4": "MPEG-4", "mpeg2video": "MPEG-2"}


@dataclass(frozen=True)
class SourceVideoInfo:
    """The properties of the input that the page needs to play it, or to report a failure."""

    url: str
    """The URL relative to the page. It may contain directory names, which the page must not."""
    offset: float
    """The browser's `currentTime` at the first frame, in seconds."""
    codec: str
    duration: float | None
    """The duration of the whole file in seconds, or None if it is unknown."""
    is_excerpt: bool


def write_report(
    directory: Path,
    summary: dict[str, Any],
    table: FrameTable,
    video: SourceVideoInfo,
    notices: list[str],
) -> None:
    """Write the page to `directory`, which must already contain the keyframes and the timeline."""
    from jinja2 import Environment, FileSystemLoader  # slow to import

    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    duration, timeline_path = table.end - table.start, directory / "highlights.otio"
    environment.filters["timestamp"] = format_timestamp
    environment.filters["chart_x"] = lambda time: round(100 * (time - table.start) / duration, 3)
    scores = compute_peak_scores(table.times, table.scores, table.end, _CHART_POINT_COUNT).tolist()
    frame_side = max(summary["width"], summary["height"])
    public_url = _get_public_url(video.url)
    needs_script = public_url != video.url
    if needs_script:
        statement = f'document.getElementById("source").src = {json.dumps(video.url)};\n'
        (directory / _SOURCE_SCRIPT_NAME).write_text(statement, "utf-8")
    public_timeline = (
        strip_media_directories(timeline_path.read_bytes()) if summary["highlights"] else b""
    )
    page = environment.get_template("report.html").render(
        summary,
        video=replace(video, url=public_url),
        source_script_name=_SOURCE_SCRIPT_NAME if needs_script else None,
        codec=_CODEC_NAMES.get(video.codec, video.codec.upper()),
        notices=notices,
        scores=[round(score, 2) for score in scores],
        curve=" ".join(
            f"{100 * index / (_CHART_POINT_COUNT - 1):.1f},{100 - 98 * score:.1f}"
            for index, score in enumerate(scores)
        ),
        thumbnails=[
            _encode_thumbnail(directory / keyframe["file"], frame_side)
            for keyframe in summary["keyframes"]
        ],
        find_best_keyframe=lambda interval: _find_best_keyframe(summary["keyframes"], interval),
        # The timeline is embedded: a browser displays a linked local file instead of saving it.
        timeline_base64=b64encode(public_timeline).decode(),
        frame_seconds=duration / len(table),
    )
    (directory / "report.html").write_text(page, "utf-8", errors="replace")


def get_source_url(source: Path, directory: Path) -> str:
    """Return the URL of `source`, relative to `directory` if possible, so both can be moved."""
    source, directory = source.parent.resolve() / source.name, directory.resolve()
    if source.anchor != directory.anchor:
        return source.as_uri()
    return quote(os.fsencode(Path(os.path.relpath(source, directory)).as_posix()))


def _get_public_url(url: str) -> str:
    """Return `url` if it names no directory, or else only its file name."""
    *directories, file_name = url.split("/")
    return url if set(directories) <= {".."} else file_name


def _find_best_keyframe(keyframes: list[dict[str, Any]], interval: dict[str, Any]) -> int | None:
    start, stop = (
        bisect_left(keyframes, interval[key], key=lambda keyframe: keyframe["time"])
        for key in ("start", "end")
    )
    return max(range(start, stop), key=lambda index: keyframes[index]["score"], default=None)


def _encode_thumbnail(path: Path, frame_side: int) -> str:
    """Return a base64 JPEG thumbnail of `path`, whose longer side is `frame_side` pixels."""
    image = decode_jpeg(path.read_bytes(), frame_side / _MAX_THUMBNAIL_SIDE_PIXELS)
    assert image is not None
    jpeg = cv2.imencode(
        ".jpg", downscale_to_fit(image, _MAX_THUMBNAIL_SIDE_PIXELS), [cv2.IMWRITE_JPEG_QUALITY, 80]
    )[1]
    return b64encode(jpeg.data).decode()
