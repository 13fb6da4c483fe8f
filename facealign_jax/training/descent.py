"""Gradient descent, for the learned method and the detector, with its state on the devices."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

import jax
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PyTree
from ml_collections import ConfigDict
from tqdm import tqdm

from facealign_jax.core.batching import AXIS, replicate, shard, unreplicate
from facealign_jax.core.platforms import is_accelerator
from facealign_jax.data.threads import map_ahead
from facealign_jax.model.flat import Flat
from facealign_jax.training.old_workdirs import array_names
from facealign_jax.training.workdir import Checkpointer

Weights = TypeVar("Weights")
# The fields that hold a matrix which mixes its inputs: that of a `Linear`, and that across the landmarks.
_LAYER_MATRICES = ("weights", "token_mixing")
TrainStep = Callable[["State", PyTree, list[PyTree]], "State"]


class State(NamedTuple):
    weights: PyTree
    optimiser: PyTree


def descend_in_rounds(
    config: ConfigDict,
    weights: Weights,
    loss: Callable[[Weights, PyTree, PyTree], Array],
    how: PyTree,
    read: Callable[[int], list[PyTree]],
    checkpointer: Checkpointer,
    report: Callable[[int, Weights], None],
) -> Weights:
    """Takes `config.updates` steps, with a checkpoint and a report after each of `config.rounds`.

    Args:
        config: It also has the learning rate and the weight decay.
        weights: Those to start from.
        loss: Of the weights, `how`, and one device's rows of a batch. A step's losses are summed.
        how: What the loss needs that is the same in every step.
        read: Gives a step's batches by its number. Threads call it ahead.
        checkpointer: The run's.
        report: Gets each round's number and weights.
    """
    optimiser = _optimiser(config)
    train_step = _train_step(loss, optimiser)

    def train(state: State, steps: range) -> State:
        batches = map_ahead(lambda step: shard(read(step)), steps)
        progress = tqdm(batches, "descending", len(steps), unit="step", leave=False, disable=None)
        return unreplicate(descend(train_step, replicate(state), replicate(how), progress))

    state = State(weights, jax.jit(optimiser.init)(weights))
    for number in range(1, config.rounds + 1):
        steps = range(*(done * config.updates // config.rounds for done in (number - 1, number)))
        restore, fit = functools.partial(_restore_like, state), functools.partial(train, state, steps)
        state = checkpointer.restore_or_fit(f"stage_{number}", restore, fit)  # as all workdirs name them
        report(number, state.weights)
    return state.weights


def descend(train_step: TrainStep, state: State, how: PyTree, steps: Iterable[list[PyTree]]) -> State:
    """Takes the steps between two checkpoints. All that it touches is on the devices, and stays there."""
    for batches in steps:
        state = train_step(state, how, batches)
    return state


def _train_step(loss: Callable[..., Array], optimiser: optax.GradientTransformation) -> TrainStep:
    # The gradient travels as one vector, since a call of `pmap` takes time for each array.
    @functools.partial(jax.pmap, axis_name=AXIS)
    def gradient(weights: PyTree, how: PyTree, rows: PyTree) -> Array:
        return ravel_pytree(jax.grad(loss)(weights, how, rows))[0]

    @functools.partial(jax.pmap, axis_name=AXIS)
    def update(state: State, gradients: list[Array]) -> State:
        total = ravel_pytree(state.weights)[1](jax.lax.psum(sum(gradients), AXIS))
        changes, moments = optimiser.update(total, state.optimiser, state.weights)
        return State(optax.apply_updates(state.weights, changes), moments)

    def train_step(state: State, how: PyTree, batches: list[PyTree]) -> State:
        # Separate calls, since a CPU runs gradients several times slower inside a scan.
        gradients = [gradient(state.weights, how, rows) for rows in batches]
        # Waiting for the last update keeps the host only one step ahead.
        return update(jax.block_until_ready(state), gradients)

    return train_step


def rows_per_device(batch_size: int, per_step: int) -> int:
    """Gives a CPU small batches, which stay in its cache, and an accelerator its whole share of a step."""
    if not is_accelerator():
        return batch_size
    # With several hosts the share varies, and four deviations above its mean nearly always hold it.
    mean = per_step / jax.process_count()
    share = min(mean + 4 * math.sqrt(mean * (1 - 1 / jax.process_count())), per_step)
    return math.ceil(share / jax.local_device_count())


def _optimiser(config: ConfigDict) -> optax.GradientTransformation:
    """Makes Muon for the layers' matrices and Adam for the rest, at a rate that rises quickly and falls to 0."""
    rise = max(1, config.updates // 40)
    up = optax.linear_schedule(0, config.learning_rate, rise)
    ramps = [up, optax.linear_schedule(config.learning_rate, 0, max(1, config.updates - rise))]
    rate = optax.join_schedules(ramps, [rise])
    # An RMS of 0.2 is about that of Adam's steps, so that one rate can serve both.
    layers = optax.contrib.muon(rate, beta=0.9, weight_decay=config.weight_decay, consistent_rms=0.2)
    others = optax.adam(lambda step: rate(step) / 2, b2=0.99)
    labels = functools.partial(jax.tree.map_with_path, lambda *at: "layer" if _suits_muon(*at) else "other")
    both = optax.partition({"layer": layers, "other": others}, labels)
    return optax.chain(optax.clip_by_global_norm(1.0), both)


def _suits_muon(path: jax.tree_util.KeyPath, leaf: Array) -> bool:
    """Whether it is a hidden layer's matrix, which Muon orthogonalises. A thin one is an output layer's."""
    return getattr(path[-1], "name", "") in _LAYER_MATRICES and leaf.ndim == 2 and min(leaf.shape) > 3


def _restore_like(template: State, checkpoint: Flat) -> State:
    paths, structure = jax.tree.flatten_with_path(template)
    names = [jax.tree_util.keystr(path, simple=True, separator=".") for path, _ in paths]
    return jax.tree.unflatten(structure, [checkpoint[name] for name in array_names(names, checkpoint)])
