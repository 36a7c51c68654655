from concurrent.futures import Executor, Future
from contextlib import nullcontext

import pytest

from salstream.jobs import batch
from tests.support import scenes
from tests.support.media import write_video


class InlineExecutor(Executor):
    def submit(self, function, *arguments):
        future = Future()
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)
        return future


@pytest.fixture
def inline_batches(monkeypatch):
    """Run batches in this process, because starting workers takes longer than these small jobs."""
    monkeypatch.setattr(
        batch, "open_batch_executor", lambda *_: nullcontext((InlineExecutor(), lambda: 1))
    )


@pytest.fixture(scope="session")
def tiny_clip(tmp_path_factory):
    """A video of 4 frames at 4 fps."""
    frames = [frame[::2, ::2][:64, :96] for frame, _ in scenes.generate_crossing_frames(1, fps=4)]
    return write_video(tmp_path_factory.mktemp("tiny") / "tiny.mp4", frames[:4], fps=4)
