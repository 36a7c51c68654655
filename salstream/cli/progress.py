"""Shows progress on stderr: a bar in a terminal, otherwise one final line."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from time import monotonic

from salstream.jobs.progress import Progress, ProgressCallback


class _ProgressState:
    """Stores the latest `Progress` and formats its label and rate."""

    def __init__(self) -> None:
        self._latest: Progress | None = None
        self._start_time = monotonic()

    def record_update(self, update: Progress) -> bool:
        """Store `update`; return True if it is the first update of a pass."""
        previous, self._latest = self._latest, update
        if previous and update.label != previous.label and update.items <= previous.items:
            self._start_time = monotonic()
        return previous is None or update.label != previous.label

    @property
    def label(self) -> str:
        return "".join(filter(str.isprintable, self._latest.label))[:40] if self._latest else ""

    @property
    def rate(self) -> str:
        if not (update := self._latest):
            return ""
        unit = update.unit.removesuffix("s") if update.items == 1 else update.unit
        return f"{update.items} {unit}, {update.items / max(self.elapsed_seconds, 0.05):.1f}/s"

    @property
    def elapsed_seconds(self) -> float:
        return monotonic() - self._start_time


@contextmanager
def show_progress(quiet: bool) -> Iterator[Callable[[Progress], object] | None]:
    state = _ProgressState()
    if quiet:
        yield None
    elif sys.stderr.isatty():
        with _show_progress_bar(state) as report_progress:
            yield report_progress
    else:
        yield state.record_update
        if state.rate:
            with suppress(OSError):
                print(
                    f"{state.label} 100% {state.rate}, {state.elapsed_seconds:.1f} s",
                    file=sys.stderr,
                )


@contextmanager
def _show_progress_bar(state: _ProgressState) -> Iterator[ProgressCallback]:
    """Show a Rich progress bar with the rate and the remaining time."""
    from rich import progress  # slow to import
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TextColumn("{task.fields[rate]}"),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
    )
    bar = progress.Progress(
        *columns, console=Console(stderr=True), refresh_per_second=4, redirect_stdout=False
    )
    task = bar.add_task("", rate="")

    def report_progress(update: Progress) -> None:
        if state.record_update(update):
            bar.reset(task, description=state.label, rate="")
            bar.start()
        bar.update(task, completed=update.done, total=update.total, rate=state.rate)

    try:
        yield report_progress
        bar.update(task, total=1, completed=1)
    except BaseException:
        bar.update(task, visible=False)  # leaves only the error message on screen
        raise
    finally:
        if state.rate:
            bar.stop()
