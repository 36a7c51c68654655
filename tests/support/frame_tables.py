"""Creates frame tables from synthetic metrics, without a video."""

from io import BytesIO

import numpy as np

from salstream.summarization.frame_metrics import FRAME_METRICS_DTYPE
from salstream.summarization.frame_table import FrameTable
from salstream.summarization.spool import RowSpool


def create_frame_table(frame_count, fps=25, shot_starts=(), frames_with_subjects=None, **columns):
    """Return a scored table with the metrics in `columns`; other metrics are zero.

    `frames_with_subjects` is a sequence of frame indices, and defaults to all frames.
    """
    rows = np.zeros(frame_count, FRAME_METRICS_DTYPE)
    frame_indices = np.arange(frame_count)
    rows["frame"], rows["time"], rows["duration"] = frame_indices, frame_indices / fps, 1 / fps
    for name, values in columns.items():
        rows[name] = values
    spool = RowSpool(BytesIO(), FRAME_METRICS_DTYPE)
    for row in rows:
        spool.append_row(row)
    table = FrameTable(spool, shot_starts)
    if frames_with_subjects is None:
        frames_with_subjects = frame_indices
    table.compute_scores([np.array(frames_with_subjects, int)])
    return table
