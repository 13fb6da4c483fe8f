"""Training the learned method: gradient descent on freshly augmented faces, with its state on the devices."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array
from ml_collections import ConfigDict
from tqdm import tqdm

from facealign_jax.batching.devices import AXIS, replicate, shard, unreplicate
from facealign_jax.methods.cascade import Task
from facealign_jax.methods.learned.calibration import calibrated
from facealign_jax.methods.learned.loss import Objective, sample_loss
from facealign_jax.methods.learned.passes import Learned, align_samples
from facealign_jax.methods.learned.polish import fit_polish
from facealign_jax.methods.samples import Sample, Split, first_copies
from facealign_jax.platforms import is_accelerator
from facealign_jax.threads import map_ahead
from facealign_jax.training.augment import CachedFace
from facealign_jax.training.balance import draw_weights
from facealign_jax.training.checkpoints import Checkpointer, restore_like
from facealign_jax.training.curves import Curves
from facealign_jax.training.sampling import Sampler, augment_batch

TrainStep = Callable[["State", Any, list[CachedFace]], "State"]

_REPORTED_COPIES = 2


class State(NamedTuple):
    weights: Learned
    optimiser: Any


def fit_learned(
    task: Task,
    data: Split[Sample],
    checkpointer: Checkpointer,
    curves: Curves,
    sampler: Sampler,
    refiner: Any,
) -> Learned:
    """Trains all stages at once, calibrates them, and blends in the `refiner`, a stage of SDM, if there is one."""
    config, optimiser = task.config, _optimiser(task.config)
    train_step = _train_step(Objective.of(config, task.scheme), optimiser)
    sources = np.array([face.source for face in sampler.faces])
    chances = draw_weights(np.asarray(task.shapes), sources, task.scheme, config.data)
    read = functools.partial(sampler.random_batches, chances, config.faces_per_step, _batch_size(config))

    def train(state: State, steps: range) -> State:
        batches = map_ahead(lambda step: shard(read(step)), steps)
        progress = tqdm(batches, "descending", len(steps), unit="step", leave=False, disable=None)
        return unreplicate(descend(train_step, replicate(state), replicate(sampler.how), progress))

    def report(number: int, learned: Learned) -> None:
        curves.report(
            number,
            data.first_copies(_REPORTED_COPIES).map(
                lambda samples: samples.at(align_samples(learned, samples)[0])
            ),
        )

    weights = jax.jit(lambda: Learned.random(config, task.scheme, task.mean_shape, int(sources.max()) + 1))()
    state = State(weights, jax.jit(optimiser.init)(weights))
    for number in range(1, config.rounds + 1):
        steps = range(*(done * config.updates // config.rounds for done in (number - 1, number)))
        restore, fit = functools.partial(restore_like, state), functools.partial(train, state, steps)
        state = checkpointer.restore_or_fit(f"stage_{number}", restore, fit)
        report(number, state.weights)
    learned = calibrated(state.weights, data.validation, config)
    if refiner is not None:
        few = first_copies(data.validation, 2)
        shapes, occlusion = align_samples(learned, few)
        learned = dataclasses.replace(learned, polish=fit_polish(refiner, few.at(shapes), occlusion))
        report(config.rounds + 1, learned)
    return learned


def descend(train_step: TrainStep, state: State, how: Any, steps: Iterable[list[CachedFace]]) -> State:
    """Takes the steps between two checkpoints. All that it touches is on the devices, and stays there."""
    for batches in steps:
        state = train_step(state, how, batches)
    return state


def _train_step(objective: Objective, optimiser: optax.GradientTransformation) -> TrainStep:
    def batch_loss(learned: Learned, samples: Sample) -> Array:
        losses = jax.vmap(functools.partial(sample_loss, learned.stages, objective))(samples)
        return (samples.weight * losses).sum()

    # The gradient travels as one vector, since a call of `pmap` takes time for each array.
    @functools.partial(jax.pmap, axis_name=AXIS)
    def gradient(learned: Learned, how: Any, faces: CachedFace) -> Array:
        return ravel_pytree(jax.grad(batch_loss)(learned, augment_batch(how, faces)))[0]

    @functools.partial(jax.pmap, axis_name=AXIS)
    def update(state: State, gradients: list[Array]) -> State:
        total = ravel_pytree(state.weights)[1](jax.lax.psum(sum(gradients), AXIS))
        changes, moments = optimiser.update(total, state.optimiser, state.weights)
        return State(optax.apply_updates(state.weights, changes), moments)

    def train_step(state: State, how: Any, batches: list[CachedFace]) -> State:
        # Separate calls, since a CPU runs gradients several times slower inside a scan.
        gradients = [gradient(state.weights, how, faces) for faces in batches]
        # Waiting for the last update keeps the host only one step ahead.
        return update(jax.block_until_ready(state), gradients)

    return train_step


def _batch_size(config: ConfigDict) -> int:
    """Gives a CPU small batches, which stay in its cache, and an accelerator its whole share of a step."""
    if not is_accelerator():
        return config.batch_size
    # With several hosts the share varies, and four deviations above its mean nearly always hold it.
    mean = config.faces_per_step / jax.process_count()
    share = min(mean + 4 * math.sqrt(mean * (1 - 1 / jax.process_count())), config.faces_per_step)
    return math.ceil(share / jax.local_device_count())


def _optimiser(config: ConfigDict) -> optax.GradientTransformation:
    """Makes Muon for the layers' matrices and Adam for the rest, at a rate that rises quickly and falls to 0."""
    rise = max(1, config.updates // 40)
    ramps = [
        optax.linear_schedule(0, config.learning_rate, rise),
        optax.linear_schedule(config.learning_rate, 0, max(1, config.updates - rise)),
    ]

    def label(path: tuple[Any, ...], leaf: Array) -> str:
        is_layer = getattr(path[-1], "name", "") in ("weights", "token_mixing") and leaf.ndim == 2
        return "layer" if is_layer and min(leaf.shape) > 3 else "other"

    rate = optax.join_schedules(ramps, [rise])
    layers = optax.contrib.muon(rate, beta=0.9, weight_decay=config.weight_decay, consistent_rms=0.2)
    others = optax.adam(lambda step: rate(step) / 2, b2=0.99)
    labels = functools.partial(jax.tree.map_with_path, label)
    return optax.chain(
        optax.clip_by_global_norm(1.0), optax.partition({"layer": layers, "other": others}, labels)
    )
