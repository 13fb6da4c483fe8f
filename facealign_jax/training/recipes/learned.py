"""The learned method: gradient descent on freshly augmented faces, calibration, and an optional polish."""

import dataclasses
import functools
from collections.abc import Callable
from typing import ClassVar, cast

import jax
import numpy as np
from jaxtyping import Array
from ml_collections import ConfigDict

from facealign_jax.cascade.samples import first_copies
from facealign_jax.cascade.sdm import DescentStage, Sdm
from facealign_jax.core.backbones import BACKBONES
from facealign_jax.core.config_keys import AMOUNT, COUNT, FLAG, SHARE, Choice, Keys, Number, section, within
from facealign_jax.core.geometry.schemes import facing_points
from facealign_jax.core.layers import key_stream, random_linear
from facealign_jax.learned.aligner import Learned, align_samples, fit_polish
from facealign_jax.learned.calibration import calibrated, head_scores, with_fitted_blend
from facealign_jax.learned.loss import LOSSES, Objective, sample_loss
from facealign_jax.learned.network import Styles, random_stage
from facealign_jax.model.prediction import Model
from facealign_jax.training.augment import CachedFace
from facealign_jax.training.descent import descend_in_rounds, rows_per_device
from facealign_jax.training.recipes.base import DESCENT_KEYS
from facealign_jax.training.recipes.cascade import CascadeRecipe
from facealign_jax.training.recipes.landmarks import Fit, LandmarkRecipe, Scored
from facealign_jax.training.recipes.sdm import SdmStages
from facealign_jax.training.sampling import How, Sampler, augment_batch, draw_weights
from facealign_jax.training.stagewise import ENCODER_KEYS, Task, stage_settings
from facealign_jax.training.workdir import Checkpointer

_SDM = CascadeRecipe(SdmStages)
# Descent draws its own samples, and needs only so many faces and copies to report its training error.
_REPORTED_FACES, _REPORTED_COPIES = 600, 2


class LearnedRecipe(LandmarkRecipe):
    KEYS: ClassVar[Keys] = {
        **LandmarkRecipe.KEYS,
        **DESCENT_KEYS,
        **within("stages", {"face_px": Number(8, 256, 1), "crop_px": Number(16, 256, 16)}),
        **dict.fromkeys(("stages.width", "stages.steps", "faces_per_step", "refine_from"), COUNT),
        **dict.fromkeys(("stages.fill_crop", "stages.pixels", "stages.detail", "styles"), FLAG),
        **dict.fromkeys(("start_jitter", "likelihood_weight", "gap_weight", "data.expressions"), AMOUNT),
        **dict.fromkeys(("data.source_balance", "first_style", "trusted_error"), SHARE),
        "stages.grid": Number(1, 3, 1),
        "zooms": Number(0.5, 2),
        "backbone": Choice(BACKBONES),
        "loss": Choice(LOSSES),
    }
    SHAPE_KEYS, UNIT = ("stages", "backbone"), "round"

    def config_keys(self, config: ConfigDict) -> Keys:
        backbone = BACKBONES[config.backbone].KEYS if config.backbone in BACKBONES else {}
        polish = _SDM.config_keys(config.polish) if isinstance(config.get("polish"), ConfigDict) else {}
        polish = section(config, "polish", {"method": Choice(["sdm"]), **polish})
        return {**self.KEYS, **backbone, **section(config, "confidence", ENCODER_KEYS), **polish}

    def fit_once(self, fit: Fit) -> tuple[Model, Scored]:
        config, refiner = fit.run.config, _fit_refiner(fit) if fit.run.config.polish else None
        checkpointer = Checkpointer(fit.run.workdir)
        most_faces = None if config.confidence else _REPORTED_FACES  # a verifier learns from the samples
        task, data, sampler = fit.prepare(lambda copies: copies[:most_faces])

        def report(number: int, learned: Learned) -> None:
            few = data.first_copies(_REPORTED_COPIES)
            fit.curves.report(number, few.map(lambda samples: samples.at(align_samples(learned, samples)[0])))

        learned = _descend(task, sampler, cast(Model | None, fit.run.init), checkpointer, report)
        learned = with_fitted_blend(learned, data.validation, config.first_style)
        scored = fit.held_out or head_scores(learned, config.trusted_error, data.validation)
        learned = calibrated(learned, scored)
        if refiner is not None:
            shapes, occlusion = align_samples(learned, few := first_copies(data.validation, 2))
            learned = dataclasses.replace(learned, polish=fit_polish(refiner, few.at(shapes), occlusion))
            report(config.rounds + 1, learned)
        model, of_verifier = fit.model_of(learned, task, data, checkpointer)
        return model, scored | of_verifier


def _descend(
    task: Task, sampler: Sampler, init: Model | None, checkpointer: Checkpointer, report: Callable
) -> Learned:
    """Trains all stages at once, from random weights or those of `init`."""
    config, data_sets = task.config, np.array([face.data_set for face in sampler.faces])
    weights = config.start_jitter, config.likelihood_weight, config.gap_weight
    objective = Objective(LOSSES[config.loss], *weights, facing_points(task.scheme))
    chances = draw_weights(np.asarray(task.shapes), data_sets, task.scheme, config.data)
    size = rows_per_device(config.batch_size, config.faces_per_step)
    read = functools.partial(sampler.random_batches, chances, config.faces_per_step, size)

    def batch_loss(learned: Learned, how: How, faces: CachedFace) -> Array:
        samples = augment_batch(how, faces)
        losses = jax.vmap(functools.partial(sample_loss, learned.stages, objective))(samples)
        return (samples.weight * losses).sum()

    learned = jax.jit(lambda: _random_network(task, int(data_sets.max()) + 1))()
    learned = _warm_start(learned, cast(Learned, init.aligner)) if init else learned
    return descend_in_rounds(config, learned, batch_loss, sampler.how, read, checkpointer, report)


def _random_network(task: Task, data_sets: int) -> Learned:
    config, keys = task.config, key_stream(jax.random.key(task.config.seed))
    backbone = BACKBONES[config.backbone]
    *earlier, last = (random_stage(keys, backbone, own, task.mean_shape) for own in stage_settings(config))
    landmarks, width = last.steps[0].embedding.shape[1:]
    if config.likelihood_weight:
        last = dataclasses.replace(last, precision_head=random_linear(keys, width, 3, 0.01))
    if config.styles and data_sets > 1:
        last = dataclasses.replace(last, styles=Styles.zeros(data_sets, landmarks, width))
    return Learned((*earlier, last), tuple(config.zooms), task.mirror, polish=None)


def _warm_start(fresh: Learned, init: Learned) -> Learned:
    """Takes the stages of `init`. Its labelling styles were those of other data sets, so they begin afresh."""
    *earlier, last = init.stages
    own = fresh.stages[-1]
    precision = own.precision_head and (last.precision_head or own.precision_head)
    last = dataclasses.replace(last, styles=own.styles, precision_head=precision)
    return dataclasses.replace(fresh, stages=(*earlier, last))


def _fit_refiner(fit: Fit) -> DescentStage:
    """Trains the config's `polish` on the same faces, in a workdir of its own, and gives its last stage."""
    run, corpus = fit.run, fit.corpus
    run = dataclasses.replace(run, config=run.config.polish, workdir=run.workdir / "polish")
    if fit.is_trial:
        model = _SDM.fit_once(_SDM.trial(run, corpus, fit.division))[0]
    else:
        model = cast(Model, _SDM.fit_in_workdir(run, (corpus, *corpus.divide(run.config)), corpus.identity()))
    return cast(Sdm, model.aligner).stages[-1]
