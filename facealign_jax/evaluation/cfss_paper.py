"""The CFSS paper's Tables 1 and 2, its Figures 2 and 3, and the ablations of its section 4.3."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure

from facealign_jax.cascade.encoder import Encoder
from facealign_jax.cascade.samples import Sample, Split, as_sample
from facealign_jax.cascade.sdm import Sdm
from facealign_jax.cfss.stage import Cfss
from facealign_jax.core.geometry.metrics import cumulative_errors, point_errors
from facealign_jax.core.geometry.schemes import IBUG_68
from facealign_jax.data.faces import AnnotatedFace, Subset
from facealign_jax.evaluation.lab import CANVAS_BOX, Experiment, Lab, face_set
from facealign_jax.evaluation.report import CLAIM_COLUMNS, Section, claim_row, final
from facealign_jax.evaluation.speed import timed
from facealign_jax.model.files import load
from facealign_jax.model.prediction import Model
from facealign_jax.training.config_files import load_config
from facealign_jax.training.corpus import split_by_photo
from facealign_jax.training.recipes.sdm import SdmStages
from facealign_jax.training.stagewise import Task, advance_split, stage_settings

SDM = Experiment("sdm", "sdm:paper", repeated=True)
CFSS = Experiment("cfss", "cfss:paper", repeated=True)
PRACTICAL = Experiment("practical", "cfss_practical:paper", repeated=True)
NEIGHBOURHOOD = Experiment("neighbourhood", PRACTICAL.config, {"sampling": "neighbourhood"})

_INNER = list(IBUG_68.inner)
_TABLE_1 = {
    "SDM": (SDM, (5.67, 4.47, 5.50, 4.25, 5.57, 15.40, 7.50)),
    "CFSS": (CFSS, (4.87, 3.78, 4.63, 3.47, 4.73, 9.98, 5.76)),
    "CFSS-Practical": (PRACTICAL, (4.90, 3.80, 4.72, 3.50, 4.79, 10.92, 5.99)),
}

_TRAINING_FACES, _STARTS, _REGRESSORS = 800, 4, 3
_STAGES = {"face_px": (60,) * _REGRESSORS, "cell_px": 6, "ridge": 0.3, "components": 20, "shared_pca": True}
_EDGES = (0, 10, 15, 20, 30, 45)


def cfss_sections(lab: Lab) -> Iterator[Section]:
    yield from (_table_1(lab), _table_2(lab), _claims(lab), _curves(lab), _figure_2(lab))


def alone(lab: Lab, run: Experiment, folder: str) -> Experiment:
    """Trains on LFPW or HELEN only. Eq. 2's penalty stays, which is more for each of the fewer faces."""
    faces = [face for face in lab.training if f"{folder}/" in face.name.lower()]
    stages = load_config(run.config).stages
    ridges = tuple(round(own * len(lab.training) / len(faces), 3) for own in stages.ridge)
    return Experiment(f"{run.name}_{folder}", run.config, {"stages.ridge": ridges}, Subset(lab.data, faces))


def hybrid_sdm() -> Experiment:
    """Has SIFT in the last stage, and BRIEF in the others."""
    stages = len(stage_settings(load_config(SDM.config)))
    return Experiment("sdm_hybrid", SDM.config, {"stages.feature": ("brief",) * (stages - 1) + ("sift",)})


def voting(run: Experiment) -> Experiment:
    return Experiment(f"{run.name}_voting", run.config, {**run.overrides, "start": "voting"})


def _one_vote(model: Model) -> Model:
    return _with(model, votes=1)


def _mean_weighting(model: Model) -> Model:
    stages = cast(Cfss, model.aligner).stages
    return _with(model, stages=tuple(dataclasses.replace(own, iterations=0) for own in stages))


def _with(model: Model, **changes: Any) -> Model:
    return dataclasses.replace(model, aligner=dataclasses.replace(cast(Cfss | Sdm, model.aligner), **changes))


def _beside(ours: list[np.ndarray], paper: tuple[float, ...]) -> list[str]:
    return [f"{errors.mean():.2f} ({theirs:.2f})" for errors, theirs in zip(ours, paper, strict=True)]


def _table_1(lab: Lab) -> Section:
    table = [["", "LFPW 68", "LFPW 49", "HELEN 68", "HELEN 49", "Common", "Challenging", "Full"]]
    for label, (run, paper) in _TABLE_1.items():
        ours = []
        for folder in ("lfpw", "helen"):
            own = lab.errors(alone(lab, run, folder))[:, lab.test.subset(folder), -1]
            ours += [own, own[..., _INNER]]
        full = final(lab.errors(run))
        ours += [full[:, lab.test.subset("common")], full[:, lab.test.subset("challenging")], full]
        table.append([label, *_beside(ours, paper)])
    text = (
        "The paper's figures are in brackets. As there, the LFPW and HELEN columns are of models that were "
        "trained on that set alone, here with one seed."
    )
    return Section("CFSS, Table 1", text, table)


def _table_2(lab: Lab) -> Section:
    def row(label: str, sdm: Experiment, cfss: Experiment, paper: tuple[float, ...]) -> list[str]:
        starts = lab.errors(voting(sdm), change=_one_vote), lab.errors(voting(sdm)), lab.errors(sdm)
        drawn = lab.errors(cfss, result="drawn")
        ours = [*map(final, starts), drawn[:, :, 1], drawn[:, :, 2], final(lab.errors(cfss))]
        return [label, *_beside(ours, paper)]

    starts = ("SDM, random start", "SDM, voting", "SDM, mean start")
    header = ["Features", *starts, "Stage 1", "Stage 2", "Stage 3"]
    sift = row("SIFT", SDM, CFSS, (10.68, 8.17, 7.50, 13.68, 8.18, 5.76))
    hybrid = row("Hybrid", hybrid_sdm(), PRACTICAL, (15.36, 11.62, 10.20, 18.68, 11.43, 5.99))
    text = "The full set. After stages 1 and 2 the error is that of the candidates drawn for the next stage."
    return Section("CFSS, Table 2", text, [header, sift, hybrid])


def _claims(lab: Lab) -> Section:
    cfss, practical = final(lab.errors(CFSS)), final(lab.errors(PRACTICAL))
    mean_weighting = final(lab.errors(PRACTICAL, change=_mean_weighting))
    rows = [
        claim_row("CFSS beats SDM from the mean shape", cfss, final(lab.errors(SDM))),
        claim_row("CFSS beats SDM with voting", cfss, final(lab.errors(voting(SDM)))),
        claim_row("With hybrid features, CFSS beats SDM", practical, final(lab.errors(hybrid_sdm()))),
        claim_row("CFSS-Practical is within 4% of CFSS", practical, cfss, -4),
        claim_row("The posterior beats a neighbourhood", practical, final(lab.errors(NEIGHBOURHOOD))),
        claim_row("The dominant set beats mean weighting", practical, mean_weighting),
    ]
    return Section("CFSS, claims", "The full set. The last two are section 4.3's.", [CLAIM_COLUMNS, *rows])


def _curves(lab: Lab) -> Section:
    figure, thresholds = Figure(figsize=(13, 4), layout="constrained"), np.linspace(0, 20, 401)
    panels = [("common", _INNER), ("common", range(68)), ("challenging", range(68))]
    for axes, (subset, points) in zip(figure.subplots(1, 3), panels, strict=True):
        for label, (run, _) in _TABLE_1.items():
            by_face = final(lab.errors(run)[:, lab.test.subset(subset)][..., list(points)])
            axes.plot(thresholds, cumulative_errors(by_face.ravel(), thresholds), label=label)
        axes.set(title=f"{subset}, {len(points)} points", xlabel="NME", ylabel="share of faces")
        axes.legend(loc="lower right")
    return Section("CFSS, Figure 3", "Cumulative error distributions.", figure=figure)


def _figure_2(lab: Lab) -> Section:
    learned = load("learned")
    # The learned map has seen the other faces.
    training, validation = split_by_photo(lab.training, learned.config["data"]["validation_share"])
    train, held_out = _samples(training[:_TRAINING_FACES], _STARTS), _samples(validation, 3 * _STARTS)
    before, figure = _sample_errors(held_out.shape, held_out), Figure(figsize=(6, 4), layout="constrained")
    bins = [(before >= low) & (before < high) for low, high in itertools.pairwise(_EDGES)]
    spans = (f"From {low} to {high}" for low, high in itertools.pairwise(_EDGES))
    table: list[list[object]] = [["Feature", *spans, "ms per crop"]]
    axes = figure.add_subplot(xlabel="NME at the start", ylabel="NME at the end")
    for name in ("sift", "hog", "brief", "edge_brief", "learned"):
        config = load_config("sdm:paper", {"stages": _STAGES | {"feature": name}})
        task = Task(config, IBUG_68, learned.mean_shape, learned.mean_shape[None])
        data = Split((train,), held_out)
        for settings in stage_settings(config):
            fitted = SdmStages.fit_stage(task, settings, data)
            data = advance_split(SdmStages, task, fitted, settings.number, data)
        means = [_sample_errors(data.validation.shape, held_out)[members].mean() for members in bins]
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

    def sample(row: tuple[jax.Array, ...]) -> Sample:
        canvas, points, start = row
        plain = as_sample(key, points, canvas, jnp.asarray(CANVAS_BOX), points)
        return dataclasses.replace(plain, canvas=canvas, background=canvas, shape=start)

    return jax.lax.map(sample, (canvases, truth, truth + shares * (rng.permutation(truth) - truth)))


def _sample_errors(shapes: jax.Array, samples: Sample) -> np.ndarray:
    errors = point_errors(np.asarray(shapes), np.asarray(samples.truth), IBUG_68, "inter-pupil distance")
    return errors.mean(1)


def _milliseconds(encoder: Encoder, samples: Sample) -> float:
    @jax.jit
    def describe(encoder: Encoder, canvas: jax.Array, shape: jax.Array) -> jax.Array:
        crop = encoder.crop(canvas, shape)
        return encoder.extractor.describe(crop.dense_map, crop.shape)

    rows = zip(np.asarray(samples.canvas[:200]), np.asarray(samples.truth), strict=False)
    seconds = [timed(lambda *row: np.asarray(describe(encoder, *row)), *row)[0] for row in rows]
    return 1000 * float(np.median(seconds))
