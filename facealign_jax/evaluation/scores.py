"""Scoring a model on annotated faces: its points, confidence, occlusion and head pose."""

import itertools
import json
from pathlib import Path

import numpy as np
from tqdm import tqdm

from facealign_jax.core.drafts import replacing
from facealign_jax.core.errors import InputError, raise_first
from facealign_jax.core.geometry.boxes import fills_its_box, fitted_box, is_extent, on_same_face
from facealign_jax.core.geometry.head_pose import degrees_between
from facealign_jax.core.geometry.metrics import (
    area_under_ced,
    cumulative_errors,
    normalisers_for,
    point_errors,
    recall_at_precision,
)
from facealign_jax.core.geometry.schemes import Scheme
from facealign_jax.data.faces import AnnotatedFace, Data, gather_faces
from facealign_jax.data.sidecars import VIEWS
from facealign_jax.model.files import PathLike
from facealign_jax.model.prediction import Model
from facealign_jax.photos.align import align, align_many
from facealign_jax.photos.cutouts import Face, as_model

FAILURE_PERCENT = 8
# The same error is a smaller share of the whole face than of the distance between the eye corners.
_PROFILE_FAILURE_PERCENT = 5
_PRECISION = 0.8
_NAMES = {
    "inter-pupil distance": "nme_inter_pupil",
    "outer eye corner distance": "nme_inter_ocular",
    "face size": "nme_face_size",
}


class Scores:
    """Each face's errors, by each normaliser. They are NaN where it lacks the points to divide by.

    AUC and failures use the scheme's last normaliser, such as the eye corners, or with profiles the face size.
    """

    def __init__(self, found: list[Face], faces: list[AnnotatedFace], scheme: Scheme) -> None:
        self.scheme, self._pairs = scheme, list(zip(found, faces, strict=True))
        points, truth = (np.stack([face.points for face in each]) for each in (found, faces))
        names = normalisers_for(scheme, truth)
        with np.errstate(divide="ignore", invalid="ignore"):
            self.errors = {name: point_errors(points, truth, scheme, name) for name in names}
        has_profiles = names != normalisers_for(scheme)
        self._judge = names[0] if has_profiles else names[-1]
        self._limit = _PROFILE_FAILURE_PERCENT if has_profiles else FAILURE_PERCENT
        subsets = {own: [face.subset == own for face in faces] for own in ("common", "challenging", *VIEWS)}
        subsets |= {name: [face.name.startswith(f"{name}/") for face in faces] for name in ("lfpw", "helen")}
        self.subsets = {name: np.array(mask) for name, mask in subsets.items() if any(mask)}
        self.subsets["full"] = np.ones(len(faces), bool)

    def figures(self, subset: str) -> dict[str, float]:
        """Gives those figures that the subset has labels for, under the names of `labels`."""
        errors = {name: values[self.subsets[subset]] for name, values in self.errors.items()}
        pairs = list(itertools.compress(self._pairs, self.subsets[subset]))
        judged = np.nanmean(errors[self._judge], axis=1)
        failed, trusted = judged > self._limit, np.array([found.confidence > 0.5 for found, _ in pairs])
        # Each figure is the mean of these.
        terms = {
            "faces": [len(pairs)],
            **{_NAMES[name]: by_face(values) for name, values in errors.items()},
            "nme_inner": by_face(next(iter(errors.values()))[:, list(self.scheme.inner)]),
            "auc": [area_under_ced(judged, self._limit)],
            "failure_rate": 100 * failed,
            "failed_and_trusted": 100 * (failed & trusted),
            "good_and_trusted": 100 * trusted[~failed],
            **_occlusion_terms(pairs),
            "pose_degrees": [
                degrees_between(found.pose, face.pose) for found, face in pairs if face.pose is not None
            ],
        }
        return {name: float(np.mean(values)) for name, values in terms.items() if len(values)}

    def labels(self, metric: str = "NME") -> dict[str, str]:
        """Says what each figure is."""
        return {key: f"{metric}, % of {name}" for name, key in _NAMES.items()} | {
            "faces": "faces",
            "nme_inner": f"{len(self.scheme.inner)}-point {metric}, % of {next(iter(self.errors))}",
            "auc": f"AUC to {self._limit}% of {self._judge}",
            "failure_rate": f"% of failures, over {self._limit}% of {self._judge}",
            "failed_and_trusted": "% failed with confidence over 0.5",
            "good_and_trusted": "% of the good with confidence over 0.5",
            "covered_recall": f"% of covered points found at {_PRECISION:.0%} precision",
            "far_side_flagged": "% of unlabelled points flagged hidden",
            "pose_degrees": "head pose error, degrees",
        }


def evaluate(model: Model | PathLike, data: Data) -> dict[str, float]:
    """Scores a model on annotated faces, from their boxes, as `facealign evaluate` does.

    Args:
        model: A loaded model, or what `load` takes.
        data: A `Dataset`, a data set's folder or list file, or a list of those.

    Returns:
        The figures by name. `nme` is `nme_face_size` if the scheme or some face lacks the eyes, and otherwise
        `nme_inter_pupil` or `nme_inter_ocular`; `nme_inner` leaves out the outline. There are also `faces` and
        `auc`, and in percent `failure_rate`, `failed_and_trusted` and `good_and_trusted`. With labels for them,
        there are `covered_recall`, `far_side_flagged` and `pose_degrees`.
    """
    scores = score(as_model(model), gather_faces(data, "test")[0])
    figures = scores.figures("full")
    return {"nme": figures[_NAMES[next(iter(scores.errors))]]} | figures


def score(model: Model, faces: list[AnnotatedFace]) -> Scores:
    """Aligns the faces from their boxes."""
    if (size := len(faces[0].points)) != model.scheme.size:
        raise InputError(f"{faces[0].where}: has {size} points, and the model {model.scheme.size}")
    results = align_many([face.still for face in faces], model, boxes=[[_box(model, face)] for face in faces])
    # A score over fewer faces would mislead, so a bad photo is an error.
    aligned = raise_first(tqdm(results, total=len(faces), unit="face", leave=False, disable=None))
    return Scores([face for (face,) in aligned], faces, model.scheme)


def _box(model: Model, face: AnnotatedFace) -> np.ndarray:
    """Gives the face's box. If that is only the points' extent, a model of whole faces gets a whole face's."""
    mean_shape = np.asarray(model.mean_shape)
    if not is_extent(face.box, face.points) or (fills_its_box(mean_shape) and not model.heads):
        return face.box
    fitted = fitted_box(mean_shape, face.points)
    if model.heads:
        return fitted
    # The fitted box gives away where the points are, which would flatter a model from scratch.
    detected = [own.box for own in align(face.still, model) if on_same_face(own.box[None], fitted).any()]
    return min(detected, key=lambda box: np.abs(box - fitted).sum(), default=fitted)


def by_face(errors: np.ndarray) -> np.ndarray:
    """Averages the errors of the annotated points, for each face that has any."""
    return np.nanmean(errors[np.isfinite(errors).any(1)], axis=1) if errors.size else np.zeros(0)


def _occlusion_terms(pairs: list[tuple[Face, AnnotatedFace]]) -> dict[str, np.ndarray]:
    rows = [
        (found.occlusion, face.covered, np.isfinite(face.points[:, 0]))
        for found, face in pairs
        if found.occlusion is not None and face.covered is not None
    ]
    if not rows:
        return {}
    occlusion, covered, labelled = map(np.concatenate, zip(*rows, strict=True))
    scores, truth = occlusion[labelled], covered[labelled]
    recall = [recall_at_precision(scores, truth, _PRECISION)] if truth.any() else []
    return {"covered_recall": 100 * np.array(recall), "far_side_flagged": 100 * (occlusion[~labelled] > 0.5)}


def format_table(scores: Scores) -> str:
    columns = {subset: scores.figures(subset) for subset in scores.subsets}
    labels = scores.labels()
    width = max(len(labels[name]) for name in columns["full"])
    lines = [" " * width + "".join(f"{subset:>13}" for subset in columns)]
    for name in columns["full"]:
        digits = 0 if name == "faces" else 3 if name == "auc" else 2
        cells = (f"{own[name]:13.{digits}f}" if name in own else " " * 13 for own in columns.values())
        lines.append(f"{labels[name]:<{width}}" + "".join(cells))
    return "\n".join(lines)


def write_scores(scores: Scores, folder: Path) -> None:
    from matplotlib.figure import Figure  # slow to import, and needed only here

    labels = scores.labels("error")
    metrics = {own: {labels[name]: x for name, x in scores.figures(own).items()} for own in scores.subsets}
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
