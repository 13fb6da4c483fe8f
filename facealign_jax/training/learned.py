"""Training the learned method: gradient descent on freshly augmented faces, and calibration."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from facealign_jax.methods.cascade import Task
from facealign_jax.methods.learned.calibration import HeadScores, calibrated
from facealign_jax.methods.learned.loss import Objective, sample_loss
from facealign_jax.methods.learned.passes import Learned, align_samples
from facealign_jax.methods.learned.polish import fit_polish
from facealign_jax.methods.samples import Sample, Split, first_copies
from facealign_jax.training.augment import CachedFace
from facealign_jax.training.balance import draw_weights
from facealign_jax.training.checkpoints import Checkpointer
from facealign_jax.training.curves import NmeCurves
from facealign_jax.training.descent import descend_in_rounds, rows_per_device
from facealign_jax.training.sampling import Sampler, augment_batch

_REPORTED_COPIES = 2


def fit_learned(
    task: Task,
    data: Split[Sample],
    checkpointer: Checkpointer,
    curves: NmeCurves,
    sampler: Sampler,
    refiner: Any,
    start: Learned | None,
    held_out: HeadScores | None,
) -> tuple[Learned, HeadScores]:
    """Trains all stages at once, from random weights or those of `start`, and calibrates them.

    It blends in the `refiner`, a stage of SDM, if there is one. The scores are as for `calibrated`.
    """
    config, objective = task.config, Objective.of(task.config, task.scheme)
    sources = np.array([face.source for face in sampler.faces])
    chances = draw_weights(np.asarray(task.shapes), sources, task.scheme, config.data)
    size = rows_per_device(config.batch_size, config.faces_per_step)
    read = functools.partial(sampler.random_batches, chances, config.faces_per_step, size)

    def batch_loss(learned: Learned, how: Any, faces: CachedFace) -> Array:
        samples = augment_batch(how, faces)
        losses = jax.vmap(functools.partial(sample_loss, learned.stages, objective))(samples)
        return (samples.weight * losses).sum()

    def report(number: int, learned: Learned) -> None:
        curves.report(
            number,
            data.first_copies(_REPORTED_COPIES).map(
                lambda samples: samples.at(align_samples(learned, samples)[0])
            ),
        )

    weights = jax.jit(lambda: Learned.random(config, task.scheme, task.mean_shape, int(sources.max()) + 1))()
    weights = weights if start is None else _warm_start(weights, start)
    weights = descend_in_rounds(config, weights, batch_loss, sampler.how, read, checkpointer, report)
    learned, scores = calibrated(weights, data.validation, config, held_out)
    if refiner is not None:
        few = first_copies(data.validation, 2)
        shapes, occlusion = align_samples(learned, few)
        learned = dataclasses.replace(learned, polish=fit_polish(refiner, few.at(shapes), occlusion))
        report(config.rounds + 1, learned)
    return learned, scores


def _warm_start(fresh: Learned, start: Learned) -> Learned:
    """Takes the start's stages. Its labelling styles were those of other data sets, so they begin afresh."""
    *earlier, last = start.stages
    own = fresh.stages[-1]
    precision = own.precision_head and (last.precision_head or own.precision_head)
    last = dataclasses.replace(last, styles=own.styles, precision_head=precision)
    return dataclasses.replace(fresh, stages=(*earlier, last))
