"""Evaluation figures by subset: as a table, as JSON and as a CED plot."""

import itertools
import json
import logging
from pathlib import Path

import numpy as np
from tqdm import tqdm

from facealign_jax.datasets.dataset import Data, gather_faces
from facealign_jax.datasets.faces import AnnotatedFace
from facealign_jax.errors import InputError, raise_first
from facealign_jax.files import replacing
from facealign_jax.geometry.metrics import (
    NORMALISERS,
    area_under_ced,
    cumulative_errors,
    normalisers_for,
    point_errors,
)
from facealign_jax.geometry.schemes import Scheme
from facealign_jax.methods.model import Model
from facealign_jax.photos.align import align_many
from facealign_jax.photos.cutouts import PathLike, as_model

FAILURE_PERCENT = 8
_NAMES = {
    "inter-pupil distance": "nme_inter_pupil",
    "outer eye corner distance": "nme_inter_ocular",
    "face size": "nme_face_size",
}

log = logging.getLogger(__name__)


class Scores:
    """Each face's errors. AUC and failures use the scheme's last normaliser, such as the eye corners."""

    def __init__(self, points: np.ndarray, faces: list[AnnotatedFace], scheme: Scheme) -> None:
        truth = np.stack([face.points for face in faces])
        self.scheme = scheme
        self.errors = {name: point_errors(points, truth, scheme, name) for name in normalisers_for(scheme)}
        subsets = {name: [face.subset == name for face in faces] for name in ("common", "challenging")}
        subsets |= {name: [face.name.startswith(f"{name}/") for face in faces] for name in ("lfpw", "helen")}
        self.subsets = {name: np.array(mask) for name, mask in subsets.items() if any(mask)}
        self.subsets["full"] = np.ones(len(faces), bool)

    def figures(self, subset: str) -> dict[str, float]:
        """Gives the subset's figures under the names of `labels`."""
        errors = {name: values[self.subsets[subset]] for name, values in self.errors.items()}
        first, last = next(iter(errors.values())), _by_face(list(errors.values())[-1])
        figures = {"faces": len(first)} | {
            _NAMES[name]: _by_face(values).mean() for name, values in errors.items()
        }
        if inner := list(self.scheme.inner):
            figures["nme_inner"] = _by_face(first[:, inner]).mean()
        figures |= {
            "auc": area_under_ced(last, FAILURE_PERCENT),
            "failure_rate": 100 * (last > FAILURE_PERCENT).mean(),
        }
        return {name: float(value) for name, value in figures.items()}

    def labels(self, metric: str = "NME") -> dict[str, str]:
        """Says what each figure is."""
        first, last = normalisers_for(self.scheme)[0], normalisers_for(self.scheme)[-1]
        return {key: f"{metric}, % of {name}" for name, key in _NAMES.items()} | {
            "faces": "faces",
            "nme_inner": f"{len(self.scheme.inner)}-point {metric}, % of {first}",
            "auc": f"AUC to {FAILURE_PERCENT}% of {last}",
            "failure_rate": f"% of failures, over {FAILURE_PERCENT}% of {last}",
        }


def evaluate(model: Model | PathLike, data: Data) -> dict[str, float]:
    """Scores a model on annotated faces, from their boxes. `nme` is the NME by the scheme's first normaliser.

    Args:
        model: A loaded model, or what `load` takes.
        data: A `Dataset`, a data set's folder or list file, or a list of those.
    """
    scores = score(as_model(model), gather_faces(data, "test")[0])
    figures = scores.figures("full")
    return {"nme": figures[_NAMES[normalisers_for(scores.scheme)[0]]]} | figures


def score(model: Model, faces: list[AnnotatedFace]) -> Scores:
    """Aligns the faces from their boxes. Those that lack the points to divide by are left out."""
    scheme, truth = model.scheme, np.stack([face.points for face in faces])
    if truth.shape[1] != scheme.size:
        raise InputError(f"{faces[0].where}: has {truth.shape[1]} points, and the model {scheme.size}")
    usable = np.all([NORMALISERS[name](truth, scheme) > 0 for name in normalisers_for(scheme)], axis=0)
    if not usable.any():
        raise InputError(f"no face has the points for the {normalisers_for(scheme)[0]}")
    if not usable.all():
        log.warning("%d of %d faces are left out, as their eyes aren't annotated", sum(~usable), len(faces))
    faces = list(itertools.compress(faces, usable))
    results = align_many([face.still for face in faces], model, boxes=[[face.box] for face in faces])
    # A score over fewer faces would mislead, so a bad photo is an error.
    aligned = raise_first(tqdm(results, total=len(faces), unit="face", leave=False, disable=None))
    return Scores(np.stack([face.points for (face,) in aligned]), faces, scheme)


def _by_face(errors: np.ndarray) -> np.ndarray:
    """The mean over the points that are annotated."""
    return np.nanmean(errors, axis=1)


def format_table(scores: Scores) -> str:
    columns = {subset: scores.figures(subset) for subset in scores.subsets}
    labels = scores.labels()
    width = max(len(labels[name]) for name in columns["full"])
    lines = [" " * width + "".join(f"{subset:>13}" for subset in columns)]
    for name in columns["full"]:
        digits = 0 if name == "faces" else 3 if name == "auc" else 2
        lines.append(
            f"{labels[name]:<{width}}"
            + "".join(f"{column[name]:13.{digits}f}" for column in columns.values())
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
        first = normalisers_for(scores.scheme)[0]
        panels[f"{len(inner)}-point NME, % of {first}"] = scores.errors[first][:, inner]
    figure = Figure(figsize=(4.5 * len(panels), 4), layout="constrained")
    thresholds = np.linspace(0, 15, 301)
    for index, (label, errors) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(1, len(panels), index)
        for subset, mask in scores.subsets.items():
            axes.plot(thresholds, cumulative_errors(_by_face(errors[mask]), thresholds), label=subset)
        axes.set(xlabel=label, ylabel="share of faces", xlim=(0, 15), ylim=(0, 1.01))
        axes.grid(alpha=0.3)
        axes.legend(loc="lower right")
    with replacing(folder / "ced.png") as file:
        figure.savefig(file, format="png", dpi=120)
