"""Evaluation figures by subset: as a table, as JSON and as a CED plot."""

import json
from pathlib import Path

import numpy as np

from facealign_jax.files import replacing
from facealign_jax.geometry.metrics import cumulative_errors
from facealign_jax.reports.scores import Scores, by_face


def format_table(scores: Scores) -> str:
    columns = {subset: scores.figures(subset) for subset in scores.subsets}
    labels = scores.labels()
    width = max(len(labels[name]) for name in columns["full"])
    lines = [" " * width + "".join(f"{subset:>13}" for subset in columns)]
    for name in columns["full"]:
        digits = 0 if name == "faces" else 3 if name == "auc" else 2
        lines.append(
            f"{labels[name]:<{width}}"
            + "".join(
                f"{column[name]:13.{digits}f}" if name in column else " " * 13 for column in columns.values()
            )
        )
    return "\n".join(lines)


def write_report(scores: Scores, folder: Path) -> None:
    from matplotlib.figure import Figure  # slow to import, and needed only here

    labels = scores.labels("error")
    metrics = {
        subset: {labels[name]: x for name, x in scores.figures(subset).items()} for subset in scores.subsets
    }
    with replacing(folder / "metrics.json") as file:
        file.write(json.dumps(metrics, indent=2).encode())
    panels = {f"NME, % of {name}": errors for name, errors in scores.errors.items()}
    if inner := list(scores.scheme.inner):
        first = next(iter(scores.errors))
        panels[f"{len(inner)}-point NME, % of {first}"] = scores.errors[first][:, inner]
    figure = Figure(figsize=(4.5 * len(panels), 4), layout="constrained")
    thresholds = np.linspace(0, 15, 301)
    for index, (label, errors) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(1, len(panels), index)
        for subset, mask in scores.subsets.items():
            if len(means := by_face(errors[mask])):
                axes.plot(thresholds, cumulative_errors(means, thresholds), label=subset)
        axes.set(xlabel=label, ylabel="share of faces", xlim=(0, 15), ylim=(0, 1.01))
        axes.grid(alpha=0.3)
        axes.legend(loc="lower right")
    with replacing(folder / "ced.png") as file:
        figure.savefig(file, format="png", dpi=120)
