"""Training all the stages at once, by gradient descent on freshly augmented faces."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array
from ml_collections import ConfigDict
from tqdm import tqdm

from facealign_jax.methods.cascade import stage_settings
from facealign_jax.methods.classifier import calibrate
from facealign_jax.methods.learned.network import random_stage
from facealign_jax.methods.learned.objective import FAILURE, face_unit_errors, gradients
from facealign_jax.methods.learned.passes import Learned, predict
from facealign_jax.methods.learned.polish import fit_polish
from facealign_jax.methods.samples import Columns, Job, Samples, sample_key
from facealign_jax.solvers.layers import key_stream
from facealign_jax.solvers.ridge import Linear

State = tuple[Learned, Any]


def fit(job: Job) -> Learned:
    config, optimiser = job.config, _optimiser(job.config)

    @jax.jit
    def start() -> State:
        keys = key_stream(jax.random.key(config.seed))
        stages = tuple(random_stage(keys, each, job.mean_shape) for each in stage_settings(config))
        learned = Learned(
            stages, config.zooms, job.scheme.mirror if config.augment.mirror else (), polish=None
        )
        return learned, optimiser.init(learned)

    @jax.jit
    def update(state: State, gradient: Learned) -> State:
        changes, moments = optimiser.update(gradient, state[1], state[0])
        return optax.apply_updates(state[0], changes), moments

    def train(state: State, steps: range) -> tuple[Array, ...]:
        for step in tqdm(steps, "descending", unit="step", leave=False, disable=None):
            batch = job.draw(step, config.faces_per_step)
            state = update(state, batch.sum(gradients, state[0], config.start_jitter))
        return tuple(jax.tree.leaves(state))

    state = start()
    for number in range(1, config.rounds + 1):
        steps = range(
            (number - 1) * config.updates // config.rounds, number * config.updates // config.rounds
        )
        leaves = job.journal.remember(f"stage_{number}", functools.partial(train, state, steps))
        state = jax.tree.unflatten(jax.tree.structure(state), leaves)
        job.journal.report(number, job.data.map(_align, state[0]))
    learned = _calibrated(state[0], job.data.validation)
    if job.helper is None:
        return learned
    polish = fit_polish(job.helper.stages[-1], job.data.validation.map(_align, learned))
    learned = dataclasses.replace(learned, polish=polish)
    job.journal.report(config.rounds + 1, job.data.map(_align, learned))
    return learned


def _optimiser(config: ConfigDict) -> optax.GradientTransformation:
    """Muon for the layers' matrices, and Adam for the rest, at a rate that rises quickly and falls to 0."""
    rise = max(1, config.updates // 40)
    ramps = [
        optax.linear_schedule(0, config.learning_rate, rise),
        optax.linear_schedule(config.learning_rate, 0, max(1, config.updates - rise)),
    ]

    def is_layer(path: tuple[Any, ...], leaf: Array) -> bool:
        return path[-1].name in ("weights", "links") and leaf.shape[-1] > 2

    def labels(learned: Learned) -> Learned:
        return jax.tree.map_with_path(lambda *leaf: "layer" if is_layer(*leaf) else "other", learned)

    rate = optax.join_schedules(ramps, [rise])
    layers = optax.contrib.muon(rate, beta=0.9, weight_decay=config.weight_decay, consistent_rms=0.2)
    others = optax.adam(lambda step: rate(step) / 2, b2=0.99)
    return optax.chain(
        optax.clip_by_global_norm(1.0), optax.partition({"layer": layers, "other": others}, labels)
    )


def _align(learned: Learned, *, canvas: Array, shape: Array, seed: Array) -> Columns:
    result = predict(learned, canvas, shape, sample_key(seed, 0), 0)
    assert result.occlusion is not None
    return {"shape": result.shape, "occlusion": result.occlusion}


def _calibrated(learned: Learned, validation: Samples) -> Learned:
    """Rescales the last stage's log-odds, which training leaves too sure of themselves."""
    *earlier, last = learned.stages
    scored = validation.map(_log_odds, learned)

    def layer(name: str) -> Linear:
        return calibrate(
            getattr(last, name), scored.rename(f"{name}_score", "score").rename(f"{name}_label", "label")
        )

    last = dataclasses.replace(last, hidden=layer("hidden"), aligned=layer("aligned"))
    return dataclasses.replace(learned, stages=(*earlier, last))


def _log_odds(
    learned: Learned,
    *,
    canvas: Array,
    backdrop: Array,
    shape: Array,
    truth: Array,
    hidden: Array,
    seed: Array,
) -> Columns:
    def last_stage(image: Array) -> Columns:
        return predict(learned, image, shape, sample_key(seed, 0), 0).stages[-1]

    results = jax.lax.map(last_stage, jnp.stack([canvas, backdrop]))
    error = face_unit_errors(learned.stages[-1].mean_shape, results["shape"], truth)[0]
    return {
        "hidden_score": results["hidden_log_odds"][:1],
        "hidden_label": hidden[None].astype(jnp.float32),
        "aligned_score": results["aligned_log_odds"][None],
        "aligned_label": jnp.array([[error < FAILURE, False]], jnp.float32),
    }
