"""Executors for batch and chunk tasks: local processes, a thread or a Dask cluster."""

import ctypes
import multiprocessing
import os
import platform
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import loky

from salstream import cpu_quota
from salstream.errors import SetupError, import_extra

_THREAD_COUNT_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
# From mallopt(3). By default, glibc raises the mmap threshold dynamically up to the maximum.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_DEFAULT_MMAP_THRESHOLD_BYTES = 128 << 10
_MAX_MMAP_THRESHOLD_BYTES = 32 << 20


class IsolatedProcessExecutor(Executor):
    """Uses one pool per process, because a crash in a shared pool fails every running task.

    loky's workers do not re-import the caller's script, so it needs no `__main__` guard.
    """

    def __init__(self, worker_count: int) -> None:
        self._cores_per_worker = max(cpu_quota.get_available_cores() // worker_count, 1)
        self._pools: dict[Any, Future[Any] | None] = {
            self._create_pool(): None for _ in range(worker_count)
        }

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        """Submit to an idle process. The caller keeps at most `worker_count` tasks in flight."""
        pool = next(
            pool
            for pool, last_future in self._pools.items()
            if last_future is None or last_future.done()
        )
        with _block_sigint():
            try:
                future: Future[Any] = pool.submit(fn, *args, **kwargs)
            except BrokenExecutor:
                del self._pools[pool]
                pool.shutdown(kill_workers=True)
                pool = self._create_pool()
                future = pool.submit(fn, *args, **kwargs)
        self._pools[pool] = future
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        for pool in self._pools:
            pool.shutdown(kill_workers=True)

    def _create_pool(self) -> Any:
        environment = dict.fromkeys(_THREAD_COUNT_VARIABLES, "1") | {"PYTHONFAULTHANDLER": ""}
        return loky.ProcessPoolExecutor(
            1,
            initializer=_initialize_worker,
            initargs=(self._cores_per_worker, os.getpid()),
            env=environment,
        )


@contextmanager
def _block_sigint() -> Iterator[None]:
    """Block SIGINT. Processes started in the block inherit the mask, covering their start-up."""
    if sys.platform == "win32":
        yield
        return
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def _initialize_worker(core_count: int, parent_pid: int) -> None:
    cpu_quota.set_core_limit(core_count)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent process handles Ctrl-C

    def exit_with_parent() -> None:
        # On Windows, getppid() is unchanged when the parent exits, so wait on loky's handle.
        if sys.platform == "win32" and (handle := multiprocessing.parent_process()):
            handle.join()
        else:
            while os.getppid() == parent_pid:
                time.sleep(1)
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()


@contextmanager
def open_batch_executor(
    jobs: int | None, scheduler: str | None, task_count: int
) -> Iterator[tuple[Executor, Callable[[], int]]]:
    """Yield an executor, and a function that returns the maximum number of tasks in flight."""
    if scheduler is None:
        worker_count = max(min(jobs or cpu_quota.get_available_cores(), task_count), 1)
        with IsolatedProcessExecutor(worker_count) as executor:
            yield executor, lambda: worker_count
        return
    distributed = import_extra("distributed", "cluster")
    try:
        client = distributed.Client(scheduler, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise SetupError(
            f"{scheduler}: cannot connect to a Dask scheduler at this address"
        ) from error
    with client:  # closing it cancels the tasks, which poll for that and stop
        cluster = _ClusterExecutor(client, scheduler)
        yield cluster, lambda: jobs or cluster.get_capacity()


@contextmanager
def open_chunk_executor(
    jobs: int | None, scheduler: str | None, task_count: int
) -> Iterator[tuple[Executor, int]]:
    """Yield an executor for the chunks of one file, and the maximum number of tasks in flight."""
    worker_count = min(jobs or task_count, cpu_quota.get_available_cores(), task_count)
    if scheduler:  # this is a Dask task; `worker_client` frees its thread slot for the chunks
        with import_extra("distributed", "cluster").worker_client() as client:
            cluster = _ClusterExecutor(client, scheduler)
            yield cluster, cluster.get_capacity()
    elif worker_count > 1 and not multiprocessing.current_process().daemon:  # daemons can't spawn
        with IsolatedProcessExecutor(worker_count) as executor:
            yield executor, worker_count
    else:
        with ThreadPoolExecutor(1, "salstream-chunk") as executor:
            yield executor, 1


def describe_lost_task(future: Future[Any]) -> str | None:
    """Return the cause if `future` was canceled or its worker died, otherwise None."""
    error = CancelledError() if future.cancelled() else future.exception()
    if isinstance(error, CancelledError) or type(error).__name__ == "CommClosedError":
        return "the task was canceled, or the connection to the Dask scheduler was lost"
    if isinstance(error, BrokenExecutor) or type(error).__name__ == "KilledWorker":
        return "the worker process crashed or was killed"
    return None


class _ClusterExecutor(Executor):
    """Wraps Dask's executor, so that tasks submitted after a disconnection fail with SetupError."""

    def __init__(self, client: Any, address: str) -> None:
        self._client, self._executor = client, client.get_executor(pure=False)
        self._disconnected_message = f"the connection to the Dask scheduler at {address} was lost"

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        try:
            future: Future[Any] = self._executor.submit(_run_on_one_core, fn, *args, **kwargs)
        except Exception as error:  # the type depends on how far the client has shut down
            future = Future()
            future.set_exception(
                error if self._is_connected() else SetupError(self._disconnected_message)
            )
        return future

    def get_capacity(self) -> int:
        """Return the maximum number of tasks in flight: two per worker thread, and at least two."""
        try:
            thread_counts = self._client.nthreads() if self._is_connected() else {}
        except OSError, RuntimeError:  # disconnected; the tasks report that error
            thread_counts = {}
        return max(2 * sum(thread_counts.values()), 2)

    def _is_connected(self) -> bool:
        return bool(self._client.status == "running")


def _run_on_one_core(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    cpu_quota.set_core_limit(1)  # a Dask worker has one thread per core, and a task uses one
    with _raise_malloc_thresholds():
        return fn(*args, **kwargs)


@contextmanager
def _raise_malloc_thresholds() -> Iterator[None]:
    """Make glibc reuse freed frame buffers in the block, instead of returning them to the kernel.

    Dask starts workers with MALLOC_TRIM_THRESHOLD_=65536, which also disables glibc's dynamic mmap
    threshold, so every frame buffer is page-faulted in again. Measured with getrusage under that
    setting, on 90 frames of 1080p with one core (glibc 2.36, mean of two runs):

    command     page faults without, with    CPU seconds without, with
    summarize   113,000    17,000            1.8    1.4
    annotate    238,000    47,000            4.4    3.8
    """
    trim_threshold = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if not trim_threshold.isdecimal() or platform.libc_ver()[0] != "glibc":
        yield
        return
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_MMAP_THRESHOLD, _MAX_MMAP_THRESHOLD_BYTES)
    mallopt(_M_TRIM_THRESHOLD, 2 * _MAX_MMAP_THRESHOLD_BYTES)
    try:
        yield
    finally:
        mallopt(_M_MMAP_THRESHOLD, _DEFAULT_MMAP_THRESHOLD_BYTES)
        mallopt(_M_TRIM_THRESHOLD, int(trim_threshold))


def create_cluster_liveness_check() -> Callable[[], bool]:
    """Return a function that returns False once the current Dask task is canceled, as by Ctrl-C.

    Call this inside the task. Dask cannot interrupt a running task; it only changes its state.
    """
    worker = import_extra("distributed", "cluster").get_worker()
    task_state = worker.state.tasks[worker.get_current_task()]
    return lambda: task_state.state != "cancelled"
