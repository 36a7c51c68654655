"""Writes the highlight segments as an OpenTimelineIO timeline, for video editors."""

import json
from pathlib import Path
from typing import Any

from salstream.media.decoding.metadata import VideoMetadata
from salstream.media.time_ranges import TimeRange


def write_otio_timeline(
    path: Path,
    source: Path,
    segments: list[TimeRange],
    metadata: VideoMetadata,
    source_seconds: float,
) -> None:
    """Write one clip per segment to `path`. `source_seconds` is the duration of all of `source`."""
    name = source.stem.encode(errors="replace").decode()
    media_reference = _create_object(
        "ExternalReference.1",
        source.name.encode(errors="replace").decode(),
        available_range=_create_time_range((0, source_seconds), metadata),
        available_image_bounds=None,
        target_url=source.absolute().as_uri(),
    )
    clips = [
        _create_item(
            "Clip.2",
            f"{name} {number}",
            source_range=_create_time_range(segment, metadata),
            media_references={"DEFAULT_MEDIA": media_reference},
            active_media_reference_key="DEFAULT_MEDIA",
        )
        for number, segment in enumerate(segments, 1)
    ]
    # A clip cannot select an audio stream, so a second audio track would duplicate the first.
    # Kdenlive puts the last track at the bottom.
    kinds = ["Video", "Audio"] if metadata.audio_tracks else ["Video"]
    tracks = [_create_item("Track.1", f"{kind} 1", children=clips, kind=kind) for kind in kinds]
    timeline = _create_object(
        "Timeline.1",
        f"{name} highlights",
        global_start_time=_create_rational_time(0, metadata),
        tracks=_create_item("Stack.1", "tracks", children=tracks),
    )
    path.write_bytes(_serialize_timeline(timeline).encode())


def strip_media_directories(timeline: bytes) -> bytes:
    """Return `timeline` with each `target_url` reduced to its file name, as a relative URL."""

    def strip_directories(node: dict[str, Any]) -> dict[str, Any]:
        if "target_url" in node:
            node["target_url"] = node["target_url"].rpartition("/")[2]
        return node

    return _serialize_timeline(json.loads(timeline, object_hook=strip_directories)).encode()


def _serialize_timeline(timeline: dict[str, Any]) -> str:
    return json.dumps(timeline, indent=4, ensure_ascii=False)


def _create_object(schema: str, name: str, **fields: Any) -> dict[str, Any]:
    return {"OTIO_SCHEMA": schema, "metadata": {}, "name": name} | fields


def _create_item(schema: str, name: str, **fields: Any) -> dict[str, Any]:
    return (
        _create_object(schema, name, source_range=None, effects=[], markers=[], enabled=True)
        | fields
    )


def _create_time_range(time_range: TimeRange, metadata: VideoMetadata) -> dict[str, Any]:
    """Use whole frames, offset by the timecode: editors round start and duration separately."""
    start, end = (round(time * metadata.frame_rate) for time in time_range)
    start_frame = metadata.timecode.frame_count if metadata.timecode else 0
    return {
        "OTIO_SCHEMA": "TimeRange.1",
        "duration": _create_rational_time(max(end - start, 1), metadata),
        "start_time": _create_rational_time(start_frame + start, metadata),
    }


def _create_rational_time(frame_count: int, metadata: VideoMetadata) -> dict[str, Any]:
    """`rate` is not rounded: Kdenlive selects its profile by comparing it with the exact rate."""
    return {
        "OTIO_SCHEMA": "RationalTime.1",
        "rate": float(metadata.frame_rate),
        "value": float(frame_count),
    }
