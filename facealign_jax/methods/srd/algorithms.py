"""The inner loops of Algorithms 1 and 2, and Eq. 7 and 8. All are pure functions of two or more matrices.

Rows are samples. Nothing is centred or scaled here: `l1` suits rows around zero whose norm is about 1.
"""

from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import jax.scipy.linalg
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

from facealign_jax.batching.columns import batchwise, repeat
from facealign_jax.platforms import exact
from facealign_jax.solvers.dictionary import (
    into_unit_ball,
    learn_dictionary,
    least_squares,
    random_atoms,
    unit_atoms,
)
from facealign_jax.solvers.signals import Signals, Standardised
from facealign_jax.solvers.sparse_coding import sparse_codes

Displacements = Float[Array, "samples shape_values"] | Standardised
Appearances = Float[Array, "samples appearance_values"] | Standardised
Weights = Float[Array, " samples"]
Whitening = Float[Array, "appearance_values appearance_values"]

# Codes of appearances are nearly collinear, so `S / C` needs some ridge.
_SHAPE_RIDGE = 1e-3


class RelationalDictionary(NamedTuple):
    """`D_s` and `D_a`, whose atoms correspond: an appearance and its displacement have the same codes."""

    shape_atoms: Float[Array, "atoms shape_values"]
    appearance_atoms: Float[Array, "atoms appearance_values"]

    @property
    def coding_atoms(self) -> Array:
        return self.appearance_atoms


class OcclusionDictionary(NamedTuple):
    """`D_s` and `D_a`, with `D_b` for whole occluders and `D_o`, which is `D_b` under each elemental pattern."""

    shape_atoms: Float[Array, "atoms shape_values"]
    appearance_atoms: Float[Array, "atoms appearance_values"]
    occluder_atoms: Float[Array, "occluder_atoms appearance_values"]
    occlusion_atoms: Float[Array, "occlusion_atoms appearance_values"]

    @property
    def coding_atoms(self) -> Array:
        return jnp.concatenate([self.appearance_atoms, self.occlusion_atoms])


Dictionary = RelationalDictionary | OcclusionDictionary


class Options(NamedTuple):
    """What the paper leaves open: the passes of steps 1 and 3, the lasso's steps, and the ridge of `A / C`."""

    shape_passes: int = 10
    appearance_passes: int = 10
    iterations: int = 50
    code_ridge: float = 0.01


_DEFAULTS = Options()


class _Solver(NamedTuple):
    """The two solvers that the steps call, with the arguments that all steps share."""

    l1: ArrayLike
    axis_name: str | None
    weights: Weights | None
    options: Options

    def learn(
        self, key: PRNGKeyArray, atoms: Array, signals: Signals, passes: int, fixed: Array | None = None
    ) -> tuple[Array, Array]:
        l1, axis_name, weights, options = self
        return learn_dictionary(
            key,
            atoms,
            signals,
            l1,
            passes,
            axis_name,
            weights=weights,
            fixed=fixed,
            iterations=options.iterations,
        )

    def divide(self, signals: Signals, codes: Array, ridge: float, atoms: int | None = None) -> Array:
        return least_squares(codes, signals, self.axis_name, weights=self.weights, ridge=ridge, atoms=atoms)


def four_steps(
    key: PRNGKeyArray,
    displacements: Displacements,
    appearances: Appearances,
    atoms: int = 100,
    l1: ArrayLike = 0.05,
    rounds: int = 3,
    axis_name: str | None = None,
    *,
    weights: Weights | None = None,
    start: RelationalDictionary | None = None,
    options: Options = _DEFAULTS,
) -> RelationalDictionary:
    """Learns a relational dictionary by lines 5 to 10 of Algorithm 1.

    Args:
        key: Draws the first atoms. It must be the same on every device.
        displacements: S, what each sample's shape lacks.
        appearances: A, the features at those shapes.
        atoms: m, the dictionary's size.
        l1: λ in `‖X − C D‖² + λ ‖C‖₁`.
        rounds: How often the four steps are taken.
        axis_name: The mapped axis over which the samples are divided, if any.
        weights: One a sample. A row that only pads a batch has 0.
        start: A dictionary to go on from, in place of a random one.
        options: The solvers' settings.
    """
    solver = _Solver(l1, axis_name, weights, options)

    def one_round(index: Array, last: RelationalDictionary) -> RelationalDictionary:
        own_key = jax.random.fold_in(key, index)
        appearance_atoms, codes = _three_steps(solver, own_key, last.shape_atoms, displacements, appearances)
        shape_atoms = solver.divide(displacements, codes, _SHAPE_RIDGE)  # Step 4
        return RelationalDictionary(shape_atoms, appearance_atoms)

    return repeat(rounds, one_round, start or _random(key, atoms, displacements, appearances), appearances)


def seven_steps(
    key: PRNGKeyArray,
    displacements: Displacements,
    appearances: Appearances,
    occluders: Float[Array, "occluders appearance_values"] | Standardised,
    occluded: Appearances,
    patterns: Bool[Array, "patterns landmarks"],
    atoms: int = 100,
    occlusion_atoms: int = 5,
    l1: ArrayLike = 0.05,
    rounds: int = 3,
    axis_name: str | None = None,
    *,
    weights: Weights | None = None,
    occluder_weights: Float[Array, " occluders"] | None = None,
    start: OcclusionDictionary | None = None,
    options: Options = _DEFAULTS,
) -> OcclusionDictionary:
    """Learns a relational dictionary with occlusion atoms, by lines 5 to 13 of Algorithm 2.

    An appearance is one block of values a landmark. The other arguments are as in `four_steps`.

    Args:
        appearances: A, from the clear faces of the set X.
        occluders: B, from the set Y, whose images show no face.
        occluded: The set Z: the rows of A, with some blocks replaced by an occluder's.
        patterns: The landmarks that each elemental occlusion pattern covers.
        occlusion_atoms: k, the size of `D_b`.
        occluder_weights: One for each row of `occluders`.
    """
    solver = _Solver(l1, axis_name, weights, options)
    on_occluders, passes = solver._replace(weights=occluder_weights), options.shape_passes
    whitening = appearances.whitening if isinstance(appearances, Standardised) else None

    def one_round(index: Array, last: OcclusionDictionary) -> OcclusionDictionary:
        first, second = jax.random.split(jax.random.fold_in(key, index))
        clear, _ = _three_steps(solver, first, last.shape_atoms, displacements, appearances)
        whole, _ = on_occluders.learn(second, last.occluder_atoms, occluders, passes, fixed=clear)  # Step 4
        blocks = expand_to_blocks(whole, patterns, whitening)  # Step 5
        codes = sparse_codes(jnp.concatenate([clear, blocks]), occluded, l1, options.iterations)  # Step 6
        shape_atoms = solver.divide(displacements, codes, _SHAPE_RIDGE, len(clear))  # Step 7
        return OcclusionDictionary(shape_atoms, clear, whole, blocks)

    if start is None:
        whole = random_atoms(jax.random.split(key)[1], occlusion_atoms, appearances.shape[1])
        relational = _random(key, atoms, displacements, appearances)
        start = OcclusionDictionary(*relational, whole, expand_to_blocks(whole, patterns, whitening))
    return repeat(rounds, one_round, start, appearances)


def two_steps(
    key: PRNGKeyArray,
    displacements: Displacements,
    appearances: Appearances,
    atoms: int = 100,
    l1: ArrayLike = 0.05,
    axis_name: str | None = None,
    *,
    weights: Weights | None = None,
    options: Options = _DEFAULTS,
) -> RelationalDictionary:
    """Solves Eq. 4 the ordinary way, on `[s; a]`. Its codes see the displacement, which a test face's can't."""
    joint = _side_by_side(displacements, appearances)
    passes = options.shape_passes + options.appearance_passes
    solver = _Solver(l1, axis_name, weights, options)
    both, _ = solver.learn(key, random_atoms(key, atoms, joint.shape[1]), joint, passes)
    return RelationalDictionary(*jnp.split(both, [displacements.shape[1]], axis=1))


def regress(
    dictionary: Dictionary,
    appearances: Signals,
    l1: ArrayLike = 0.05,
    iterations: int = 50,
) -> Float[Array, "*signals shape_values"]:
    """Eq. 7 and 8: codes the appearances, and gives the displacements that have the same codes."""
    return _decode(sparse_codes(dictionary.coding_atoms, appearances, l1, iterations), dictionary.shape_atoms)


@jax.jit
@exact
def expand_to_blocks(occluder_atoms: Array, patterns: Array, whitening: Whitening | None = None) -> Array:
    """Makes `D_o`: each atom of `D_b` under each elemental pattern, and zero for the landmarks outside it."""
    count, length = occluder_atoms.shape
    plain = occluder_atoms if whitening is None else unwhiten(occluder_atoms, whitening)
    blocks = (plain.reshape(1, count, patterns.shape[1], -1) * patterns[:, None, :, None]).reshape(-1, length)
    return unit_atoms(blocks if whitening is None else blocks @ whitening)


@exact
def unwhiten(atoms: Array, whitening: Whitening) -> Array:
    return jax.scipy.linalg.solve_triangular(whitening, atoms.T, trans="T").T


def _three_steps(
    solver: _Solver,
    key: PRNGKeyArray,
    shape_atoms: Array,
    displacements: Displacements,
    appearances: Appearances,
) -> tuple[Array, Array]:
    """Learns `D_a` from the last `D_s`, and returns it with the appearances' codes. Both algorithms begin so."""
    (first, third), options = jax.random.split(key), solver.options
    _, codes = solver.learn(first, into_unit_ball(shape_atoms), displacements, options.shape_passes)  # Step 1
    appearance_atoms = unit_atoms(solver.divide(appearances, codes, options.code_ridge))  # Step 2
    return solver.learn(third, appearance_atoms, appearances, options.appearance_passes)  # Step 3


def _random(key: PRNGKeyArray, atoms: int, *matrices: Any) -> RelationalDictionary:
    chex.assert_rank(matrices, 2)
    chex.assert_equal_shape_prefix(matrices, 1)
    return RelationalDictionary(*(random_atoms(key, atoms, matrix.shape[1]) for matrix in matrices))


@batchwise
def _side_by_side(*parts: Signals) -> Array:
    return jnp.concatenate(
        [part.values() if isinstance(part, Standardised) else part for part in parts], axis=1
    )


@batchwise
@exact
def _decode(codes: Array, shape_atoms: Array) -> Array:
    """The occlusion codes, which come last, explain part of the appearance away and move nothing."""
    return codes[..., : len(shape_atoms)] @ shape_atoms
