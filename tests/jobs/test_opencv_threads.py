"""Jobs limit OpenCV to one thread, and restore the host program's setting."""

import cv2
import pytest

from salstream.jobs.opencv_threads import limit_opencv_threads


@pytest.fixture
def host_thread_count():
    original_count = cv2.getNumThreads()
    cv2.setNumThreads(3)
    yield cv2.getNumThreads()
    cv2.setNumThreads(original_count)


def test_thread_count_is_restored_after_last_overlapping_job(host_thread_count):
    first, second = limit_opencv_threads(), limit_opencv_threads()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    count_during_second_job = cv2.getNumThreads()
    second.__exit__(None, None, None)
    assert (count_during_second_job, cv2.getNumThreads()) == (1, host_thread_count)


def test_thread_count_is_restored_after_exception(host_thread_count):
    with pytest.raises(KeyError), limit_opencv_threads():
        raise KeyError
    assert cv2.getNumThreads() == host_thread_count
