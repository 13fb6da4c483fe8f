"""Signals that are centred and whitened only as they are used, which costs far less than whitening each row."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from facealign_jax.layers import Linear
from facealign_jax.platforms import exact
from facealign_jax.solvers.statistics import Moments, moments


class Standardised(NamedTuple):
    """Stands for `(rows − mean) @ whitening`, where `whitening` is upper-triangular."""

    rows: Array
    mean: Float[Array, " values"]
    whitening: Float[Array, "values values"]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.rows.shape

    def of(self, rows: Array) -> "Standardised":
        """Standardises other rows in the same way."""
        return self._replace(rows=rows)

    @exact
    def values(self) -> Array:
        return (self.rows - self.mean[None]) @ self.whitening


Signals = Float[Array, "*signals values"] | Standardised


def correlator(signals: Signals, atoms: Float[Array, "atoms values"]) -> tuple[Array, Linear]:
    """Gives the signals' rows, and the map from those to `x Dᵀ`."""
    if not isinstance(signals, Standardised):
        return signals, Linear(atoms.T, jnp.zeros_like(atoms[:, 0]))
    return signals.rows, _through_whitening(signals.mean, signals.whitening, atoms)


def code_moments(
    codes: Array, signals: Signals, weights: Array | None, axis_name: str | None
) -> tuple[Array, Array]:
    """Sums `Cᵀ C` and `Cᵀ X`."""
    if not isinstance(signals, Standardised):
        sums = moments(codes, signals, weights, axis_name=axis_name)
        return sums.xx, sums.xy
    sums = moments(codes, signals.rows, weights, axis_name=axis_name)
    return sums.xx, _whitened_products(sums, signals.mean, signals.whitening)


@jax.jit
@exact
def _through_whitening(mean: Array, whitening: Array, atoms: Array) -> Linear:
    weights = whitening @ atoms.T
    return Linear(weights, -mean @ weights)


@jax.jit
@exact
def _whitened_products(sums: Moments, mean: Array, whitening: Array) -> Array:
    return (sums.xy - jnp.outer(sums.x, mean)) @ whitening
