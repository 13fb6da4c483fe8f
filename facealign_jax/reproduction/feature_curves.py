"""The CFSS paper's Figure 2: what a short cascade on each feature makes of starts that are ever further off."""

import dataclasses
import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure

from facealign_jax.datasets.faces import AnnotatedFace, split_by_photo
from facealign_jax.geometry.layouts import IBUG_68
from facealign_jax.geometry.metrics import point_errors
from facealign_jax.methods.cascade import Task, advance_split, stage_settings
from facealign_jax.methods.encoder import Encoder
from facealign_jax.methods.samples import Sample, Split, as_sample
from facealign_jax.methods.sdm import Sdm
from facealign_jax.model_files import load
from facealign_jax.reports.speed import timed
from facealign_jax.reproduction.face_sets import CANVAS_BOX, face_set
from facealign_jax.reproduction.lab import Lab
from facealign_jax.reproduction.report import Section
from facealign_jax.training.config_files import load_config

_TRAINING_FACES, _STARTS, _REGRESSORS = 800, 4, 3
_STAGES = {
    "stages.face_px": (60,) * _REGRESSORS,
    "stages.cell_px": 6,
    "stages.ridge": 0.3,
    "stages.components": 20,
    "stages.shared_pca": True,
}
_EDGES = (0, 10, 15, 20, 30, 45)


def section(lab: Lab) -> Section:
    learned = load("learned")
    # The learned map has seen the other faces.
    training, validation = split_by_photo(lab.training, learned.config["data"]["validation_share"])
    train, held_out = _samples(training[:_TRAINING_FACES], _STARTS), _samples(validation, 3 * _STARTS)
    before, figure = _errors(held_out.shape, held_out), Figure(figsize=(6, 4), layout="constrained")
    bins = [(before >= low) & (before < high) for low, high in itertools.pairwise(_EDGES)]
    table: list[list[object]] = [
        ["Feature", *(f"From {a} to {b}" for a, b in itertools.pairwise(_EDGES)), "ms per crop"]
    ]
    axes = figure.add_subplot(xlabel="NME at the start", ylabel="NME at the end")
    for name in ("sift", "hog", "brief", "edge_brief", "learned"):
        config = load_config("sdm:paper", _STAGES | {"stages.feature": name})
        task = Task(
            config,
            IBUG_68,
            learned.mean_shape,
            learned.mean_shape[None],
            lambda: learned.aligner.stages[-1].extractor,
        )
        data = Split((train,), held_out)
        for settings in stage_settings(config):
            fitted = Sdm.fit_stage(task, settings, data)
            data = advance_split(Sdm, task, fitted, settings.number, data)
        means = [_errors(data.validation.shape, held_out)[members].mean() for members in bins]
        table.append([name, *means, _milliseconds(fitted.full.encoder, held_out)])
        axes.plot([before[members].mean() for members in bins], means, "o-", label=name)
    axes.legend()
    text = (
        f"The NME on validation faces after {_REGRESSORS} stages of SDM, fitted on {_TRAINING_FACES} faces, "
        "by the NME of the start. The time is that of one crop, its map and 68 descriptors."
    )
    return Section("CFSS, Figure 2", text, table, figure)


def _samples(faces: list[AnnotatedFace], starts: int) -> Sample:
    """Starts each face several times, part of the way from its truth to another face's shape in its box."""
    canvases, truth = (np.repeat(values, starts, axis=0) for values in face_set(faces)[:2])
    rng, key = np.random.default_rng(0), jax.random.key(0)
    shares = rng.uniform(0.1, 1, (len(truth), 1, 1)).astype(np.float32)

    def sample(row: tuple[Any, Any, Any]) -> Sample:
        canvas, points, start = row
        plain = as_sample(key, points, canvas, jnp.asarray(CANVAS_BOX), points)
        return dataclasses.replace(plain, canvas=canvas, background=canvas, shape=start)

    return jax.lax.map(sample, (canvases, truth, truth + shares * (rng.permutation(truth) - truth)))


def _errors(shapes: Any, samples: Sample) -> np.ndarray:
    return point_errors(np.asarray(shapes), np.asarray(samples.truth), IBUG_68, "inter-pupil distance").mean(
        1
    )


def _milliseconds(encoder: Encoder, samples: Sample) -> float:
    @jax.jit
    def describe(encoder: Encoder, canvas: jax.Array, shape: jax.Array) -> jax.Array:
        crop = encoder.crop(canvas, shape)
        return encoder.extractor.describe(crop.dense_map, crop.shape)

    rows = zip(np.asarray(samples.canvas[:200]), np.asarray(samples.truth), strict=False)
    return 1000 * float(
        np.median([timed(lambda *row: np.asarray(describe(encoder, *row)), *row)[0] for row in rows])
    )
