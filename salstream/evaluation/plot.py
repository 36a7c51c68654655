"""Plots precision-recall and ROC curves."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from salstream.evaluation.metrics import Scores

PLOT_SUFFIXES = (".png", ".svg", ".pdf", ".jpg")


def plot_curves(scores: Mapping[str, Scores], path: Path, suffix: str) -> None:
    from matplotlib.figure import Figure  # slow to import

    figure = Figure((10, 4.6), layout="constrained")
    pr_axes, roc_axes = figure.subplots(1, 2)
    for name, score in scores.items():
        # Matplotlib parses "$" as math, and hides a label that starts with "_".
        curves, label = score.curves, " " + name.replace("$", r"\$")
        pr_axes.plot(
            curves["recall"], curves["precision"], label=f"{label}, max F {score.max_f:.3f}"
        )
        roc_axes.plot(
            np.append(curves["false_alarms"], [0]),
            np.append(curves["recall"], [0]),
            label=f"{label}, area {score.auc:.3f}",
        )
    pr_axes.set(title="Precision and recall", xlabel="recall", ylabel="precision")
    roc_axes.set(title="ROC", xlabel="false positive rate", ylabel="true positive rate")
    for axes, legend_location in ((pr_axes, "lower left"), (roc_axes, "lower right")):
        axes.set(xlim=(0, 1), ylim=(0, 1.01))
        axes.grid(alpha=0.3)
        axes.legend(loc=legend_location)
    figure.savefig(path, format=suffix[1:], dpi=120)
