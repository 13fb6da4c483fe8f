"""The CFSS paper's Figure 2: what a short cascade on each feature makes of starts that are ever further off."""

import itertools
import time

import jax
import numpy as np
from jaxtyping import Array
from matplotlib.figure import Figure

from facealign_jax.datasets.faces import split_by_photo
from facealign_jax.features.learned import LearnedView
from facealign_jax.features.view import View
from facealign_jax.geometry.layouts import IBUG_68
from facealign_jax.geometry.metrics import point_errors
from facealign_jax.geometry.similarity import Shape
from facealign_jax.methods.encoder import look_at
from facealign_jax.model_files import load
from facealign_jax.reproduction.face_sets import FaceSet, face_set, map_faces
from facealign_jax.reproduction.lab import Lab
from facealign_jax.reproduction.report import Section
from facealign_jax.solvers.moments import moments
from facealign_jax.solvers.pca import principal_axes
from facealign_jax.solvers.ridge import ridge

_TRAINING_FACES, _STARTS, _REGRESSORS, _COMPONENTS = 800, 4, 3, 20
_EDGES = (0, 10, 15, 20, 30, 45)

AnyView = View | LearnedView


def section(lab: Lab) -> Section:
    learned = load("learned")
    # The learned map has seen the other faces.
    training, validation = split_by_photo(lab.training, learned.config["data"]["validation_share"])
    sets = (
        _repeated(face_set(training[:_TRAINING_FACES]), _STARTS),
        _repeated(face_set(validation), 3 * _STARTS),
    )
    starts = [_starts(faces, seed) for seed, faces in enumerate(sets)]
    views: dict[str, AnyView] = {
        name: View(name, 60, 6, 1.3) for name in ("sift", "hog", "brief", "edge_brief")
    }
    views["learned"] = learned.aligner.stages[-1].view

    before, figure = _errors(starts[1], sets[1]), Figure(figsize=(6, 4), layout="constrained")
    bins = [(before >= low) & (before < high) for low, high in itertools.pairwise(_EDGES)]
    header = ["Feature", *(f"From {low} to {high}" for low, high in itertools.pairwise(_EDGES)), "ms a look"]
    table: list[list[object]] = [list(header)]
    axes = figure.add_subplot(xlabel="error at the start", ylabel="error at the end")
    for name, view in views.items():
        after = _errors(_cascade(view, learned.mean_shape, sets, starts), sets[1])
        means = [after[members].mean() for members in bins]
        table.append([name, *means, _milliseconds(view, learned.mean_shape, sets[1])])
        axes.plot([before[members].mean() for members in bins], means, "o-", label=name)
    axes.legend()
    text = (
        f"The error on validation faces after {_REGRESSORS} ridge regressors, fitted on {_TRAINING_FACES} faces, "
        "by the error of the start. A look is one crop, its map and 68 descriptors."
    )
    return Section("CFSS, Figure 2", text, table, figure)


def _repeated(faces: FaceSet, times: int) -> FaceSet:
    return FaceSet(faces.canvases.repeat(times, 0), faces.truth.repeat(times, 0), faces.backdrops[:0])


def _starts(faces: FaceSet, seed: int) -> np.ndarray:
    """Part of the way from the truth to another face's shape in its box."""
    rng = np.random.default_rng(seed)
    shares = rng.uniform(0.1, 1, (len(faces.truth), 1, 1)).astype(np.float32)
    return faces.truth + shares * (rng.permutation(faces.truth) - faces.truth)


def _cascade(
    view: AnyView, mean_shape: Shape, sets: tuple[FaceSet, FaceSet], shapes: list[np.ndarray]
) -> np.ndarray:
    """Fits on the first set, and returns the second's final shapes."""
    for _ in range(_REGRESSORS):
        looks = [
            map_faces(_describe, (view, mean_shape), canvas=faces.canvases, shape=shape)
            for faces, shape in zip(sets, shapes, strict=True)
        ]
        descriptors, pose = looks[0]
        sample = descriptors[::_STARTS].reshape(-1, descriptors.shape[-1])
        basis = np.asarray(principal_axes(np.cov(sample, rowvar=False), _COMPONENTS)[1])
        rows = [(descriptors @ basis).reshape(len(descriptors), -1) for descriptors, _ in looks]
        lacking = jax.vmap(lambda to, a, b: to.inverse()(a) - to.inverse()(b))(pose, sets[0].truth, shapes[0])
        regressor = ridge(
            moments(rows[0], lacking.reshape(len(lacking), -1), jax.numpy.ones(len(lacking))), 0.3
        )
        move = jax.vmap(lambda to, shape, step: to(to.inverse()(shape) + step.reshape(-1, 2)))
        shapes = [np.asarray(move(looks[i][1], shapes[i], regressor(rows[i]))) for i in range(2)]
    return shapes[1]


def _describe(view: AnyView, mean_shape: Shape, *, canvas: Array, shape: Array) -> tuple[Array, object]:
    look = look_at(view, mean_shape, canvas, shape)
    return view.describe(look.dense_map, look.shape), look.pose


def _errors(shapes: np.ndarray, faces: FaceSet) -> np.ndarray:
    return point_errors(shapes, faces.truth, IBUG_68, "inter-pupil distance").mean(1)


def _milliseconds(view: AnyView, mean_shape: Shape, faces: FaceSet) -> float:
    describe, seconds = jax.jit(_describe), []
    for canvas, shape in zip(faces.canvases[:200], faces.truth, strict=False):
        started = time.perf_counter()
        jax.block_until_ready(describe(view, mean_shape, canvas=canvas, shape=shape))
        seconds.append(time.perf_counter() - started)
    return 1000 * float(np.median(seconds))
