"""The SRD paper's Figure 3: the 17-point NME on BioID, from models trained on its own 20 points."""

import dataclasses
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from facealign_jax.datasets.dataset import Subset
from facealign_jax.datasets.faces import AnnotatedFace, read_faces
from facealign_jax.errors import InputError
from facealign_jax.geometry.layouts import BIOID_20
from facealign_jax.geometry.metrics import cumulative_errors
from facealign_jax.photos.detectors import HostDetector, find_faces
from facealign_jax.reports.scores import score
from facealign_jax.reproduction.lab import trained_model
from facealign_jax.reproduction.report import Section

_TRAINING_FRAMES = 1000
_BOUNDS = (4, 5, 7.5, 10)
# The boxes are already a detector's, and the faces vary little.
_BUDGET = {"data.copies": 3, "data.validation_copies": 2, "augment.loose_boxes": 0.0}


def section(data: Path, workdir: Path, detector: HostDetector) -> Section:
    frames = read_faces(data, "train")
    if len(frames) <= _TRAINING_FRAMES or len(frames[0].points) != BIOID_20.size:
        raise InputError(f"{data}: not BioID, with its 20 points as .pts files beside the images")
    training, test = (
        _detected(part, detector) for part in (frames[:_TRAINING_FRAMES], frames[_TRAINING_FRAMES:])
    )
    table: list[list[object]] = [["", "17-point NME", *(f"% of faces within {bound}" for bound in _BOUNDS)]]
    figure, thresholds = Figure(figsize=(6, 4), layout="constrained"), np.linspace(0, 15, 301)
    axes = figure.add_subplot(xlabel="17-point NME, % of inter-pupil distance", ylabel="share of faces")
    for name in ("cfss", "srd", "osrd"):
        scores = score(trained_model(Subset(data, training), workdir, f"bioid_{name}", name, _BUDGET), test)
        errors = scores.errors["inter-pupil distance"][:, list(BIOID_20.inner)].mean(1)
        table.append([name, errors.mean(), *100 * cumulative_errors(errors, np.array(_BOUNDS))])
        axes.plot(thresholds, cumulative_errors(errors, thresholds), label=name)
    axes.legend(loc="lower right")
    text = (
        f"Trained on the first {_TRAINING_FRAMES} frames, and tested on the other "
        f"{len(frames) - _TRAINING_FRAMES}, in which the detector found {len(test)} faces."
    )
    return Section("BioID", text, table, figure)


def _detected(faces: list[AnnotatedFace], detector: HostDetector) -> list[AnnotatedFace]:
    """Those that the detector finds, each in its box."""
    found = []
    for face in faces:
        middle = face.points.mean(0)
        detected = np.asarray(find_faces(detector, face.pixels(), 0.05).boxes)
        boxes = (box for box in detected if np.all((box[:2] < middle) & (middle < box[2:])))
        if (box := next(boxes, None)) is not None:
            found.append(dataclasses.replace(face, box=box.round()))
    return found
