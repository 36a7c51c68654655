"""One factory per command, which imports the public function and builds its argument parser."""

import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from salstream.cli.parameters import add_option_parameters
from salstream.cli.progress import show_progress

if TYPE_CHECKING:
    from salstream.jobs.job import Job


def create_annotate_command() -> Any:
    from salstream.commands.annotate import annotate

    return _create_job_command(
        annotate, "clip.mp4 --style spotlight -o out.mp4", "<stem>.saliency.mp4"
    )


def create_maps_command() -> Any:
    from salstream.commands.maps import maps

    return _create_job_command(maps, "clip.mp4 -o maps")


def create_summarize_command() -> Any:
    from salstream.commands.summarize import summarize

    return _create_job_command(summarize, "film.mp4 -o summary --keyframes 12 --length 30")


def create_reframe_command() -> Any:
    from salstream.commands.reframe import reframe

    return _create_job_command(reframe, "clip.mp4 --aspect 9:16", "<stem>.reframed.mp4")


def create_demo_command() -> Any:
    from salstream.commands.demo import demo

    @add_option_parameters(demo)
    def run_command(
        output: Annotated[
            str | None,
            typer.Option("--output", "-o", metavar="FILE", description="The output path."),
        ] = None,
        **options: Any,
    ) -> None:
        with show_progress(options["quiet"]) as report_progress:
            output_path = demo(output, progress=report_progress, **options)
        _print_paths(output_path)

    return _create_command(run_command, demo, "--style spotlight")


def create_live_command() -> Any:
    from salstream.commands.live import live

    @add_option_parameters(live)
    def run_command(
        source: Annotated[
            str | None,
            typer.Argument(metavar="[CAMERA|URL|FILE]", description="Default: the first camera."),
        ] = None,
        **options: Any,
    ) -> None:
        live(source, **options)

    return _create_command(run_command, live, "--style blur --record me.mp4")


def create_cameras_command() -> Any:
    from salstream.media.capture.camera import cameras

    def run_command() -> None:
        devices = cameras()
        for index, name, size in devices:
            state = f"{size[0]}x{size[1]}" if size else "(in use, or no permission)"
            print(f"{index}  {name}  {state}")
        if not devices:
            print("No cameras found.", file=sys.stderr)

    return _create_command(run_command, cameras, "")


def create_evaluate_command() -> Any:
    from salstream.cli.score_table import format_score_table
    from salstream.commands.evaluate import evaluate

    @add_option_parameters(evaluate)
    def run_command(
        dataset: Annotated[
            str,
            typer.Argument(
                metavar="SET", description="A directory of images or clips, with masks."
            ),
        ],
        as_json: Annotated[
            bool,
            typer.Option(
                "--json",
                description="Print one JSON object; with several methods, keyed by method.",
            ),
        ] = False,
        **options: Any,
    ) -> None:
        with show_progress(options["quiet"]) as report_progress:
            scores = evaluate(dataset, progress=report_progress, **options)
        metrics = {name: {"method": name} | score.to_dict() for name, score in scores.items()}
        print(
            json.dumps(metrics if len(metrics) > 1 else metrics.popitem()[1])
            if as_json
            else format_score_table(scores)
        )

    return _create_command(run_command, evaluate, "DAVIS --method fused,octonion --plot curves.png")


def create_shots_command() -> Any:
    from salstream.commands.shots import format_shots, shots

    @add_option_parameters(shots)
    def run_command(
        source: Annotated[str, typer.Argument(metavar="INPUT", description="A video file.")],
        as_json: Annotated[bool, typer.Option("--json", description="Print a JSON list.")] = False,
        **options: Any,
    ) -> None:
        with show_progress(options["quiet"]) as report_progress:
            detected_shots = shots(source, progress=report_progress, **options)
        print(format_shots(detected_shots, as_json=as_json))

    return _create_command(run_command, shots, "film.mp4 --json")


def _create_job_command(job: Job[...], example: str, default_output: str = "") -> Any:
    output_help = (
        f"The output file or directory. Default: {default_output} in the input's directory."
        if default_output
        else "The output directory. Required."
    )
    output_option = typer.Option(
        "--output", "-o", metavar="FILE|DIR" if default_output else "DIR", description=output_help
    )

    @add_option_parameters(job)
    def run_command(
        inputs: Annotated[
            list[str], typer.Argument(metavar="INPUT...", description="Input files or directories.")
        ],
        output: Annotated[str | None, output_option] = None,
        **options: Any,
    ) -> None:
        with show_progress(options["quiet"]) as report_progress:
            output_paths = job(
                inputs[0] if len(inputs) == 1 else inputs,
                output,
                progress=report_progress,
                **options,
            )
        if not options["quiet"]:
            _print_paths(output_paths)

    return _create_command(run_command, job, example)


def _create_command(run_command: Callable[..., None], function: Any, example: str) -> Any:
    """Wrap `run_command` in a command with the name and summary of the public `function`."""
    single_command_app = typer.Typer(add_completion=False, rich_markup_mode=None)
    single_command_app.command(
        function.__name__,
        description=(function.__doc__ or "").partition("\n\n")[0],
        epilog=f"\b\nExample: salstream {function.__name__} {example}".rstrip(),
    )(run_command)
    return typer.main.get_command(single_command_app)


def _print_paths(paths: Path | list[Path]) -> None:
    for path in paths if isinstance(paths, list) else [paths]:
        sys.stdout.buffer.write(os.fsencode(path) + b"\n")
