"""python -m training networks|bing SET...   See docs/models.md."""

import argparse
from functools import partial
from pathlib import Path

import cv2

import salstream
from salstream.errors import SalstreamError, import_extra
from salstream.evaluation.datasets import LabeledClip, LabeledImages, find_sequences
from salstream.media.images import list_images
from salstream.models.onnx_session import OnnxModel
from salstream.models.packaged import WEIGHTS_DIRECTORY
from training.bing import fit_bing, recall, save_bing
from training.data import load_stills, split_clips, split_stills
from training.kept_back import kept_back
from training.stills import Library


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m training", description="Train the weights.")
    parser.add_argument(
        "weights",
        choices=["networks", "bing"],
        help="those of fused and semantic, or of objectness",
    )
    parser.add_argument(
        "sets",
        nargs="+",
        type=Path,
        metavar="SET",
        help=(
            "labelled stills or clips, as `salstream evaluate` takes them; bing fits on the "
            "first and reports on the rest"
        ),
    )
    parser.add_argument(
        "--output", type=Path, default=WEIGHTS_DIRECTORY, help="default: the package's"
    )
    parser.add_argument("--work", type=Path, default=Path("runs"), help="where stages are kept")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--effort", type=float, default=1.0, help="scales every stage's length")
    parser.add_argument("--threads", type=int, default=1, help="results depend on it")
    arguments = parser.parse_args()
    if not isinstance(find_sequences(arguments.sets[0])[0], LabeledImages):
        parser.error("the first set must be one of stills")
    return arguments


def train_bing(arguments: argparse.Namespace) -> None:
    sets = (find_sequences(folder)[0] for folder in arguments.sets)
    first, *others = (load_stills(s, sorted(list_images(s.source_path))) for s in sets)
    save_bing(model := fit_bing(first, arguments.seed), arguments.output / "bing.json")
    for folder, stills in zip(arguments.sets[1:], others, strict=True):
        print(f"{folder.name}: recall at 1,000 windows {recall(model, stills):.3f}")


def train_networks(arguments: argparse.Namespace) -> None:
    import_extra("torch", "train").set_num_threads(arguments.threads)
    from training.looks import Run
    from training.recipe import METHODS, Recipe, load_appearance

    stills, clips = [], []
    for sequences in map(find_sequences, arguments.sets):
        if isinstance(sequences[0], LabeledImages):
            stills += load_stills(sequences[0], split_stills(sequences[0]).fitted)
        elif type(sequences[0]) is LabeledClip:  # those with faces alone are only reported on
            clips += split_clips(sequences).fitted
    run = Run(arguments.work, arguments.seed, arguments.effort)
    Recipe(Library(stills), clips, run).write(output := arguments.output)
    fusion = OnnxModel(output / "fusion.onnx")
    methods = [
        partial(method, load_appearance(name, output / f"{name}-appearance.onnx"), fusion)
        for name, method in METHODS.items()
    ]
    for folder in arguments.sets:
        if part := kept_back(folder, arguments.work / "kept-back"):
            for name, scores in salstream.evaluate(part, method=methods).items():
                figures = scores.to_dict().items()
                shown = (f"{key} {value:.3f}" for key, value in figures if isinstance(value, float))
                print(
                    f"{folder.name}, kept back, {name.removesuffix('Method').lower()}:",
                    *shown,
                    flush=True,
                )


def main() -> None:
    try:
        arguments = parse()
        cv2.setNumThreads(1)
        arguments.output.mkdir(parents=True, exist_ok=True)
        {"bing": train_bing, "networks": train_networks}[arguments.weights](arguments)
    except SalstreamError as error:
        raise SystemExit(str(error)) from None


if __name__ == "__main__":
    main()
