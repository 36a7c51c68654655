"""Runs blocking network reads on a background thread, so they do not delay shutdown."""

import threading
from collections.abc import Generator
from contextlib import closing, suppress
from queue import Empty, SimpleQueue

_POLL_SECONDS = 0.1


def prefetch_in_thread[T](
    items: Generator[T],
    stop: threading.Event,
    *,
    prefetch_count: int = 0,
    join_timeout: float | None = None,
) -> Generator[T]:
    """Yield `items` from a background thread that runs up to `prefetch_count` items ahead.

    PyAV calls cannot be interrupted. A thread that is still blocked `join_timeout` seconds after
    this generator ends is not joined; it closes `items` when its own read times out.
    """
    free_slots, is_closed = threading.Semaphore(1 + prefetch_count), threading.Event()
    results: SimpleQueue[T | BaseException] = SimpleQueue()

    def produce_items() -> None:
        try:
            with closing(items):
                while free_slots.acquire() and not is_closed.is_set():
                    results.put(next(items))
        except BaseException as error:
            results.put(error)

    thread = threading.Thread(target=produce_items, name="network-prefetch", daemon=True)
    thread.start()
    try:
        while not stop.is_set():
            with suppress(Empty):
                item = results.get(timeout=_POLL_SECONDS)
                if isinstance(item, StopIteration):
                    return
                if isinstance(item, BaseException):
                    raise item
                yield item
                free_slots.release()
    finally:
        is_closed.set()
        free_slots.release()
        thread.join(join_timeout)
