"""Running on every device of every process. This is the one module that calls `pmap`."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from facealign_jax.methods.samples import map_rows

Batch = dict[str, np.ndarray]


def map_batches(
    function: Callable[..., Any], params: tuple[Any, ...], batches: Iterable[Batch]
) -> Iterator[Any]:
    """`function(*params, **row)` for each row of each batch, whose length the local devices must divide."""
    replicas, previous = _replicate(params), None
    for batch in batches:
        with jax.default_matmul_precision("highest"):
            running = _row_mapper(function)(replicas, _shard(batch))
        # The devices work on this batch while the caller handles the last one.
        if previous is not None:
            yield _unshard(previous)
        previous = running
    if previous is not None:
        yield _unshard(previous)


def sum_batches(function: Callable[..., Any], params: tuple[Any, ...], batches: Iterable[Batch]) -> Any:
    """The sum of `function(*params, **shard)` over all batches, devices and processes.

    Every process must pass the same number of batches. The devices talk once, at the end.
    """
    replicas, totals = _replicate(params), None
    for batch in batches:
        shards = _shard(batch)
        with jax.default_matmul_precision("highest"):
            if totals is None:
                shapes = _jitted(function).eval_shape(
                    *params, **{name: rows[0] for name, rows in shards.items()}
                )
                totals = _replicate(jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes))
            # Waiting keeps the host from reading batches faster than the devices use them.
            totals = _accumulator(function)(jax.block_until_ready(totals), replicas, shards)
    return jax.tree.map(
        lambda total: jnp.asarray(np.asarray(total.addressable_data(0))[0]), _all_reduce(totals)
    )


def _shard(batch: Batch) -> Batch:
    return {name: rows.reshape(jax.local_device_count(), -1, *rows.shape[1:]) for name, rows in batch.items()}


def _unshard(tree: Any) -> Any:
    return jax.tree.map(lambda shards: np.concatenate(np.asarray(shards)), tree)


def _replicate(tree: Any) -> Any:
    """A copy on each local device, so that the parameters travel once and not with each batch."""
    count = jax.local_device_count()
    copies = jax.tree.map(lambda leaf: np.broadcast_to(leaf, (count, *np.shape(leaf))), tree)
    return _identity(copies) if jax.tree.leaves(tree) else tree


_jitted = functools.lru_cache(maxsize=32)(jax.jit)  # remembers its traces, as plain `eval_shape` does not
_identity = jax.pmap(lambda tree: tree)
_all_reduce = jax.pmap(lambda tree: jax.lax.psum(tree, "devices"), axis_name="devices")


@functools.lru_cache(maxsize=32)
def _row_mapper(function: Callable[..., Any]) -> Callable[..., Any]:
    return jax.pmap(lambda params, shard: map_rows(lambda row: function(*params, **row), shard))


@functools.lru_cache(maxsize=32)
def _accumulator(function: Callable[..., Any]) -> Callable[..., Any]:
    def add(totals: Any, params: tuple[Any, ...], shard: Batch) -> Any:
        return jax.tree.map(jnp.add, totals, function(*params, **shard))

    return jax.pmap(add, donate_argnums=0)
