"""SMPTE timecode, which video editors use to address the frames of a camera file."""

import re
from dataclasses import dataclass
from fractions import Fraction
from typing import Self

_TIMECODE_PATTERN = re.compile(r"([0-9]{1,2}):([0-5][0-9]):([0-5][0-9])([:;.,])([0-9]{1,3})")


@dataclass(frozen=True)
class Timecode:
    frame_count: int
    """Number of frames since 00:00:00:00."""
    frame_rate: Fraction
    drop_frame: bool = False
    """If True, each minute but every tenth skips its first frame numbers, to match real time."""

    @classmethod
    def from_string(cls, text: str, frame_rate: Fraction) -> Self | None:
        """Parse HH:MM:SS:FF, or HH:MM:SS;FF for drop-frame. Return None if `text` is invalid."""
        if not (match := _TIMECODE_PATTERN.fullmatch(text.strip())):
            return None
        hours, minutes, seconds, frames = map(int, match.group(1, 2, 3, 5))
        minutes += 60 * hours
        drop_frame = match[4] != ":" and round(frame_rate) % 30 == 0
        dropped_count = (
            _count_dropped_numbers(frame_rate) * (minutes - minutes // 10) if drop_frame else 0
        )
        return cls(
            (60 * minutes + seconds) * round(frame_rate) + frames - dropped_count,
            frame_rate,
            drop_frame,
        )

    def add_seconds(self, seconds: float) -> Self:
        return type(self)(
            self.frame_count + round(seconds * self.frame_rate), self.frame_rate, self.drop_frame
        )

    def __str__(self) -> str:
        frame_number, nominal_fps = self.frame_count, round(self.frame_rate)
        if self.drop_frame:
            dropped_count = _count_dropped_numbers(self.frame_rate)
            ten_minute_count, remainder = divmod(
                frame_number, 600 * nominal_fps - 9 * dropped_count
            )
            frame_number += dropped_count * (
                9 * ten_minute_count
                + max(remainder - dropped_count, 0) // (60 * nominal_fps - dropped_count)
            )
        seconds, frames = divmod(frame_number, nominal_fps)
        clock_time = f"{seconds // 3600 % 24:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
        return f"{clock_time}{';' if self.drop_frame else ':'}{frames:02}"


def _count_dropped_numbers(frame_rate: Fraction) -> int:
    """Return how many frame numbers are skipped at a minute's start: 2 at 29.97 fps, 4 at 59.94."""
    return round(frame_rate) // 15
