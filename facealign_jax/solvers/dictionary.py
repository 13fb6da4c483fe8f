"""Dictionary learning: `min_{D, C} ‖X − C D‖² + λ ‖C‖₁`, with atoms (the rows of D) of norm at most 1.

The atoms' update needs only sums over the signals, so those may lie on any number of devices.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from facealign_jax.core.batching import repeat
from facealign_jax.core.platforms import exact
from facealign_jax.solvers.signals import Signals, code_moments, sum_of_squares
from facealign_jax.solvers.sparse_coding import Atoms, sparse_codes
from facealign_jax.solvers.statistics import solve_regularised

# An atom with less than this share of the mean atom's use counts as unused.
_UNUSED = 1e-4
# How far a replaced atom starts from the busy one, beside a norm of 1.
_NUDGE = 0.3


def learn_dictionary(
    key: PRNGKeyArray,
    atoms: Atoms,
    signals: Signals,
    l1: ArrayLike,
    passes: int = 10,
    axis_name: str | None = None,
    *,
    weights: Float[Array, " rows"] | None = None,
    fixed: Float[Array, "fixed values"] | None = None,
    iterations: int = 50,
) -> tuple[Atoms, Float[Array, "rows codes"]]:
    """Codes the signals and updates the atoms in turn (Mairal et al., 2009), and returns both.

    Args:
        key: For replacing unused atoms. It must be the same on every device.
        atoms: The dictionary to start from.
        signals: The rows of X.
        l1: λ.
        passes: How often the atoms are updated.
        axis_name: The mapped axis over which the signals are divided, if any.
        weights: One a signal. A row that only pads a batch has 0.
        fixed: Further atoms, which help to code and don't change. Their codes come first.
        iterations: The lasso's steps.
    """

    def code(atoms: Atoms) -> Array:
        coding_atoms = atoms if fixed is None else jnp.concatenate([fixed, atoms])
        return sparse_codes(coding_atoms, signals, l1, iterations)

    def one_pass(index: Array, atoms: Atoms) -> Atoms:
        cc, cx = code_moments(code(atoms), signals, weights, axis_name)
        # A replacement needs another pass to settle.
        return _update(jax.random.fold_in(key, index), atoms, fixed, cc, cx, index < passes - 1)

    atoms = repeat(passes, one_pass, atoms, signals)
    return atoms, code(atoms)


def least_squares(
    codes: Float[Array, "rows codes"],
    signals: Signals,
    axis_name: str | None = None,
    *,
    weights: Float[Array, " rows"] | None = None,
    ridge: ArrayLike = 1e-4,
    atoms: int | None = None,
) -> Atoms:
    """Finds `X / C`, the unconstrained atoms that best rebuild the signals from the first `atoms` codes."""
    cc, cx = code_moments(codes, signals, weights, axis_name)
    return solve_regularised(cc[:atoms, :atoms], cx[:atoms], ridge)


@exact
def squared_misfit(
    codes: Array, atoms: Atoms, signals: Signals, weights: Array | None, axis_name: str | None
) -> Float[Array, ""]:
    """Sums `‖X − C D‖²` from moments. Codes beyond the number of the atoms are left out."""
    cc, cx = (sums[: len(atoms)] for sums in code_moments(codes, signals, weights, axis_name))
    squares = sum_of_squares(signals, weights, axis_name=axis_name)
    return squares + jnp.sum(atoms * (cc[:, : len(atoms)] @ atoms - 2 * cx))


def random_atoms(key: PRNGKeyArray, count: int, length: int) -> Atoms:
    """Draws atoms of norm 1."""
    return unit_atoms(jax.random.normal(key, (count, length)))


@jax.jit
def unit_atoms(atoms: Atoms) -> Atoms:
    """Scales atoms to norm 1. Codes make up for a shorter atom, but pay the penalty for it."""
    return atoms * jax.lax.rsqrt(jnp.sum(atoms**2, axis=1, keepdims=True) + 1e-24)


@jax.jit
def into_unit_ball(atoms: Array) -> Array:
    """Shortens the atoms whose norm is above 1."""
    return atoms * jax.lax.rsqrt(jnp.maximum(jnp.sum(atoms**2, axis=-1, keepdims=True), 1))


@jax.jit
@exact
def _update(
    key: PRNGKeyArray, atoms: Atoms, fixed: Array | None, cc: Array, cx: Array, replace: ArrayLike
) -> Atoms:
    """Minimises `‖X − C D‖²` over one atom at a time within the unit ball, in three sweeps."""
    if fixed is not None:
        free = slice(len(fixed), None)
        cc, cx = cc[free, free], cx[free] - cc[free, : len(fixed)] @ fixed

    def update_one(step: Array, atoms: Atoms) -> Atoms:
        j = step % len(atoms)
        return atoms.at[j].set(into_unit_ball(atoms[j] + (cx[j] - cc[j] @ atoms) / (cc[j, j] + 1e-12)))

    atoms = jax.lax.fori_loop(0, 3 * len(atoms), update_one, atoms)
    return jnp.where(replace, _replace_unused(key, atoms, jnp.diag(cc)), atoms)


def _replace_unused(key: PRNGKeyArray, atoms: Atoms, usage: Float[Array, " atoms"]) -> Atoms:
    """Moves each atom that the codes all but ignore next to a busy one, to share its signals."""
    pick, nudge = jax.random.split(key)
    busy = jax.random.categorical(pick, jnp.log(usage + 1e-20), shape=usage.shape)
    fresh = unit_atoms(atoms[busy] + _NUDGE * random_atoms(nudge, *atoms.shape))
    return jnp.where((usage <= _UNUSED * usage.mean())[:, None], fresh, atoms)
