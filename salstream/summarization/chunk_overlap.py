"""Compares two chunks on their overlapping frames, to decide if their results can be merged."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from salstream.geometry import Box
from salstream.results import Result

_MIN_OVERLAP_SECONDS, _MAX_OVERLAP_SECONDS = 5.0, 12.0
_WARMUP_SECONDS = 1.0  # until the later chunk has detected every subject
_MIN_MATCH_FRACTION = 0.6  # of each box that must be inside the other


class SubjectSnapshot(NamedTuple):
    id: int
    box: Box
    active: bool


class FrameSnapshot(NamedTuple):
    """The shot and the subjects that one chunk's analysis assigned to a frame."""

    frame_index: int
    time: float
    shot_start: int
    subjects: list[SubjectSnapshot]

    @classmethod
    def from_result(cls, result: Result) -> FrameSnapshot:
        subjects = [
            SubjectSnapshot(subject.id, Box.from_xywh(subject.box), subject.active)
            for subject in result.subjects
        ]
        return cls(result.index, result.time, result.shot_start, subjects)


@dataclass
class ChunkOverlap:
    """One chunk's snapshots of the frames that it shares with an adjacent chunk."""

    snapshots: list[FrameSnapshot] = field(default_factory=list)

    @property
    def frame_range(self) -> range:
        return range(self.snapshots[0].frame_index, self.snapshots[-1].frame_index + 1)

    def agrees_with(self, later: ChunkOverlap) -> bool:
        """Return True if `later` has the same frames, the same shot and the same active subjects.

        The later chunk lacks the history that makes a parked car active, and any occluded track.
        """
        last, first = self.snapshots[-1], later.snapshots[0]
        shot_start = max(last.shot_start, first.frame_index)
        if [snapshot[:2] for snapshot in self.snapshots] != [
            snapshot[:2] for snapshot in later.snapshots
        ] or shot_start != later.snapshots[-1].shot_start:
            return False
        matches = self._match_subjects(later)
        is_active_by_id = {
            subject.id: subject.active
            for snapshot in self.snapshots
            if snapshot.frame_index >= shot_start and snapshot.time >= first.time + _WARMUP_SECONDS
            for subject in snapshot.subjects
        }
        matched_ids = {
            match.id for subject_id, match in matches.items() if is_active_by_id.get(subject_id)
        }
        return all(
            subject_id in matches and matches[subject_id].active
            for subject_id, is_active in is_active_by_id.items()
            if is_active
        ) and all(other.id in matched_ids for other in later.snapshots[-1].subjects if other.active)

    def map_subject_ids(self, later: ChunkOverlap) -> dict[int, int]:
        """Return a mapping from subject IDs in `later` to subject IDs in this chunk."""
        return {match.id: subject_id for subject_id, match in self._match_subjects(later).items()}

    def _match_subjects(self, later: ChunkOverlap) -> dict[int, SubjectSnapshot]:
        """Map each subject ID to the subject of `later` that overlaps its last box.

        The most recent match is the last entry.
        """
        matches: dict[int, SubjectSnapshot] = {}
        for snapshot, later_snapshot in zip(self.snapshots, later.snapshots, strict=True):
            for subject in snapshot.subjects:
                matches.pop(subject.id, None)
                overlaps = {
                    other: _compute_mutual_overlap(subject.box, other.box)
                    for other in later_snapshot.subjects
                }
                best = max(overlaps, key=overlaps.__getitem__, default=None)
                if best and overlaps[best] >= _MIN_MATCH_FRACTION:
                    matches[subject.id] = best
        return matches


def collect_overlap(results: Iterable[Result]) -> ChunkOverlap | None:
    """Return snapshots of the first seconds of a chunk, or None if `results` ends before that.

    If possible, the overlap ends at a cut, or at a frame where every active subject is a person.
    """
    overlap = ChunkOverlap()
    for result in results:
        overlap.snapshots.append(FrameSnapshot.from_result(result))
        seconds = result.time - overlap.snapshots[0].time
        only_people = all(subject.person or not subject.active for subject in result.subjects)
        if seconds >= (_MIN_OVERLAP_SECONDS if only_people or result.cut else _MAX_OVERLAP_SECONDS):
            return overlap
    return None


def _compute_mutual_overlap(first: Box, second: Box) -> float:
    return min(first.compute_fraction_inside(second), second.compute_fraction_inside(first))
