"""Signals that are centred and whitened only as they are used, which costs far less than whitening each row."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from facealign_jax.core.batching import summed
from facealign_jax.core.layers import Linear
from facealign_jax.core.platforms import exact
from facealign_jax.solvers.statistics import Moments, moments


class Standardised(NamedTuple):
    """Stands for `(rows − mean) @ whitening`, where `whitening` is upper-triangular.

    Whoever knows the `mean_square` of those rows' norms can give it, and so spare the objective their whitening.
    """

    rows: Array
    mean: Float[Array, " values"]
    whitening: Float[Array, "values values"]
    mean_square: ArrayLike | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.rows.shape

    def of(self, rows: Array) -> "Standardised":
        """Standardises other rows in the same way."""
        return self._replace(rows=rows, mean_square=None)


Signals = Float[Array, "*signals values"] | Standardised


@exact
def as_array(signals: Signals) -> Array:
    if not isinstance(signals, Standardised):
        return signals
    return (signals.rows - signals.mean[None]) @ signals.whitening


@summed
def sum_of_squares(signals: Signals, weights: Array | None) -> Float[Array, ""]:
    if isinstance(signals, Standardised) and signals.mean_square is not None:
        squares = jnp.full(len(signals.rows), signals.mean_square)
    else:
        squares = jnp.sum(as_array(signals) ** 2, axis=1)
    return jnp.sum(squares if weights is None else weights * squares)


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
