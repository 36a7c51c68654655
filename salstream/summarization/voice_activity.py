"""Detects speech, loud intervals, and the pauses at which a highlight video may be cut."""

import numpy as np

from salstream.arrays import Array
from salstream.media.decoding.loudness import LOUDNESS_RATE_HZ, Loudness
from salstream.media.time_ranges import TimeRange

_MIN_AUDIBLE_DB = -60
_MIN_DYNAMIC_RANGE_DB = 12  # audio with a smaller range is stationary, and has no speech
_MAX_SPEECH_RANGE_DB = 32  # from the peak level down to the quietest word
_MIN_SYLLABLE_MODULATION_DB = 1.5
_LOUDNESS_RANGE_DB = 15
_MIN_PAUSE_SECONDS = 0.19  # a stop consonant within a word is shorter
_PAUSE_MARGIN_SECONDS = 0.15
_LONG_PAUSE_SECONDS = 0.8
# Audio without a pause for longer than a phrase may be cut at the minimum level of each window.
_MAX_PHRASE_SECONDS, _CUT_SEARCH_WINDOW_SECONDS = 8.0, 2.0


class VoiceActivity:
    """Energy-based voice activity detection for the time range from `start` to `end`.

    If `loudness` is None or stationary, the whole range is a pause, with zero speech and loudness.
    """

    def __init__(self, loudness: Loudness | None, start: float, end: float) -> None:
        self._start_time = loudness.start if loudness else start
        self._is_speech: Array = np.zeros(1)
        self._relative_loudness: Array = np.zeros(1)
        self._pauses = np.array([[start, end]])
        if loudness is None:
            return
        speech_db = _compute_moving_average(loudness.speech_db, 0.03)
        if (threshold := _estimate_threshold(speech_db)) is None:
            return
        # The level of speech is modulated several times per second, unlike wind or engine noise.
        envelope = np.maximum(_compute_moving_average(speech_db, 0.05), threshold)
        modulation = _compute_moving_average(
            np.abs(envelope - _compute_moving_average(envelope, 0.3)), 0.5
        )
        is_audible = _compute_moving_average(speech_db > threshold, 0.3) > 0.2
        self._is_speech = is_audible & (modulation > _MIN_SYLLABLE_MODULATION_DB)
        median_db, peak_db = np.quantile(loudness.overall_db, [0.5, 0.99]).tolist()
        floor_db = max(median_db, peak_db - _LOUDNESS_RANGE_DB)
        self._relative_loudness = ((loudness.overall_db - floor_db) / _LOUDNESS_RANGE_DB).clip(0, 1)
        is_quiet = speech_db <= threshold
        # Fricatives such as "s" and "f" are above the speech band, and would be detected as pauses.
        overall_db = _compute_moving_average(loudness.overall_db, 0.03)
        if (overall_threshold := _estimate_threshold(overall_db)) is not None:
            is_quiet &= overall_db <= overall_threshold
        self._pauses = self._find_pauses(speech_db, is_quiet, start, end)

    def get_speech_fraction(self, time_range: TimeRange) -> float:
        """Return the fraction of `time_range` that contains speech-like audio."""
        return self._compute_mean(self._is_speech, time_range)

    def get_mean_loudness(self, time_range: TimeRange) -> float:
        """Return a value from 0, at the file's typical level, to 1, at its peak level."""
        return self._compute_mean(self._relative_loudness, time_range)

    def list_silence_boundaries(self) -> list[float]:
        """Return the start and end times of the pauses longer than `_LONG_PAUSE_SECONDS`."""
        long_pauses = self._pauses[np.diff(self._pauses).ravel() > _LONG_PAUSE_SECONDS]
        return list(long_pauses.ravel().tolist())

    def find_nearest_pause(self, time: float) -> float:
        return min(
            self.find_pause_before(time),
            self.find_pause_after(time),
            key=lambda pause_time: abs(pause_time - time),
        )

    def find_pause_before(self, time: float) -> float:
        index = max(int(np.searchsorted(self._pauses[:, 0], time, "right")) - 1, 0)
        return float(np.clip(time, *self._pauses[index]))

    def find_pause_after(self, time: float) -> float:
        index = min(int(np.searchsorted(self._pauses[:, 1], time)), len(self._pauses) - 1)
        return float(np.clip(time, *self._pauses[index]))

    def _get_sample_index(self, time: float) -> int:
        return max(round((time - self._start_time) * LOUDNESS_RATE_HZ), 0)

    def _compute_mean(self, values: Array, time_range: TimeRange) -> float:
        start, stop = map(self._get_sample_index, time_range)
        return float(values[start:stop].sum() / max(stop - start, 1))

    def _find_pauses(self, level_db: Array, is_quiet: Array, start: float, end: float) -> Array:
        """Return sorted (N, 2) time ranges, each shrunk by up to `_PAUSE_MARGIN_SECONDS` a side."""
        padding = np.ones(max(self._get_sample_index(end) - len(is_quiet), 0), bool)
        edges = np.flatnonzero(np.diff(np.append(is_quiet, padding), prepend=False, append=False))
        quiet_ranges = self._start_time + edges.reshape(-1, 2) / LOUDNESS_RATE_HZ
        pauses = [(start, start)]
        for quiet_start, quiet_end in quiet_ranges.tolist():
            if quiet_end - quiet_start >= _MIN_PAUSE_SECONDS:
                margin = min(_PAUSE_MARGIN_SECONDS, (quiet_end - quiet_start) / 2)
                pauses += self._find_level_minima(level_db, pauses[-1][1], quiet_start)
                pauses.append((quiet_start + margin, quiet_end - margin))
        pauses += [*self._find_level_minima(level_db, pauses[-1][1], end), (end, end)]
        return np.asfortranarray(np.clip(pauses, start, end))

    def _find_level_minima(self, level_db: Array, start: float, end: float) -> list[TimeRange]:
        """Return zero-length pauses, one per window, if the range exceeds `_MAX_PHRASE_SECONDS`."""
        if end - start <= _MAX_PHRASE_SECONDS:
            return []
        start_index = self._get_sample_index(start)
        window = round(_CUT_SEARCH_WINDOW_SECONDS * LOUDNESS_RATE_HZ)
        smoothed = _compute_moving_average(
            level_db[start_index : self._get_sample_index(end)], 0.12
        )
        offsets = smoothed[: len(smoothed) // window * window].reshape(-1, window).argmin(axis=1)
        indices = start_index + offsets + window * np.arange(len(offsets))
        times = self._start_time + indices / LOUDNESS_RATE_HZ
        return [(time, time) for time in times.clip(start, end).tolist()]


def _estimate_threshold(level_db: Array) -> float | None:
    """Return a level between the noise floor and the peak, or None if inaudible or stationary.

    The peak excludes at most the loudest 5 s, so that a little speech in an hour is detected.
    """
    count = len(level_db)
    ranks = [count // 20, count - min(count // 50, LOUDNESS_RATE_HZ * 5) - 1]
    floor_db, peak_db = np.partition(level_db, ranks)[ranks].tolist()
    if peak_db < _MIN_AUDIBLE_DB or peak_db - floor_db < _MIN_DYNAMIC_RANGE_DB:
        return None
    return max(floor_db + 0.25 * (peak_db - floor_db), peak_db - _MAX_SPEECH_RANGE_DB)


def _compute_moving_average(values: Array, window_seconds: float) -> Array:
    radius = round(window_seconds * LOUDNESS_RATE_HZ) // 2
    padded = np.pad(values.astype(np.float32), radius, "edge")
    return np.convolve(padded, np.full(2 * radius + 1, 1 / (2 * radius + 1), np.float32), "valid")
