"""Assigns a distinct output path to each input of a job, before any work starts."""

import logging
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from salstream.errors import InputError, OptionError
from salstream.jobs.input_discovery import VIDEO_SUFFIXES, discover_inputs
from salstream.jobs.options import FileOptions, PathArg
from salstream.jobs.outputs import get_path_key
from salstream.media.images import is_image_path, sort_naturally

_logger = logging.getLogger(__name__)


class Task(NamedTuple):
    source: Path
    output: Path
    nested_inputs: tuple[Path, ...] = ()
    """The inputs of other tasks that are inside the directory `output`."""


@dataclass
class JobPlan:
    tasks: list[Task] = field(default_factory=list)
    is_batch: bool = True
    """True if a list or a directory of inputs was given, even if it yields only one task."""
    failures: dict[Path, str] = field(default_factory=dict)
    """The error message for each directory that is unreadable or contains no input."""


class OutputNaming(NamedTuple):
    get_name: Callable[[Path, Any], str]
    """Returns the output name, given the input path and the options."""
    is_directory: bool = False
    """The output is a directory. For a single input, `-o` is that directory itself."""
    accepts_images: bool = False
    """The job also accepts images. With `is_directory`, the images of a directory are one input."""


def plan_job(
    sources: Sequence[Path],
    output: PathArg | None,
    naming: OutputNaming,
    options: FileOptions,
    *,
    is_single_path: bool,
) -> JobPlan:
    """Expand `sources` into tasks. `is_single_path` is True for a path, False for a list.

    Raises InputError if there is no input, and OptionError for an invalid or colliding output.
    """
    for source in sources:
        if re.match(r"[a-z]{3,}:/", str(source)) and not os.path.exists(source):
            raise InputError("an input is a network address, which only `salstream live` can open")
    if output is None and naming.is_directory:
        raise OptionError("an output directory is required; specify it with --output")
    output_path = None if output is None else Path(output)
    plan = JobPlan()
    inputs = [
        pair
        for source in sources
        for pair in _list_inputs(source, output_path, naming, plan.failures)
    ]
    if plan.failures and not inputs:
        raise InputError("\n".join(plan.failures.values()))
    if is_single_path and not plan.failures and [path for path, _ in inputs] == list(sources):
        return JobPlan([_create_single_task(sources[0], output, naming, options)], is_batch=False)
    if (
        output_path
        and not os.path.isdir(output_path)
        and (output_path.suffix.lower() in VIDEO_SUFFIXES or is_image_path(output_path))
    ):
        raise OptionError(f"{output_path}: with several inputs, the output must be a directory")
    unique_inputs = {os.path.abspath(path): (path, subdirectory) for path, subdirectory in inputs}
    for path, subdirectory in unique_inputs.values():
        output_directory = output_path / subdirectory if output_path else path.parent
        # An image directory writes directly to `output_directory`, unless other inputs share it.
        is_merged = os.path.isdir(path) and (is_single_path or subdirectory != Path())
        name = "" if is_merged else naming.get_name(path, options)
        plan.tasks.append(Task(path, output_directory / name))
    _check_output_collisions(plan.tasks, options)
    plan.tasks = _attach_nested_inputs(plan.tasks)
    return plan


def _create_single_task(
    source: Path, output: PathArg | None, naming: OutputNaming, options: FileOptions
) -> Task:
    if output is None:
        return Task(source, source.parent / naming.get_name(source, options))
    output_path = Path(output)
    is_directory = (
        os.path.isdir(output_path) or not output_path.suffix or str(output).endswith(("/", os.sep))
    )
    if is_directory and not naming.is_directory:
        output_path /= naming.get_name(source, options)
    return Task(source, output_path)


def _list_inputs(
    source: Path, output_path: Path | None, naming: OutputNaming, failures: dict[Path, str]
) -> list[tuple[Path, Path]]:
    """Return `(input, subdirectory relative to source)` pairs. Add errors to `failures`."""
    if not os.path.isdir(source):
        return [(source, Path())]
    discovered = discover_inputs(source, output_path)
    files, image_directories = discovered.videos, []
    if not naming.accepts_images:
        discovered.skipped |= dict.fromkeys(discovered.images, "it is an image, not a video")
    elif naming.is_directory:
        image_directories = list(dict.fromkeys(path.parent for path in discovered.images))
    else:
        files = sort_naturally(files + discovered.images)
    failures |= discovered.unreadable
    image_directory_set = set(image_directories)
    for path in sort_naturally(discovered.skipped):
        if not (is_image_path(path) and path.parent in image_directory_set):
            _logger.warning("%s: skipped: %s", path, discovered.skipped[path])
    if not (files or image_directories or discovered.unreadable):
        media_types = "videos or images" if naming.accepts_images else "videos"
        failures[source] = f"{source}: there are no {media_types} in this directory"
    return [(directory, directory.relative_to(source)) for directory in image_directories] + [
        (path, path.parent.relative_to(source)) for path in files
    ]


def _check_output_collisions(tasks: Sequence[Task], options: FileOptions) -> None:
    """Raise OptionError if an output is also an input or the output of another task."""
    source_by_output_key: dict[str, Path] = {}
    input_keys = {get_path_key(task.source) for task in tasks if not os.path.isdir(task.source)}
    for source, main_output, _ in tasks:
        for output in (
            main_output,
            *options.get_extra_outputs(main_output, is_batch=True).values(),
        ):
            output_key = get_path_key(output)
            if output_key in input_keys:
                raise OptionError(f"{output}: it is both an input and the output of {source}")
            other_source = source_by_output_key.setdefault(output_key, source)
            if other_source != source:
                raise OptionError(
                    f"{other_source} and {source} would both be written to {output}; rename one, "
                    "or pass their common parent directory as the input"
                )


def _attach_nested_inputs(tasks: Sequence[Task]) -> list[Task]:
    """Return `tasks` with `nested_inputs` filled in."""
    inputs_by_output: dict[Path, list[Path]] = {
        Path(os.path.realpath(task.output)): [] for task in tasks
    }
    for task in tasks:
        source = Path(os.path.realpath(task.source))
        for directory in inputs_by_output.keys() & set(source.parents):
            inputs_by_output[directory].append(source)
    return [
        task._replace(nested_inputs=tuple(inputs_by_output[Path(os.path.realpath(task.output))]))
        for task in tasks
    ]
