"""Formats the score table that `evaluate` prints."""

from collections.abc import Mapping

from salstream.evaluation.metrics import Scores

_COLUMN_HEADERS = {
    "max_f": "max F", "adaptive_f": "adaptive F", "mae": "MAE", "auc": "ROC area", "iou": "IoU",
    "flicker": "flicker", "edge_f": "edge F", "faces": "faces", "chests": "chests",
    "stray": "stray", "ms_per_frame": "ms per frame",
}  # fmt: skip


def format_score_table(scores: Mapping[str, Scores]) -> str:
    def format_cell(name: str, value: float | None) -> str:
        return "-" if value is None else f"{value:.{1 if name == 'ms_per_frame' else 3}f}"

    metrics = {method: score.to_dict() for method, score in scores.items()}
    metric_names = [
        name for name in _COLUMN_HEADERS if any(row[name] is not None for row in metrics.values())
    ]
    rows = [["method", *(_COLUMN_HEADERS[name] for name in metric_names)]]
    rows += [
        [method, *(format_cell(name, row[name]) for name in metric_names)]
        for method, row in metrics.items()
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:], strict=True)])
        for row in rows
    )
