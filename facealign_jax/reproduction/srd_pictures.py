"""The SRD paper's pictures: each landmark's gain, the shape atoms, and the occlusion patterns in use."""

import jax
import numpy as np
from matplotlib.figure import Figure

from facealign_jax.geometry.layouts import IBUG_68
from facealign_jax.geometry.schemes import part_masks
from facealign_jax.methods.model import Model, trace
from facealign_jax.reproduction.face_sets import CANVAS_BOX
from facealign_jax.reproduction.report import Section


def gains_by_landmark(srd: np.ndarray, sdm: np.ndarray, mean_shape: np.ndarray) -> Figure:
    """Draws Figure 5(a), from two models' `Lab.errors`."""
    gains = 100 * (1 - np.nanmean(srd[:, :, -1], (0, 1)) / np.nanmean(sdm[:, :, -1], (0, 1)))
    figure, limit = Figure(figsize=(5.5, 4.5), layout="constrained"), np.abs(gains).max()
    axes = figure.add_subplot(
        aspect="equal", xticks=[], yticks=[], title="SRD's gain on SDM at each landmark"
    )
    x, y = mean_shape.T
    figure.colorbar(
        axes.scatter(x, -y, 90, gains, cmap="RdBu", vmin=-limit, vmax=limit, edgecolors="k"), label="%"
    )
    return figure


def shape_atoms(model: Model) -> Section:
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


def patterns_in_use(model: Model, canvases: np.ndarray) -> Section:
    figure, masks = (
        Figure(figsize=(13, 3.4), layout="constrained"),
        part_masks(IBUG_68, np.asarray(model.mean_shape)),
    )
    for axes, canvas in zip(figure.subplots(1, 4), canvases, strict=False):
        last = jax.jit(trace)(model, canvas, CANVAS_BOX)[-1]
        strengths = np.abs(np.asarray(last["occlusion_codes"])).sum(1)
        axes.imshow(canvas, cmap="gray")
        axes.scatter(*np.asarray(last["shape"]).T, 12, strengths @ masks, cmap="cool")
        axes.set(
            xticks=[], yticks=[], title=", ".join(IBUG_68.parts[i][0] for i in np.argsort(-strengths)[:2])
        )
    text = "The two patterns with the largest codes. Magenta points have the largest, and cyan ones the smallest."
    return Section("SRD, Figure 6(c)", text, figure=figure)
