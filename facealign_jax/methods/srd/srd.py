"""SRD: Algorithm 1."""

import itertools
from collections.abc import Iterator

import jax.numpy as jnp
from jaxtyping import PRNGKeyArray
from ml_collections import ConfigDict

from facealign_jax.geometry.canvas import Canvas
from facealign_jax.geometry.similarity import Shape
from facealign_jax.methods.cascade import Alignment, fit_stages, run_stages
from facealign_jax.methods.cross_fitting import CrossFitted, cross_fit
from facealign_jax.methods.encoder import fit_encoder
from facealign_jax.methods.regression import pairs_at_estimate
from facealign_jax.methods.samples import Folds, Job, Samples, Split
from facealign_jax.methods.srd.dictionaries import Learner, error_left
from facealign_jax.methods.srd.stage import RelationalStage, SparseCoder
from facealign_jax.pytrees import record
from facealign_jax.solvers.dictionary import Atoms, into_unit_ball, random_atoms
from facealign_jax.solvers.moments import Moments
from facealign_jax.solvers.ridge import Linear

Dictionary = tuple[SparseCoder, Linear]


@record
class Srd:
    stages: tuple[RelationalStage, ...]


def predict(srd: Srd, canvas: Canvas, shape: Shape, key: PRNGKeyArray, first_stage: int) -> Alignment:
    return run_stages(srd.stages[first_stage:], canvas, shape, key)


def fit(job: Job) -> Srd:
    def fit_stage(settings: ConfigDict, data: Split) -> CrossFitted[RelationalStage]:
        encoder = fit_encoder(job, settings, data.train)
        pairs = data.map(pairs_at_estimate, encoder)

        def learn(train: Folds, sums: Moments) -> Dictionary:
            learner = Learner(job.config, settings, train, sums)
            if job.config.learning == "joint":
                return two_steps(learner, train)
            return until_converged(four_steps(learner, train), job.config.rounds, pairs.validation)

        dictionaries = cross_fit(learn, pairs.train, settings.robustness)
        return dictionaries.map(lambda dictionary: RelationalStage(encoder, *dictionary, patterns=0))

    return Srd(fit_stages(job, fit_stage, job.data))


def four_steps(learner: Learner, pairs: Samples) -> Iterator[Dictionary]:
    """Lines 5 to 10, round after round."""
    shape_atoms = None
    while True:
        coder = learner.coder(learner.appearance, first_three_steps(learner, pairs, shape_atoms))
        shape_atoms = learner.shape_atoms(pairs, coder)  # step 4
        yield coder, shape_atoms


def first_three_steps(learner: Learner, pairs: Samples, last_round: Linear | None) -> Atoms:
    """`D_a`, from the last round's `D_s` or a random one. Both algorithms begin so."""
    config, few = learner.config, pairs.first_copies(4)
    if last_round is None:
        start = random_atoms(learner.next_key(), config.atoms, len(learner.shape.scaling))
    else:
        start = into_unit_ball(last_round.weights @ learner.shape.scaling)
    shape_atoms = learner.learn(few, learner.shape, start, config.shape_passes)  # step 1
    atoms = learner.appearance_atoms(pairs, shape_atoms)  # step 2
    return learner.learn(pairs, learner.appearance, unit_atoms(atoms), config.appearance_passes)  # step 3


def two_steps(learner: Learner, pairs: Samples) -> Dictionary:
    """The ordinary way to solve Eq. 4, on `[s; a]`. Its codes see the displacement, which a test face's can't."""
    config, shape = learner.config, learner.shape
    joint, split = shape.beside(learner.appearance), len(shape.scaling)
    start = random_atoms(learner.next_key(), config.atoms, len(joint.scaling))
    atoms = learner.learn(pairs, joint, start, config.shape_passes + config.appearance_passes)
    return learner.coder(learner.appearance, atoms[:, split:]), Linear(
        shape.unscale(atoms[:, :split]), shape.signal.mean
    )


def until_converged(rounds: Iterator[Dictionary], limit: int, validation: Samples) -> Dictionary:
    """The last of at most `limit` rounds that lowered the validation error."""
    best = next(rounds)
    for dictionary in itertools.islice(rounds, limit - 1):
        if validation.sum(error_left, *dictionary) >= validation.sum(error_left, *best):
            break
        best = dictionary
    return best


def unit_atoms(atoms: Atoms) -> Atoms:
    """Codes make up for an atom's length, but pay the penalty for it, so the longest allowed is the best."""
    return atoms / (jnp.linalg.norm(atoms, axis=1, keepdims=True) + 1e-12)
