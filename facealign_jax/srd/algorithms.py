"""The boxes of the paper: the loops of Algorithms 1 and 2, as pure functions of matrices whose rows are samples.

Nothing is centred or scaled here: `l1` suits rows around zero whose norm is about 1.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax.numpy as jnp
import jax.scipy.linalg
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

from facealign_jax.core.batching import batchwise, repeat, summed
from facealign_jax.core.errors import InputError
from facealign_jax.core.platforms import exact
from facealign_jax.solvers.dictionary import (
    into_unit_ball,
    learn_dictionary,
    least_squares,
    random_atoms,
    squared_misfit,
    unit_atoms,
)
from facealign_jax.solvers.signals import Standardised, as_array
from facealign_jax.solvers.sparse_coding import sparse_codes
from facealign_jax.solvers.statistics import weighted_sum

Displacements = Float[Array, "samples shape_values"] | Standardised
Appearances = Float[Array, "samples appearance_values"] | Standardised
Matrix = Array | Standardised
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
Learnt = TypeVar("Learnt", RelationalDictionary, OcclusionDictionary)


class Statistics(NamedTuple):
    """How each round ended, by the codes that its last step divided by.

    Attributes:
        objective: Eq. 4, the mean of `‖s − c D_s‖² + ‖a − c D_a‖² + λ ‖c‖₁`. In Algorithm 2, the partly
            occluded appearance and `[D_a; D_o]` take the places of a and `D_a`.
        sparsity: The share of the codes that are 0.
    """

    objective: Float[Array, " rounds"]
    sparsity: Float[Array, " rounds"]


class Options(NamedTuple):
    """What the paper leaves open: the passes of steps 1 and 3, the lasso's steps, and the ridge of `A / C`."""

    shape_passes: int = 10
    appearance_passes: int = 10
    iterations: int = 50
    code_ridge: float = 0.01


_DEFAULTS = Options()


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
    statistics: bool = False,
) -> RelationalDictionary | tuple[RelationalDictionary, Statistics]:
    """Learns a relational dictionary by lines 5 to 10 of Algorithm 1.

    Args:
        key: Draws the first atoms. It must be the same on every device.
        displacements: S, what each sample's shape lacks, as `[samples, shape values]`.
        appearances: A, the features at those shapes, as `[samples, appearance values]`.
        atoms: m, the dictionary's size. It is static under `jit`, as are `rounds`, `options` and `statistics`.
        l1: λ in `‖X − C D‖² + λ ‖C‖₁`.
        rounds: How often the four steps are taken.
        axis_name: The mapped axis over which the samples are divided, if any.
        weights: One a sample. A row that only pads a batch has 0.
        start: A dictionary to go on from, in place of a random one.
        options: The solvers' settings.
        statistics: Whether to return each round's `Statistics` after the dictionary.
    """
    _check_samples(displacements, appearances)
    solve = _Solvers(l1, axis_name, weights, options)

    def one_round(key: PRNGKeyArray, last: RelationalDictionary) -> tuple[RelationalDictionary, Array]:
        keys, d_s = jax.random.split(key), into_unit_ball(last.shape_atoms)
        _, codes = solve.learn(keys[0], d_s, displacements, options.shape_passes)  # Step 1
        d_a = unit_atoms(solve.divide(appearances, codes, options.code_ridge))  # Step 2
        d_a, codes = solve.learn(keys[1], d_a, appearances, options.appearance_passes)  # Step 3
        d_s = solve.divide(displacements, codes, _SHAPE_RIDGE)  # Step 4
        return RelationalDictionary(d_s, d_a), codes

    start = start or _first_atoms(key, atoms, displacements, appearances)
    return solve.alternate(key, one_round, start, rounds, displacements, appearances, statistics)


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
    statistics: bool = False,
) -> OcclusionDictionary | tuple[OcclusionDictionary, Statistics]:
    """Learns a relational dictionary with occlusion atoms, by lines 5 to 13 of Algorithm 2.

    An appearance is one block of values a landmark. The other arguments are as in `four_steps`.

    Args:
        appearances: A, from the clear faces of the set X.
        occluders: B, from the set Y, whose images show no face.
        occluded: The set Z: the rows of A, with some blocks replaced by an occluder's.
        patterns: `[patterns, landmarks]`, true where an elemental occlusion pattern covers a landmark.
        occlusion_atoms: k, the size of `D_b`.
        occluder_weights: One for each row of `occluders`.
    """
    _check_samples(displacements, appearances, occluded)
    check_width("occluders", occluders.shape, appearances.shape[1])
    if appearances.shape[1] % patterns.shape[1]:
        raise InputError(f"patterns of {patterns.shape} have no column for each landmark{_TRANSPOSE}")
    solve = _Solvers(l1, axis_name, weights, options)
    on_y = solve._replace(weights=occluder_weights)
    whitening = appearances.whitening if isinstance(appearances, Standardised) else None

    def one_round(key: PRNGKeyArray, last: OcclusionDictionary) -> tuple[OcclusionDictionary, Array]:
        on_x, key = jax.random.split(key)
        keys, d_s = jax.random.split(on_x), into_unit_ball(last.shape_atoms)
        _, codes = solve.learn(keys[0], d_s, displacements, options.shape_passes)  # Step 1
        d_a = unit_atoms(solve.divide(appearances, codes, options.code_ridge))  # Step 2
        d_a, _ = solve.learn(keys[1], d_a, appearances, options.appearance_passes)  # Step 3
        d_b, _ = on_y.learn(key, last.occluder_atoms, occluders, options.shape_passes, d_a)  # Step 4
        d_o = expand_to_blocks(d_b, patterns, whitening)  # Step 5
        codes = sparse_codes(jnp.concatenate([d_a, d_o]), occluded, l1, options.iterations)  # Step 6
        d_s = solve.divide(displacements, codes, _SHAPE_RIDGE, len(d_a))  # Step 7
        return OcclusionDictionary(d_s, d_a, d_b, d_o), codes

    if start is None:
        d_b = random_atoms(jax.random.fold_in(key, 1), occlusion_atoms, appearances.shape[1])
        d_s, d_a = _first_atoms(key, atoms, displacements, appearances)
        start = OcclusionDictionary(d_s, d_a, d_b, expand_to_blocks(d_b, patterns, whitening))
    return solve.alternate(key, one_round, start, rounds, displacements, occluded, statistics)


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
    _check_samples(displacements, appearances)
    solve, joint = _Solvers(l1, axis_name, weights, options), _side_by_side(displacements, appearances)
    passes = options.shape_passes + options.appearance_passes
    both, _ = solve.learn(key, random_atoms(key, atoms, joint.shape[1]), joint, passes)
    return RelationalDictionary(*jnp.split(both, [displacements.shape[1]], axis=1))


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


class _Solvers(NamedTuple):
    """What the steps call, with the arguments that they all share."""

    l1: ArrayLike
    axis_name: str | None
    weights: Weights | None
    options: Options

    def learn(
        self, key: PRNGKeyArray, atoms: Array, signals: Matrix, passes: int, fixed: Array | None = None
    ) -> tuple[Array, Array]:
        """Minimises `‖X − C D‖² + λ ‖C‖₁` over the atoms and the codes, beside some `fixed` atoms."""
        solve = functools.partial(learn_dictionary, weights=self.weights, iterations=self.options.iterations)
        return solve(key, atoms, signals, self.l1, passes, self.axis_name, fixed=fixed)

    def divide(self, signals: Matrix, codes: Array, ridge: float, atoms: int | None = None) -> Array:
        """Finds `X / C`."""
        return least_squares(codes, signals, self.axis_name, weights=self.weights, ridge=ridge, atoms=atoms)

    def alternate(
        self,
        key: PRNGKeyArray,
        one_round: Callable,
        start: Learnt,
        rounds: int,
        s: Matrix,
        a: Matrix,
        measure: bool,
    ) -> Learnt | tuple[Learnt, Statistics]:
        """Takes the rounds, each with a key of its own, and measures them on S and A if asked to."""

        def step(index: Array, state: tuple[Learnt, Array]) -> tuple[Learnt, Array]:
            learnt, codes = one_round(jax.random.fold_in(key, 2 * index), state[0])  # 1 draws `D_b`
            return learnt, state[1].at[index].set(self._measure(learnt, codes, s, a)) if measure else state[1]

        learnt, figures = repeat(rounds, step, (start, jnp.zeros((rounds if measure else 0, 2))), a)
        return (learnt, Statistics(*figures.T)) if measure else learnt

    def _measure(self, learnt: Dictionary, codes: Array, s: Matrix, a: Matrix) -> Array:
        mass, lengths, zeros = _code_sums(codes, self.weights, axis_name=self.axis_name)
        both = (learnt.shape_atoms, s), (learnt.coding_atoms, a)
        misfits = (squared_misfit(codes, atoms, rows, self.weights, self.axis_name) for atoms, rows in both)
        return jnp.stack([sum(misfits, self.l1 * lengths), zeros]) / mass


@summed
def _code_sums(codes: Array, weights: Weights | None) -> Array:
    by_sample = jnp.stack([jnp.ones_like(codes[:, 0]), jnp.abs(codes).sum(1), (codes == 0).mean(1)], 1)
    return by_sample.sum(0) if weights is None else weighted_sum(by_sample, weights)


def _first_atoms(key: PRNGKeyArray, atoms: int, s: Matrix, a: Matrix) -> RelationalDictionary:
    """Draws `D_s`. Step 2 makes `D_a` before any step reads it."""
    return RelationalDictionary(random_atoms(key, atoms, s.shape[1]), jnp.zeros((atoms, a.shape[1])))


@batchwise
def _side_by_side(*parts: Matrix) -> Array:
    return jnp.concatenate(list(map(as_array, parts)), axis=1)


_TRANSPOSE = "; samples and atoms are rows here, so transpose matrices that have the papers' column layout"


def _check_samples(*matrices: Matrix) -> None:
    shapes = [tuple(matrix.shape) for matrix in matrices]
    if any(len(shape) != 2 or shape[0] != shapes[0][0] for shape in shapes):
        raise InputError(f"the matrices need a row for each sample, and have the shapes {shapes}{_TRANSPOSE}")


def check_width(name: str, shape: tuple[int, ...], width: int) -> None:
    """Refuses appearances of another length."""
    if shape[-1:] != (width,):
        raise InputError(f"{name} need {width} values in a row, and have the shape {shape}{_TRANSPOSE}")
