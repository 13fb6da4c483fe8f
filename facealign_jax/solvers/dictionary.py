"""The dictionary half of `min_{D, C} ‖X − C D‖² + λ ‖C‖₁` with atoms (rows of D) of norm at most 1.

The steps need only sums over the signals, so the signals may stream by on any number of devices.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from facealign_jax.solvers.ridge import solve_regularised

Atoms = Float[Array, "atoms values"]


class CodeSums(NamedTuple):
    """`Cᵀ C` and `Cᵀ X`."""

    cc: Float[Array, "atoms atoms"]
    cx: Float[Array, "atoms values"]


def code_sums(
    codes: Float[Array, "rows atoms"], signals: Float[Array, "rows values"], weight: Float[Array, " rows"]
) -> CodeSums:
    weighted = codes * weight[:, None]
    return CodeSums(weighted.T @ codes, weighted.T @ signals)


def into_unit_ball(atoms: Array) -> Array:
    """Shortens the atoms whose norm is above 1."""
    return atoms * jax.lax.rsqrt(jnp.maximum(jnp.sum(atoms**2, axis=-1, keepdims=True), 1))


def random_atoms(key: PRNGKeyArray, count: int, length: int) -> Atoms:
    atoms = jax.random.normal(key, (count, length))
    return atoms / jnp.linalg.norm(atoms, axis=1, keepdims=True)


def least_squares_atoms(sums: CodeSums, strength: float = 1e-4) -> Atoms:
    """The papers' `X / C`: the atoms that best rebuild the signals from fixed codes, unconstrained."""
    return solve_regularised(sums.cc, sums.cx, strength)


@jax.jit
def update_atoms(atoms: Atoms, sums: CodeSums) -> Atoms:
    """Minimises `‖X − C D‖²` over one atom at a time within the unit ball, in three sweeps."""

    def update(step: Array, atoms: Atoms) -> Atoms:
        j = step % len(atoms)
        descent = (sums.cx[j] - sums.cc[j] @ atoms) / (sums.cc[j, j] + 1e-12)
        return atoms.at[j].set(into_unit_ball(atoms[j] + descent))

    return jax.lax.fori_loop(0, 3 * len(atoms), update, atoms)


@jax.jit
def replace_unused(key: PRNGKeyArray, atoms: Atoms, sums: CodeSums) -> Atoms:
    """Moves each atom that the codes all but ignore next to a busy one, to share its signals."""
    usage = jnp.diag(sums.cc)
    unused = usage <= 1e-4 * usage.mean()
    pick, nudge = jax.random.split(key)
    busy = jax.random.categorical(pick, jnp.log(usage + 1e-20), shape=usage.shape)
    fresh = atoms[busy] + 0.3 * random_atoms(nudge, *atoms.shape)
    return jnp.where(unused[:, None], fresh / jnp.linalg.norm(fresh, axis=1, keepdims=True), atoms)
