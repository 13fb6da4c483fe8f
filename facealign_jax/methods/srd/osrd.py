"""OSRD: Algorithm 2, and the reading of hidden points from its occlusion codes."""

import dataclasses
import functools
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
from ml_collections import ConfigDict

from facealign_jax.geometry.canvas import Canvas
from facealign_jax.geometry.occluders import paste_occluder
from facealign_jax.geometry.similarity import Shape
from facealign_jax.methods.cascade import Alignment, fit_stages, run_stages
from facealign_jax.methods.classifier import fit_classifier
from facealign_jax.methods.cross_fitting import CrossFitted, cross_fit
from facealign_jax.methods.encoder import Encoder, fit_encoder
from facealign_jax.methods.regression import pairs_at_estimate
from facealign_jax.methods.samples import Columns, Folds, Job, Samples, Split, sample_key
from facealign_jax.methods.srd.dictionaries import Learner, Space
from facealign_jax.methods.srd.patterns import Patterns, occlusion_patterns
from facealign_jax.methods.srd.srd import Dictionary, first_three_steps, unit_atoms, until_converged
from facealign_jax.methods.srd.stage import RelationalStage
from facealign_jax.pytrees import record, static
from facealign_jax.solvers.dictionary import Atoms, random_atoms
from facealign_jax.solvers.moments import Moments
from facealign_jax.solvers.ridge import Linear

# Purposes of a sample's keys, beyond the stages' numbers.
_PATTERN, _OCCLUDER = 101, 102


@record
class Osrd:
    """`hidden_log_odds` reads the occlusion codes of the last `stages_read` stages, which `refine` runs too."""

    stages: tuple[RelationalStage, ...]
    hidden_log_odds: Linear
    stages_read: int = static()


def predict(osrd: Osrd, canvas: Canvas, shape: Shape, key: PRNGKeyArray, first_stage: int) -> Alignment:
    result = run_stages(osrd.stages[first_stage:], canvas, shape, key)
    return result._replace(
        occlusion=jax.nn.sigmoid(osrd.hidden_log_odds(_evidence(result, osrd.stages_read)))
    )


def fit(job: Job) -> Osrd:
    config = job.config
    patterns = occlusion_patterns(job.scheme, np.asarray(job.mean_shape), config.occluded_share)

    def fit_stage(settings: ConfigDict, data: Split) -> CrossFitted[RelationalStage]:
        encoder = fit_encoder(job, settings, data.train)
        pairs = data.map(pairs_at_estimate, encoder)

        def learn(partial: Folds, sums: Moments) -> Dictionary:
            clear, full = (partial.rename(column, "appearance") for column in ("clear", "occluder"))
            rounds = seven_steps(Learner(config, settings, partial, sums), patterns, clear, full, partial)
            return until_converged(rounds, config.rounds, pairs.validation)

        dictionaries = cross_fit(
            learn, pairs.train.map(_occluded_pairs, encoder, patterns), settings.robustness
        )
        return dictionaries.map(
            lambda dictionary: RelationalStage(encoder, *dictionary, len(patterns.elemental))
        )

    stages = fit_stages(job, fit_stage, job.data, functools.partial(_advance, patterns))
    unread = Osrd(
        stages, Linear(jnp.zeros((0, 0)), jnp.zeros(0)), max(1, len(stages) - config.refine_from + 1)
    )
    examples = job.data.first_copies(6)
    reader = job.journal.remember(
        "occlusion", lambda: fit_classifier(examples.map(_occluded_example, unread), 0.01)
    )
    return dataclasses.replace(unread, hidden_log_odds=reader)


def seven_steps(
    learner: Learner, patterns: Patterns, clear: Samples, full: Samples, partial: Samples
) -> Iterator[Dictionary]:
    """Lines 5 to 13, round after round. The three sets are the paper's X, Y and Z."""
    config, space, shape_atoms = learner.config, learner.appearance, None
    occluder_atoms = random_atoms(learner.next_key(), config.occlusion_atoms, len(space.scaling))
    while True:
        atoms = first_three_steps(learner, clear, shape_atoms)
        occluder_atoms = learner.learn(
            full.first_copies(2), space, occluder_atoms, config.shape_passes, atoms
        )  # step 4
        occlusion_atoms = expand_to_blocks(space, occluder_atoms, patterns)  # step 5
        coder = learner.coder(space, jnp.concatenate([atoms, occlusion_atoms]))
        shape_atoms = learner.shape_atoms(partial, coder)  # steps 6 and 7
        yield coder, shape_atoms


def expand_to_blocks(space: Space, occluder_atoms: Atoms, patterns: Patterns) -> Atoms:
    """`D_o`: each atom of `D_b` under each elemental pattern, zero for the landmarks outside it."""
    count, length = occluder_atoms.shape
    by_landmark = space.unscale(occluder_atoms).reshape(1, count, patterns.elemental.shape[1], -1)
    return unit_atoms(
        (by_landmark * patterns.elemental[:, None, :, None]).reshape(-1, length) @ space.scaling
    )


def _occluded_pairs(
    encoder: Encoder, patterns: Patterns, *, appearance: Array, backdrop: Array, shape: Array, seed: Array
) -> Columns:
    """The same shape's appearance in X as `clear`, in Y as `occluder`, and spliced for Z as `appearance`."""
    look = encoder.look(backdrop, shape)
    occluder = encoder(look, look.shape).astype(appearance.dtype).reshape(appearance.shape)
    # A sample keeps its partial pattern through the stages, as a real occluder would.
    hidden = patterns.partial(sample_key(seed, _PATTERN))
    mask = jnp.repeat(hidden, appearance.size // len(hidden)).reshape(appearance.shape)
    return {"clear": appearance, "occluder": occluder, "appearance": jnp.where(mask, occluder, appearance)}


def _advance(
    patterns: Patterns,
    stage: RelationalStage,
    number: int,
    *,
    canvas: Array,
    backdrop: Array,
    shape: Array,
    seed: Array,
) -> Columns:
    """Line 14: a training shape moves by the codes of its partly occluded appearance."""
    look = stage.encoder.look(canvas, shape)
    clear = stage.encoder(look, look.shape)
    pairs = _occluded_pairs(
        stage.encoder, patterns, appearance=clear, backdrop=backdrop, shape=shape, seed=seed
    )
    return {"shape": stage.update(look, pairs["appearance"])["shape"]}


def _occluded_example(
    osrd: Osrd, *, canvas: Array, backdrop: Array, shape: Array, truth: Array, hidden: Array, seed: Array
) -> Columns:
    key = sample_key(seed, _OCCLUDER)
    canvas, covered = paste_occluder(key, canvas, backdrop, truth, chance=jnp.where(hidden.any(), 0, 0.6))
    evidence = _evidence(run_stages(osrd.stages, canvas, shape, key), osrd.stages_read)
    return {"evidence": evidence[None], "label": (hidden | covered).astype(jnp.float32)[None]}


def _evidence(result: Alignment, stages_read: int) -> Float[Array, " values"]:
    codes = jnp.concatenate([stage["occlusion_codes"].ravel() for stage in result.stages[-stages_read:]])
    return jnp.concatenate([jnp.maximum(codes, 0), jnp.minimum(codes, 0)])
