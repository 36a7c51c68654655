"""Limits OpenCV to one thread while any job runs."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import cv2

_lock = threading.Lock()
_running_job_count = 0
_saved_thread_count = 0


@contextmanager
def limit_opencv_threads() -> Iterator[None]:
    """Set OpenCV's thread count to 1 for the duration of the block.

    The pipeline's stages already use all cores, so OpenCV's thread pool would only busy-wait.
    The setting is process-wide: the first job to start saves it, and the last to end restores it.
    """
    global _running_job_count, _saved_thread_count
    with _lock:
        if not _running_job_count:
            _saved_thread_count = cv2.getNumThreads()
            cv2.setNumThreads(1)
        _running_job_count += 1
    try:
        yield
    finally:
        with _lock:
            _running_job_count -= 1
            if not _running_job_count:
                cv2.setNumThreads(_saved_thread_count)
