"""Builds a public function that accepts one or many inputs from a function that handles one."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Protocol, overload

from salstream.errors import translate_os_errors
from salstream.jobs.manifests import Manifest
from salstream.jobs.options import FileOptions, PathArg, validate_path
from salstream.jobs.outputs import OutputTransaction
from salstream.jobs.planning import OutputNaming, plan_job
from salstream.jobs.progress import ProgressCallback
from salstream.jobs.public_api import create_public_function
from salstream.jobs.temporary_files import remove_abandoned_files

type JobFunction = Callable[[Path, OutputTransaction, Any, ProgressCallback], None]


class Job[**P](Protocol):
    """Returns the output path for one file, and a list for a directory or several inputs."""

    __name__: str

    @overload
    def __call__(  # type: ignore[overload-overlap]  # str is also Iterable[str]
        self, source: PathArg, output: PathArg | None = None, *args: P.args, **options: P.kwargs
    ) -> Path | list[Path]: ...

    @overload
    def __call__(
        self,
        source: Iterable[PathArg],
        output: PathArg | None = None,
        *args: P.args,
        **options: P.kwargs,
    ) -> list[Path]: ...


def define_job[**P](
    options_class: Callable[P, FileOptions], naming: OutputNaming
) -> Callable[[JobFunction], Job[P]]:
    """Return a decorator for `function(source, outputs, options, report_progress)`.

    That function processes one input. The fields of `options_class` become keyword parameters,
    and `naming` derives each output path.
    """

    def decorate_job(job_function: JobFunction) -> Job[P]:
        def run_job(
            source: PathArg | Iterable[PathArg], output: PathArg | None, options: FileOptions
        ) -> Path | list[Path]:
            is_single_path = isinstance(source, str | bytes | os.PathLike) or not isinstance(
                source, Iterable
            )
            source_arguments: Any = [source] if is_single_path else source
            sources = [Path(validate_path("source", path)) for path in source_arguments]
            output = None if output is None else validate_path("output", output)
            with translate_os_errors(sources):
                plan = plan_job(sources, output, naming, options, is_single_path=is_single_path)
                if not plan.is_batch and not options.scheduler:
                    task = plan.tasks[0]
                    return _run_single_task(job_function, task.source, task.output, options)
                from salstream.jobs.batch import run_batch  # deferred: loky is slow to import

                outputs = run_batch(public_function, plan, options)
                return outputs if plan.is_batch else outputs[0]

        public_function = create_public_function(
            job_function, options_class, run_job, is_last_optional=True
        )
        return public_function

    return decorate_job


def _run_single_task(
    job_function: JobFunction, source: Path, output: Path, options: FileOptions
) -> Path:
    manifest = Manifest.load_or_create(
        job_function.__name__, source, output, float(options.start or 0)
    )
    outputs = OutputTransaction(
        output, [source, *options.get_extra_inputs()], options.overwrite, manifest
    )
    job_function(source, outputs, options, options.report_progress)
    remove_abandoned_files([output, *options.get_extra_outputs(output, is_batch=False).values()])
    return output
