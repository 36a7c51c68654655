"""The reader, worker and renderer threads, connected by bounded queues."""

import atexit
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import Any, Protocol, Self

from salstream.frame import Frame

MAX_QUEUE_BYTES = 32 << 20
MAX_QUEUE_FRAMES = 8


type DropHandler[T] = Callable[[T, T], None]
"""Called with a dropped item and the newer item that replaces it."""


class FrameSource(Protocol):
    is_live: bool
    """If True, a full queue drops its oldest frames. If False, it blocks and drops none."""

    def read_frames(self, stop_event: threading.Event, /) -> Generator[Frame]:
        """Yield frames on the reader thread. Blocking operations must poll `stop_event` often."""


def pass_through[T](item: T) -> T:
    return item


class _BoundedQueue:
    """A queue bounded by `MAX_QUEUE_BYTES` and `MAX_QUEUE_FRAMES`. One item always fits."""

    def __init__(self, *, drops_oldest: bool, on_drop: DropHandler[Any] | None = None) -> None:
        self._drops_oldest, self._on_drop = drops_oldest, on_drop
        self._items: deque[tuple[Any, int]] = deque()
        self._condition = threading.Condition()
        self._is_closed = False
        self.dropped_count = 0

    def put(self, item: Any, size_bytes: int) -> bool:
        """Enqueue `item`, blocking while the queue is full. Return False if the queue is closed."""
        capacity = min(max(MAX_QUEUE_BYTES // size_bytes, 1), MAX_QUEUE_FRAMES)
        with self._condition:
            if self._drops_oldest:
                self.dropped_count += len(self._items)
                if self._on_drop:
                    for dropped_item, _ in self._items:
                        self._on_drop(dropped_item, item)
                self._items.clear()
            self._condition.wait_for(lambda: self._is_closed or len(self._items) < capacity)
            if not self._is_closed:
                self._items.append((item, size_bytes))
                self._condition.notify_all()
            return not self._is_closed

    def get(self, timeout: float | None = None) -> tuple[Any, int] | None:
        """Return the next (item, size in bytes), or None if the queue is closed and empty.

        Raise `TimeoutError` if the queue is still open and empty after `timeout` seconds.
        """
        with self._condition:
            if not self._condition.wait_for(lambda: self._is_closed or self._items, timeout):
                raise TimeoutError
            self._condition.notify_all()
            return self._items.popleft() if self._items else None

    def close(self, *, discard: bool = False) -> None:
        with self._condition:
            self._is_closed = True
            if discard:
                self._items.clear()
            self._condition.notify_all()


class Pipeline[T]:
    """A context manager that runs each stage on a thread, and stops and joins them all on exit.

    An exception in a stage is re-raised unchanged to the caller, after all preceding results.
    """

    def __init__(
        self,
        source: FrameSource,
        process: Callable[[Any], Any],
        render: Callable[[Any], T] | None = None,
        prepare: Callable[[Frame], Any] = pass_through,
        on_drop: DropHandler[T] | None = None,
    ) -> None:
        """Create the stages. Each receives the return value of the previous one.

        `prepare` runs on the reader thread, `process` on the worker and `render` on the renderer.
        `on_drop` is called when a live source drops an item from the output queue.
        """
        stage_functions = {"worker": process} | ({"renderer": render} if render else {})
        self._source = source
        self._stop_event = threading.Event()
        self._errors: list[BaseException] = []
        self._queues = [_BoundedQueue(drops_oldest=source.is_live) for _ in stage_functions]
        self._queues.append(_BoundedQueue(drops_oldest=source.is_live, on_drop=on_drop))
        stages = {"reader": self._read_source(prepare)}
        stages |= {
            name: self._map_queue(function, input_queue)
            for (name, function), input_queue in zip(
                stage_functions.items(), self._queues, strict=False
            )
        }
        self._threads = [
            threading.Thread(
                target=self._run_stage,
                args=(items, output_queue),
                name=f"salstream-{name}",
                daemon=True,
            )
            for (name, items), output_queue in zip(stages.items(), self._queues, strict=True)
        ]

    @property
    def dropped_frame_count(self) -> int:
        return sum(queue.dropped_count for queue in self._queues)

    def __enter__(self) -> Self:
        # A partially consumed stream() may be alive at interpreter exit. No thread may be in an
        # FFmpeg call at that point.
        atexit.register(self.close)
        try:
            for thread in self._threads:
                thread.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[T]:
        return (item for item in self.poll_results(0.5) if item is not None)

    def poll_results(self, timeout_seconds: float) -> Iterator[T | None]:
        """Yield the results, and None each time `timeout_seconds` elapse without one."""
        while True:
            try:
                entry = self._queues[-1].get(timeout_seconds)
            except TimeoutError:
                yield None
                continue
            if entry is None:
                break
            yield entry[0]
        if self._errors:
            raise self._errors[0]

    def close(self) -> None:
        self._stop_event.set()
        for queue in self._queues:
            queue.close(discard=True)
        for thread in self._threads:
            if thread.is_alive() and thread is not threading.current_thread():
                thread.join()
        atexit.unregister(self.close)

    def _read_source(self, prepare: Callable[[Frame], Any]) -> Generator[tuple[Any, int]]:
        with closing(self._source.read_frames(self._stop_event)) as frames:
            for frame in frames:
                yield prepare(frame), 3 * frame.image.size[0] * frame.image.size[1]

    @staticmethod
    def _map_queue(
        function: Callable[[Any], Any], input_queue: _BoundedQueue
    ) -> Generator[tuple[Any, int]]:
        while entry := input_queue.get():
            yield function(entry[0]), entry[1]

    def _run_stage(self, items: Generator[tuple[Any, int]], output_queue: _BoundedQueue) -> None:
        try:
            with closing(items):
                while (entry := next(items, None)) and output_queue.put(*entry):
                    pass
        except BaseException as error:
            self._errors.append(error)
        finally:
            output_queue.close()
