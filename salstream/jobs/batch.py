"""Runs one job on many files, on any `concurrent.futures` executor."""

import logging
import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from salstream import __version__
from salstream.errors import BatchError, SalstreamError, describe_error, translate_os_errors
from salstream.jobs.executors import (
    create_cluster_liveness_check,
    describe_lost_task,
    open_batch_executor,
)
from salstream.jobs.fingerprints import compute_digest, resolve_path
from salstream.jobs.manifests import Manifest
from salstream.jobs.options import FileOptions, RunOptions
from salstream.jobs.outputs import OutputTransaction
from salstream.jobs.planning import JobPlan, Task
from salstream.jobs.progress import Progress
from salstream.jobs.temporary_files import remove_abandoned_files
from salstream.media.images import list_images
from salstream.models.packaged import compute_weights_fingerprint

_CAPACITY_POLL_SECONDS = 5.0
_PROGRESS_INTERVAL_SECONDS = 0.5
_logger = logging.getLogger("salstream")


def run_batch(job: Callable[..., Any], plan: JobPlan, options: FileOptions) -> list[Path]:
    """Run the tasks of `plan` and return their output paths, in task order.

    `job` is the public function: workers import it by name and call its `__wrapped__` function.
    If any task fails, BatchError is raised after all tasks have ended.
    """
    tasks = plan.tasks
    if not options.scheduler:
        options.create_estimator()  # download a missing model, or fail, once per batch
    recipe = _create_recipe(job.__name__, options)
    pending_tasks = list(reversed(tasks))
    running_tasks: dict[Future[list[str]], Task] = {}
    failures: dict[Path, str] = {}

    def report_progress() -> None:
        done_count = len(tasks) - len(pending_tasks) - len(running_tasks)
        options.report_progress(
            Progress(f"{len(tasks)} files", done_count, len(tasks), done_count, "files")
        )

    executor_context = open_batch_executor(options.jobs, options.scheduler, len(tasks))
    try:
        with executor_context as (executor, get_capacity):
            last_poll_time = -_CAPACITY_POLL_SECONDS
            while pending_tasks or running_tasks:
                if time.monotonic() - last_poll_time >= _CAPACITY_POLL_SECONDS:  # clusters resize
                    last_poll_time, capacity = time.monotonic(), get_capacity()
                while pending_tasks and len(running_tasks) < capacity:
                    task = pending_tasks.pop()
                    task_arguments = _prepare_task(task, options, is_batch=plan.is_batch)
                    running_tasks[executor.submit(_run_task, job, *task_arguments, recipe)] = task
                report_progress()
                for future in wait(running_tasks, _PROGRESS_INTERVAL_SECONDS, FIRST_COMPLETED).done:
                    source = running_tasks.pop(future).source
                    if cause := _describe_failure(future, source):
                        failures[source] = cause
                    else:
                        for message in future.result():
                            _logger.warning("%s", message)
    finally:
        remove_abandoned_files(
            path
            for _, output, _ in tasks
            for path in (
                output,
                *options.get_extra_outputs(output, is_batch=plan.is_batch).values(),
            )
        )
    report_progress()
    outputs = [task.output for task in tasks if task.source not in failures]
    ordered_failures = {
        task.source: failures[task.source] for task in tasks if task.source in failures
    }
    if ordered_failures or plan.failures:
        raise BatchError(plan.failures | ordered_failures, outputs)
    return outputs


def _create_recipe(job_name: str, options: FileOptions) -> dict[str, Any]:
    """Return the job name, the version and a digest of the options, which may contain paths."""
    ignored_names = {field.name for field in fields(RunOptions)} | {"model_dir"}
    names = [field.name for field in fields(options) if field.name not in ignored_names]
    values = {name: _serialize_option(getattr(options, name)) for name in names}
    return {"job": job_name, "version": __version__, "options": compute_digest(values)}


def _serialize_option(value: object) -> str:
    """Return `value` as text for the options digest.

    Changes to a user's callable are undetectable, so it gets a unique text and is always rerun.
    """
    if any(map(callable, value if isinstance(value, tuple) else [value])):
        return f"user callable at {time.time_ns()}"
    return str(value)


def _prepare_task(task: Task, options: FileOptions, *, is_batch: bool) -> tuple[Task, FileOptions]:
    """Return the task and options to send to a worker, without the progress callback."""
    if options.scheduler:  # cluster workers have a different working directory
        task = task._replace(source=task.source.absolute(), output=task.output.absolute())
    extra_outputs: dict[str, Any] = {
        name: path.absolute()
        for name, path in options.get_extra_outputs(task.output, is_batch=is_batch).items()
    }
    return task, replace(options, progress=None, **extra_outputs)


def _describe_failure(future: Future[list[str]], source: Path) -> str | None:
    """Return the error message of the completed `future`, or None if it succeeded."""
    if lost_cause := describe_lost_task(future):
        return f"{source}: {lost_cause}"
    if (error := future.exception()) is None:
        return None
    cause = (
        str(error)
        if isinstance(error, SalstreamError)
        else f"{type(error).__name__}: {describe_error(error)}"
    )
    return cause if source.name in cause else f"{source}: {cause}"


def _run_task(job: Any, task: Task, options: FileOptions, recipe: dict[str, Any]) -> list[str]:
    """Run `task` unless it is up to date, and return its warnings for the parent process to log.

    The manifest is loaded here, on the worker, so a retry after a crash reads its current state.
    """
    is_task_active = create_cluster_liveness_check() if options.scheduler else lambda: True

    def raise_if_canceled(progress: Progress) -> None:
        if not is_task_active():
            raise SalstreamError("canceled")

    source, output, nested_inputs = task
    with translate_os_errors([source]), _capture_warnings() as messages:
        manifest = Manifest.load_or_create(job.__name__, source, output, float(options.start or 0))
        extra_inputs = options.get_extra_inputs()
        provenance = {
            "recipe": recipe | {"weights": compute_weights_fingerprint()},  # on this worker
            "input": _compute_input_digest(source, extra_inputs),
        }
        extra_outputs = options.get_extra_outputs(output, is_batch=False).values()
        if options.overwrite or not _is_up_to_date(manifest, provenance, *extra_outputs):
            inputs = [source, *nested_inputs, *extra_inputs]
            outputs = OutputTransaction(output, inputs, options.overwrite, manifest, is_batch=True)
            job.__wrapped__(source, outputs, options, raise_if_canceled)
            manifest.provenance = provenance
            manifest.save_file()
    return messages


def _is_up_to_date(manifest: Manifest, provenance: dict[str, Any], *extra_outputs: Path) -> bool:
    """Return True if `manifest` matches `provenance` and verifies this run's outputs.

    Extra outputs that only earlier runs requested are ignored.
    """
    main_outputs = manifest.owned_parts or [
        path for path in manifest.files if path.is_relative_to(manifest.output)
    ]
    return manifest.provenance == provenance and all(
        manifest.verifies_file(path, trust_mtime=True)
        for path in (*main_outputs, *map(resolve_path, extra_outputs))
    )


def _compute_input_digest(source: Path, extra_inputs: list[Path]) -> str:
    """Return a digest of the name, size and mtime of each input file."""
    files = {path.name: path for path in (list_images(source) if source.is_dir() else [source])}
    files |= {str(path): path for path in extra_inputs}
    statuses = {name: path.stat() for name, path in files.items() if os.path.exists(path)}
    return compute_digest(
        [(name, status.st_size, status.st_mtime_ns) for name, status in statuses.items()]
    )


@contextmanager
def _capture_warnings() -> Iterator[list[str]]:
    """Yield a list that collects the warning messages logged in the block."""
    messages: list[str] = []

    class WarningHandler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            messages.append(record.getMessage())

    _logger.addHandler(handler := WarningHandler(logging.WARNING))
    try:
        yield messages
    finally:
        _logger.removeHandler(handler)
