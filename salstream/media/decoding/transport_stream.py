"""Detects overwritten regions of an MPEG-TS file, which FFmpeg's demuxer skips without an error."""

from pathlib import Path

_SYNC_BYTE = b"\x47"
# A transport packet starts with the sync byte and has at most 204 bytes. Where two captures are
# concatenated, a partial packet can follow a complete one.
_MAX_SYNC_DISTANCE_BYTES = 2 * 204
_MAX_SCAN_BYTES = 1 << 23


def has_sync_loss(path: Path, start: int, end: int) -> bool:
    """Return True if the byte range from `start` to `end` holds data outside transport packets."""
    with path.open("rb") as file:
        file.seek(start)
        data = file.read(min(max(end - start, 0), _MAX_SCAN_BYTES))
    return max(map(len, data.split(_SYNC_BYTE))) >= _MAX_SYNC_DISTANCE_BYTES
