"""The `evaluate` command: scores methods or precomputed maps on a labeled dataset."""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from salstream.errors import OptionError
from salstream.estimator import Estimator
from salstream.evaluation.datasets import FaceLabeledClip, ImageIndex, find_sequences
from salstream.evaluation.metrics import Scores
from salstream.evaluation.plot import PLOT_SUFFIXES, plot_curves
from salstream.evaluation.scoring import score_dataset
from salstream.jobs.opencv_threads import limit_opencv_threads
from salstream.jobs.options import (
    EvidenceOptions,
    PathArg,
    ProgressOptions,
    define_option,
    validate_path,
)
from salstream.jobs.outputs import stage_single_file
from salstream.jobs.progress import Progress, ProgressCallback
from salstream.jobs.public_api import accept_options
from salstream.methods.protocol import MethodFactory
from salstream.methods.registry import DEFAULT_METHOD, METHOD_NAMES


def _parse_methods(
    value: str | MethodFactory | Iterable[str | MethodFactory],
) -> list[str | MethodFactory]:
    methods: list[str | MethodFactory] = []
    for part in [value] if isinstance(value, str) or callable(value) else value:
        methods += [name.strip() for name in part.split(",")] if isinstance(part, str) else [part]
    if not all(callable(method) or method in METHOD_NAMES for method in methods):
        raise ValueError(f"one or more of {', '.join(METHOD_NAMES)}")
    return list(dict.fromkeys(methods))


@dataclass(frozen=True, kw_only=True)
class EvaluateOptions(EvidenceOptions, ProgressOptions):
    method: list[str] | Sequence[str | MethodFactory] | str | MethodFactory | None = define_option(
        None,
        f"The method to score; repeat the option or use commas for several. "
        f"Choices: {', '.join(METHOD_NAMES)}.",
        _parse_methods,
        "NAME",
    )
    maps: PathArg | None = define_option(
        None, "Score the maps in this directory: <stem>.png, or <clip>/00000.png.", None, "DIR"
    )
    plot: PathArg | None = define_option(
        None, "Plot precision-recall and ROC curves to this file.", None, "FILE"
    )
    overwrite: bool = define_option(False, "Replace an existing plot.")


@accept_options(EvaluateOptions)
def evaluate(source: PathArg, options: EvaluateOptions) -> dict[str, Scores]:
    """Score methods or precomputed maps against the ground truth of a labeled dataset.

    Parameters
    ----------
    source : str or path
        A directory of images or clips, with their masks or face boxes.

    Returns
    -------
    scores : dict of str to Scores
        Keyed by method name. A custom method has the name of its class or function, and
        precomputed maps have the key ``"maps"``.

    Raises
    ------
    InputError
        If `source` is not a labeled dataset, or a mask or a map is missing or has the wrong size.
    OptionError
        If an option is invalid, or `plot` is given for a dataset without masks.
    OutputError
        If `plot` exists and `overwrite` is False, or it cannot be written.

    Examples
    --------
    >>> salstream.evaluate("labeled", method=["fused", "octonion"])["fused"].max_f
    """
    sequences = find_sequences(Path(validate_path("source", source)))
    has_only_faces = isinstance(sequences[0], FaceLabeledClip)
    # Raise InputError for a missing mask before any map is computed.
    for sequence in [] if has_only_faces else sequences:
        masks = ImageIndex(sequence.mask_directory, "mask")
        for stem in sequence.list_stems():
            masks[stem]
    plot = Path(options.plot) if options.plot else None
    if plot and plot.suffix.lower() not in PLOT_SUFFIXES:
        raise OptionError(
            f"{plot}: the plot's file extension must be one of {', '.join(PLOT_SUFFIXES)}"
        )
    if plot and has_only_faces:
        raise OptionError(f"{source}: --plot requires masks, but this dataset has only face boxes")
    with ExitStack() as stack:
        temporary_plot = plot and stack.enter_context(
            stage_single_file(plot, [], options.overwrite)
        )
        stack.enter_context(limit_opencv_threads())
        map_sources: dict[str, Estimator | Path] = {}
        for method in _parse_methods(options.method or ([] if options.maps else DEFAULT_METHOD)):
            map_sources[_get_unique_name(method, map_sources)] = Estimator(
                method, options.motion, options.temporal, model_dir=options.model_dir
            )
        if options.maps:
            map_sources["maps"] = Path(options.maps)
        total = sum(len(sequence.list_stems()) for sequence in sequences)
        scores = {
            name: score_dataset(
                sequences,
                map_source,
                _create_progress_counter(name, total, options.report_progress),
            )
            for name, map_source in map_sources.items()
        }
        if plot and temporary_plot:
            plot_curves(scores, temporary_plot, plot.suffix.lower())
    return scores


def _get_unique_name(method: str | MethodFactory, used_names: Collection[str]) -> str:
    if isinstance(method, str):
        return method
    name = getattr(getattr(method, "func", method), "__name__", type(method).__name__)
    while name in {*used_names, *METHOD_NAMES, "maps"}:
        name += "'"
    return name


def _create_progress_counter(
    label: str, total: int, report_progress: ProgressCallback
) -> Callable[[], None]:
    frame_count = 0

    def count_frame() -> None:
        nonlocal frame_count
        frame_count += 1
        report_progress(Progress(label, frame_count, total, frame_count))

    return count_frame
