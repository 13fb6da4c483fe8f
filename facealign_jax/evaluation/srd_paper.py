"""The SRD paper's experiments: across views, under occlusion, on BioID, and its claims about the settings.

Faces of MERL-RAV and AFLW2000 stand for its MVFW and OCFW, which are not distributed.
"""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import cast

import jax
import numpy as np
from matplotlib.figure import Figure

from facealign_jax.core.errors import InputError
from facealign_jax.core.geometry.metrics import cumulative_errors
from facealign_jax.core.geometry.missing import fill_missing
from facealign_jax.core.geometry.schemes import BIOID_20, IBUG_68, part_masks
from facealign_jax.data.faces import AnnotatedFace, Subset, read_faces
from facealign_jax.data.sidecars import VIEWS
from facealign_jax.evaluation.lab import CANVAS_BOX, Experiment, Lab, WildData, trained_model
from facealign_jax.evaluation.report import CLAIM_COLUMNS, Section, claim_row, final, paired_gain
from facealign_jax.evaluation.scores import score
from facealign_jax.model.files import load
from facealign_jax.model.prediction import Model, head_pose, trace
from facealign_jax.photos.detectors import HostDetector, find_faces
from facealign_jax.srd.stage import Srd

SDM, SRD, OSRD = (Experiment(name, f"{name}:paper", repeated=True) for name in ("sdm", "srd", "osrd"))

_VARIATIONS: dict[str, dict[str, object]] = {
    **{"plain": {}, "joint": {"learning": "joint"}, "hog": {"stages.feature": "hog"}},
    **{f"penalty_{penalty}": {"penalty": penalty} for penalty in (0.01, 0.1)},
    **{f"atoms_{atoms}": {"atoms": atoms} for atoms in (50, 200)},
}
# About as many as the paper's LFPW has.
_VARIED_FACES = 1200
VARIATIONS = {
    name: Experiment(f"srd_{name}", SRD.config, overrides | {"data.max_faces": _VARIED_FACES})
    for name, overrides in _VARIATIONS.items()
}

# In degrees of yaw: where half profiles and full profiles begin.
VIEW_LIMITS = (30, 60)
# MVFW has 2,050 training faces.
_FACES_A_VIEW = 700
# Hair hides a temple or two of nearly every face, so a face counts as occluded only from so many points.
COVERED_POINTS = 4

_TRAINING_FRAMES = 1000
_BOUNDS = (4, 5, 7.5, 10)
# The boxes are already a detector's, and the faces vary little.
_BUDGET = {"data.copies": 3, "data.validation_copies": 2, "augment.loose_boxes": 0.0}


def srd_sections(lab: Lab, wild: WildData | None) -> Iterator[Section]:
    yield from (_overview(lab), _claims(lab))
    if wild is None:
        yield Section("SRD, across views and under real occluders", "Skipped, as MERL-RAV was not found.")
    else:
        yield from _on_wild_faces(lab, wild)
    yield shape_atoms(lab.model(SRD))
    yield patterns_in_use(lab.model(OSRD), lab.pasted.images.canvases[lab.test.subset("common")])


def wild_runs(wild: WildData) -> tuple[Experiment, ...]:
    """Gives SDM and SRD on faces of every view, and SRD and OSRD on faces without occluders."""
    views, clear = (Subset(wild.training.path, f(wild.training.faces)) for f in (across_views, unoccluded))
    return (
        *(run._replace(name=f"{run.name}_views", faces=views) for run in (SDM, SRD)),
        *(run._replace(name=f"{run.name}_unoccluded", faces=clear) for run in (SRD, OSRD)),
    )


def _overview(lab: Lab) -> Section:
    table: list[list[object]] = [["", "Stage 1", "Stage 2", "Stage 3", "Common", "Challenging", "Full"]]
    for run in (SDM, SRD, OSRD):
        errors = lab.errors(run)
        subsets = (final(errors)[:, lab.test.subset(name)].mean() for name in ("common", "challenging"))
        table.append([run.name.upper(), *errors.mean((0, 1, 3))[:3], *subsets, final(errors).mean()])
    text = "Features and augmentation are equal. The first stages' errors are those of the full set."
    return Section("SRD on 300-W", text, table)


def _claims(lab: Lab) -> Section:
    sdm, srd, osrd = (final(lab.errors(run)) for run in (SDM, SRD, OSRD))
    varied = {name: final(lab.errors(run)) for name, run in VARIATIONS.items()}
    plain, pasted = varied["plain"], [final(lab.errors(run, lab.pasted)) for run in (OSRD, SRD)]
    rows = [claim_row("SRD beats SDM", srd, sdm), claim_row("OSRD beats SRD", osrd, srd)]
    if (real := lab.really_occluded) is not None:
        rows.append(claim_row("OSRD beats SRD under real occluders", osrd[:, real], srd[:, real]))
    rows += [
        claim_row("OSRD beats SRD under pasted occluders", pasted[0], pasted[1]),
        claim_row("Stage 3 is within 5% of the last", final(lab.errors(SRD)[:, :, :3]), srd, -5),
        claim_row("Four steps beat two", plain, varied["joint"]),
        claim_row("HOG is within 5% of SIFT", varied["hog"], plain, -5),
        claim_row("λ = 0.01 is within 5% of 0.05", varied["penalty_0.01"], plain, -5),
        claim_row("λ = 0.1 is within 5% of 0.05", varied["penalty_0.1"], plain, -5),
        claim_row("100 atoms beat 50", plain, varied["atoms_50"]),
        claim_row("200 atoms beat 100", varied["atoms_200"], plain),
    ]
    text = (
        "Where the paper gives no number, 5% stands for converged, comparable or stable. The last six rows' "
        f"models were trained on {_VARIED_FACES} faces."
    )
    return Section("SRD, claims on 300-W", text, [CLAIM_COLUMNS, *rows])


def _on_wild_faces(lab: Lab, wild: WildData) -> Iterator[Section]:
    runs = wild_runs(wild)
    sdm, srd, clear_srd, clear_osrd = (lab.errors(run, wild.test) for run in runs)
    table: list[list[object]] = [["View", "Test faces", "SDM", "SRD", "SRD's gain, % (95% interval)"]]
    for view in VIEWS:
        if (members := wild.test.subset(view)).sum() > 1:
            ours, theirs = final(srd)[:, members], final(sdm)[:, members]
            gain = str(paired_gain(ours, theirs))
            table.append([view, str(members.sum()), theirs.mean(), ours.mean(), gain])
    half, full = VIEW_LIMITS
    yield Section(
        "SRD, across views",
        f"Trained on {_count(runs[0])} faces of MERL-RAV, a third each with a yaw under {half}°, up to {full}° "
        "and beyond, and tested on AFLW2000. The NME is in percent of the face's size.",
        table,
        gains_by_landmark(srd, sdm, np.asarray(lab.model(SRD).mean_shape)),
    )
    occluded = are_occluded(wild.test.faces)
    yield Section(
        "SRD, claims on profiles and real occluders",
        "As in the paper, the models of the last row saw no occluded face. They were trained on "
        f"{_count(runs[-1])} faces of MERL-RAV with fewer than {COVERED_POINTS} covered points, and "
        f"tested on {occluded.sum()} of AFLW2000 with more. The NME is in percent of the face's size.",
        [
            CLAIM_COLUMNS,
            claim_row("SRD beats SDM across views", final(srd), final(sdm)),
            claim_row("SRD is 10% better than SDM across views", final(srd), final(sdm), 10),
            claim_row(
                "OSRD beats SRD under real occluders",
                final(clear_osrd)[:, occluded],
                final(clear_srd)[:, occluded],
            ),
        ],
    )


def _count(run: Experiment) -> int:
    return len(run.faces.faces) if run.faces else 0


def across_views(faces: list[AnnotatedFace]) -> list[AnnotatedFace]:
    """Picks equally many frontal faces, half profiles and full profiles."""
    shapes = fill_missing(np.stack([face.points for face in faces]), IBUG_68.mirror)
    yaws = np.asarray(jax.vmap(head_pose, (None, 0))(load(), shapes))[:, 0]
    return [faces[index] for index in balanced_by_view(yaws, _FACES_A_VIEW)]


def balanced_by_view(yaws: np.ndarray, most_a_view: int) -> np.ndarray:
    """Gives the indices of equally many faces from each view."""
    views = np.digitize(np.abs(yaws), VIEW_LIMITS)
    members = [np.flatnonzero(views == view) for view in range(len(VIEW_LIMITS) + 1)]
    count, rng = min(most_a_view, *map(len, members)), np.random.default_rng(0)
    return np.sort(np.concatenate([rng.choice(indices, count, replace=False) for indices in members]))


def unoccluded(faces: list[AnnotatedFace]) -> list[AnnotatedFace]:
    return [face for face in faces if _covered_points(face) < COVERED_POINTS]


def are_occluded(faces: list[AnnotatedFace]) -> np.ndarray:
    return np.array([_covered_points(face) >= COVERED_POINTS for face in faces])


def _covered_points(face: AnnotatedFace) -> float:
    """Counts them, or gives NaN for a face that is turned so far as to hide some points itself."""
    return np.nan if face.covered is None or np.isnan(face.points).any() else float(face.covered.sum())


def gains_by_landmark(srd: np.ndarray, sdm: np.ndarray, mean_shape: np.ndarray) -> Figure:
    """Draws Figure 5(a), from two models' `Lab.errors`."""
    gains = 100 * (1 - np.nanmean(srd[:, :, -1], (0, 1)) / np.nanmean(sdm[:, :, -1], (0, 1)))
    figure, limit = Figure(figsize=(5.5, 4.5), layout="constrained"), np.abs(gains).max()
    axes = figure.add_subplot(aspect="equal", xticks=[], yticks=[], title="SRD's gain on SDM, by landmark")
    x, y = mean_shape.T
    dots = axes.scatter(x, -y, 90, gains, cmap="RdBu", vmin=-limit, vmax=limit, edgecolors="k")
    figure.colorbar(dots, label="%")
    return figure


def shape_atoms(model: Model) -> Section:
    atoms = np.asarray(cast(Srd, model.aligner).stages[0].shape_atoms.weights)
    moves = 0.8 * atoms / np.linalg.norm(atoms, axis=1)[:, None]
    shapes = np.asarray(model.mean_shape) + moves.reshape(len(atoms), -1, 2)
    figure = Figure(figsize=(12, 3.2), layout="constrained")
    axes = figure.add_subplot(aspect="equal", xticks=[], yticks=[])
    for index, shape in enumerate(shapes):
        axes.plot(shape[:, 0] + 1.4 * (index % 20), -shape[:, 1] - 1.4 * (index // 20), ".", markersize=1.5)
    return Section("SRD, Figure 5(b)", "The first stage's shape atoms, on the mean shape.", figure=figure)


def patterns_in_use(model: Model, canvases: np.ndarray) -> Section:
    figure = Figure(figsize=(13, 3.4), layout="constrained")
    masks = part_masks(IBUG_68, np.asarray(model.mean_shape))
    for axes, canvas in zip(figure.subplots(1, 4), canvases, strict=False):
        last = jax.jit(trace)(model, canvas, CANVAS_BOX)[-1]
        strengths = np.abs(np.asarray(last["occlusion_codes"])).sum(1)
        axes.imshow(canvas, cmap="gray")
        axes.scatter(*np.asarray(last["shape"]).T, 12, strengths @ masks, cmap="cool")
        title = ", ".join(IBUG_68.parts[index][0] for index in np.argsort(-strengths)[:2])
        axes.set(xticks=[], yticks=[], title=title)
    text = "The two patterns with the largest codes. Magenta points have the largest, and cyan ones the smallest."
    return Section("SRD, Figure 6(c)", text, figure=figure)


def bioid_section(data: Path, workdir: Path, detector: HostDetector) -> Section:
    frames = read_faces(data, "train")
    if len(frames) <= _TRAINING_FRAMES or len(frames[0].points) != BIOID_20.size:
        raise InputError(f"{data}: not BioID, with its 20 points as .pts files beside the images")
    training = _detected(frames[:_TRAINING_FRAMES], detector)
    test = _detected(frames[_TRAINING_FRAMES:], detector)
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
