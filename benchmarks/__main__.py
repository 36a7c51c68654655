"""Runs the selected benchmark sections and prints their results."""

import argparse
import os
import sys
from functools import partial
from pathlib import Path

import salstream
from benchmarks import (
    accuracy,
    batch,
    commands,
    end_to_end,
    live,
    methods,
    reframing,
    summaries,
    surveillance,
    tracking,
)
from benchmarks.harness import BenchmarkContext, run_command

SECTIONS = {
    "methods": methods.measure_speed,
    "mediapipe": methods.compare_with_mediapipe,
    **{
        method: partial(accuracy.measure_method_accuracy, method)
        for method in accuracy.NETWORK_METHODS
    },
    "peers": accuracy.measure_baselines,
    "papers": accuracy.measure_paper_methods,
    "poor-light": accuracy.measure_degraded_input,
    "boxes": tracking.measure_boxes,
    "visitors": tracking.measure_events,
    "crossings": tracking.measure_crossings,
    "nuisances": surveillance.measure_nuisances,
    "ten-hours": surveillance.measure_ten_hours,
    "annotate": end_to_end.measure_annotate,
    "styles": commands.measure_styles,
    "commands": commands.measure_commands,
    "stream": commands.measure_stream_speed,
    "startup": commands.measure_startup,
    "summarize": end_to_end.measure_summarize,
    "shots": end_to_end.measure_shots,
    "lively": end_to_end.measure_dynamic_video,
    "idle": end_to_end.measure_idle_video,
    "seek": end_to_end.measure_seek,
    "long": batch.measure_long_video,
    "dask": batch.measure_dask,
    "summaries": summaries.measure_quality,
    "reframe": reframing.measure_reframing,
    "reframe-memory": reframing.measure_memory,
    "batch": batch.measure_scaling,
    "many": batch.measure_many_files,
    "memory": batch.measure_memory,
    "hour": batch.measure_one_hour,
    "live": live.measure_latency,
    "overload": live.measure_overload,
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument(
        "sections", nargs="*", metavar="SECTION", help=f"default: all of {', '.join(SECTIONS)}"
    )
    parser.add_argument(
        "--data",
        type=Path,
        required=True,
        help="directory that contains davis/, files/ and the other datasets",
    )
    parser.add_argument("--u2netp", type=Path, required=True, help="path of u2netp.onnx")
    parser.add_argument(
        "--work",
        type=Path,
        default=Path("runs/benchmarks"),
        help="directory for cached inputs and temporary outputs",
    )
    arguments = parser.parse_args()
    if unknown_sections := set(arguments.sections) - set(SECTIONS):
        parser.error(f"unknown section: {', '.join(unknown_sections)}")
    arguments.work.mkdir(parents=True, exist_ok=True)
    context = BenchmarkContext(
        arguments.data.resolve(), arguments.u2netp.resolve(), arguments.work.resolve()
    )
    # Give every subprocess compiled bytecode, as pip does, regardless of the installer used.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["PYTHONPYCACHEPREFIX"] = str(context.work_directory / "bytecode")
    run_command(sys.executable, "-m", "compileall", Path(salstream.__file__).parent)
    for section_name in arguments.sections or SECTIONS:
        print(f"\n## {section_name}\n", flush=True)
        for label, value in SECTIONS[section_name](context):
            print(f"{label:<72} {value}", flush=True)


if __name__ == "__main__":  # Dask's workers import this module
    main()
