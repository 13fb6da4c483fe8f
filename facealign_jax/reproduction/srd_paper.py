"""The SRD paper's experiments: across views, under occlusion, and its claims about the settings."""

import itertools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure

from facealign_jax.geometry.layouts import IBUG_68
from facealign_jax.geometry.schemes import part_masks
from facealign_jax.methods.model import Model, trace
from facealign_jax.reproduction.comparisons import CLAIM_COLUMNS, claim, final, paired_gain
from facealign_jax.reproduction.face_sets import CANVAS_BOX, YAW_BINS, balanced_by_view, yaw_bins
from facealign_jax.reproduction.lab import Lab
from facealign_jax.reproduction.report import Section

_VARIATIONS: dict[str, dict[str, Any]] = {
    "sdm": {},
    "srd": {},
    "joint": {"learning": "joint"},
    "hog": {"stages.feature": "hog"},
    "penalty_0.01": {"penalty": 0.01},
    "penalty_0.1": {"penalty": 0.1},
    "atoms_50": {"atoms": 50},
    "atoms_200": {"atoms": 200},
}
_FACES_A_BIN = 200

Errors = dict[str, np.ndarray]


def sections(lab: Lab) -> Iterator[Section]:
    models = {name: lab.model(name, f"{name}:paper") for name in ("sdm", "srd", "osrd")}
    clear, pasted = (
        {name: lab.errors(name, m, flag) for name, m in models.items()} for flag in (False, True)
    )

    training = [lab.training[i] for i in balanced_by_view(lab.yaws(lab.training), _FACES_A_BIN)]
    yaws = lab.yaws(lab.test)
    test, views = balanced_by_view(yaws, _FACES_A_BIN), {}
    for name, overrides in _VARIATIONS.items():
        model = lab.model(f"views_{name}", "sdm:paper" if name == "sdm" else "srd:paper", overrides, training)
        views[name] = lab.errors(f"views_{name}", model)[test]

    yield _overview(lab, clear, pasted)
    yield _by_view(views, yaw_bins(yaws[test]), len(training), np.asarray(models["srd"].mean_shape))
    yield _claims(lab, clear, pasted, views)
    yield from (_atoms(models["srd"]), _patterns(lab, models["osrd"]))


def _overview(lab: Lab, clear: Errors, pasted: Errors) -> Section:
    real, stages = lab.really_occluded, clear["srd"].shape[1]
    header = ["", *(f"Stage {stage + 1}" for stage in range(stages)), "Pasted occluders", "Real occluders"]
    rows = [
        [
            name.upper(),
            *errors.mean((0, 2)),
            final(pasted[name]).mean(),
            "" if real is None else final(errors)[real].mean(),
        ]
        for name, errors in clear.items()
    ]
    return Section(
        "SRD, stages and occlusion", "The full set, on equal features and augmentation.", [header, *rows]
    )


def _by_view(views: Errors, bins: np.ndarray, training_faces: int, mean_shape: np.ndarray) -> Section:
    table: list[list[object]] = [["Yaw, degrees", "SDM", "SRD", "SRD's gain, % (95% interval)"]]
    for index, (low, high) in enumerate(itertools.pairwise(YAW_BINS)):
        sdm, srd = (final(views[name])[bins == index] for name in ("sdm", "srd"))
        table.append([f"{low} to {high}", sdm.mean(), srd.mean(), str(paired_gain(srd, sdm))])
    gains = 100 * (1 - views["srd"][:, -1].mean(0) / views["sdm"][:, -1].mean(0))
    figure, limit = Figure(figsize=(5.5, 4.5), layout="constrained"), np.abs(gains).max()
    axes = figure.add_subplot(
        aspect="equal", xticks=[], yticks=[], title="SRD's gain on SDM at each landmark"
    )
    x, y = mean_shape.T
    figure.colorbar(
        axes.scatter(x, -y, 90, gains, cmap="RdBu", vmin=-limit, vmax=limit, edgecolors="k"), label="%"
    )
    text = f"{training_faces} training and {len(bins)} test faces, a quarter of each in every range of yaw."
    return Section("SRD, across views", text, table, figure)


def _claims(lab: Lab, clear: Errors, pasted: Errors, views: Errors) -> Section:
    def on_views(text: str, better: str, worse: str, at_least: float = 0) -> tuple[str, ...]:
        return claim(f"{text} (views)", final(views[better]), final(views[worse]), at_least)

    rows = [claim("OSRD beats SRD under pasted occluders", final(pasted["osrd"]), final(pasted["srd"]))]
    if (real := lab.really_occluded) is not None:
        rows.append(
            claim("OSRD beats SRD under real ones", final(clear["osrd"])[real], final(clear["srd"])[real])
        )
    rows += [
        claim("SRD beats SDM", final(clear["srd"]), final(clear["sdm"])),
        claim("Stage 3 is within 5% of the last", clear["srd"][:, 2].mean(1), final(clear["srd"]), -5),
        on_views("SRD is 10% better than SDM", "srd", "sdm", 10),
        on_views("Four steps beat two", "srd", "joint"),
        on_views("HOG is within 5% of SIFT", "hog", "srd", -5),
        on_views("λ = 0.01 is within 5% of 0.05", "penalty_0.01", "srd", -5),
        on_views("λ = 0.1 is within 5% of 0.05", "penalty_0.1", "srd", -5),
        on_views("100 atoms beat 50", "srd", "atoms_50"),
        on_views("200 atoms beat 100", "atoms_200", "srd"),
    ]
    text = "Where the paper gives no number, 5% stands for converged, comparable or stable."
    return Section("SRD, claims", text, [CLAIM_COLUMNS, *rows])


def _atoms(model: Model) -> Section:
    atoms = np.asarray(model.aligner.stages[0].shape_atoms.weights)
    shapes = np.asarray(model.mean_shape) + (0.8 * atoms / np.linalg.norm(atoms, axis=1)[:, None]).reshape(
        len(atoms), -1, 2
    )
    figure = Figure(figsize=(12, 3.2), layout="constrained")
    axes = figure.add_subplot(aspect="equal", xticks=[], yticks=[])
    for index, shape in enumerate(shapes):
        axes.plot(shape[:, 0] + 1.4 * (index % 20), -shape[:, 1] - 1.4 * (index // 20), ".", markersize=1.5)
    return Section(
        "SRD, Figure 5(b)", "The first stage's shape atoms, added to the mean shape.", figure=figure
    )


def _patterns(lab: Lab, model: Model) -> Section:
    figure, masks = (
        Figure(figsize=(13, 3.4), layout="constrained"),
        part_masks(IBUG_68, np.asarray(model.mean_shape)),
    )
    for axes, canvas in zip(figure.subplots(1, 4), lab.pasted.canvases[lab.subset("common")], strict=False):
        last = jax.jit(trace)(model, canvas, CANVAS_BOX)[-1]
        strengths = np.abs(np.asarray(last["occlusion_codes"])).sum(1)
        axes.imshow(canvas, cmap="gray")
        axes.scatter(*np.asarray(last["shape"]).T, 12, strengths @ masks, cmap="cool")
        axes.set(
            xticks=[], yticks=[], title=", ".join(IBUG_68.parts[i][0] for i in np.argsort(-strengths)[:2])
        )
    text = "The two patterns with the largest codes. Magenta points have the largest, and cyan ones the smallest."
    return Section("SRD, Figure 6(c)", text, figure=figure)
