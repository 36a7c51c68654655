"""python -m training.distillation DATA. See docs/models.md."""

from pathlib import Path
from typing import Annotated

import cv2
import typer

from training.distillation.recipe import Recipe


def run_distillation(
    data: Annotated[Path, typer.Argument(exists=True, help="One subdirectory per dataset.")],
    hours: Annotated[float, typer.Option(min=0.001, help="The total training time.")] = 0.4,
    work: Annotated[Path, typer.Option(help="Receives all outputs.")] = Path("runs/distillation"),
    initial: Annotated[Path | None, typer.Option(help="Checkpoints to start from.")] = None,
    seed: int = 0,
) -> None:
    """Train the teacher, distill the students, and export all three as ONNX graphs."""
    cv2.setNumThreads(1)
    recipe = Recipe(data, work, seed)
    recipe.train_networks(3600 * hours, initial)
    recipe.export_networks()


if __name__ == "__main__":
    typer.run(run_distillation)
