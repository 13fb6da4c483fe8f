"""Telling XLA where not to fuse."""

import jax
import jax.numpy as jnp
from jaxtyping import Array


@jax.custom_jvp
def stored(array: Array) -> Array:
    """The same array, which a CPU writes out once and doesn't recompute inside each reader's loop.

    A gather that is fused with its inputs runs as scalar code. XLA drops `optimization_barrier` before it fuses,
    but it doesn't fuse through a loop, even one that never runs.
    """
    if jax.default_backend() != "cpu":
        return array
    return jax.lax.while_loop(lambda _: jax.lax.optimization_barrier(False), jnp.negative, array)


stored.defjvp(lambda arrays, tangents: (stored(arrays[0]), tangents[0]))
