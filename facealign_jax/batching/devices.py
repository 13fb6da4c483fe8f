"""`pmap` over every device of every process. A *batch* is a pytree of `[local devices, rows, ...]` arrays."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from facealign_jax.platforms import is_accelerator

Tree = TypeVar("Tree")

AXIS = "devices"


@functools.lru_cache(maxsize=32)
def on_devices(function: Callable[..., Tree]) -> Callable[..., Tree]:
    """Gives the function's `pmap` over `AXIS`, and keeps it, so that it compiles once."""
    return jax.pmap(function, AXIS)


def map_rows(function: Callable[[Any], Tree], rows: Any) -> Tree:
    """Maps over rows by `vmap`, or on a CPU by a loop, in which one face at a time stays in the cache."""
    return jax.vmap(function)(rows) if is_accelerator() else jax.lax.map(function, rows)


def into_batches(rows: Tree, size: int, count: int | None = None) -> Iterator[tuple[Tree, np.ndarray]]:
    """Cuts NumPy rows into `count` batches of `size` rows a device, each with a mask that is 0 for padding.

    Padding repeats the last row, since 0 times NaN is NaN. Without any rows it is zeros.
    """
    length, shape = len(jax.tree.leaves(rows)[0]), (jax.local_device_count(), size)
    if not length:
        rows = jax.tree.map(lambda leaf: np.zeros((1, *leaf.shape[1:]), leaf.dtype), rows)
    count = math.ceil(length / math.prod(shape)) if count is None else count
    for indices in np.arange(count * math.prod(shape)).reshape(count, *shape):
        take = functools.partial(np.take, indices=indices, axis=0, mode="clip")
        yield jax.tree.map(take, rows), (indices < length).astype(np.float32)


def as_rows(batch: Tree) -> Tree:
    """Brings a batch to the host, without its device axis."""
    return jax.tree.map(np.concatenate, jax.device_get(batch))


def replicate(tree: Tree) -> Tree:
    """Puts a copy on each local device, so that parameters travel once and not with each batch."""
    count = jax.local_device_count()
    return shard(jax.tree.map(lambda leaf: np.broadcast_to(leaf, (count, *np.shape(leaf))), tree))


def unreplicate(tree: Tree) -> Tree:
    return jax.tree.map(lambda leaf: jax.device_put(np.asarray(leaf.addressable_data(0))[0]), tree)


def shard(batch: Tree) -> Tree:
    """Puts a batch on the local devices, as `pmap` lays it out."""
    return jax.tree.map(lambda leaf: jax.device_put(leaf, _layout(leaf.shape)), batch)


def map_batches(function: Callable[[Any, Any], Tree], params: Any, batches: Iterable[Any]) -> Iterator[Tree]:
    """Yields `function(params, rows)` of each batch, and keeps the devices one batch ahead of the reader."""
    replicas, running = replicate(params), []
    for batch in batches:
        running.append(on_devices(function)(replicas, shard(batch)))  # one layout, and so one compilation
        if len(running) > 1:
            yield jax.block_until_ready(running.pop(0))
    yield from running


def add_batches(results: Iterable[Tree]) -> Tree:
    """Adds results up on the devices that hold them."""
    return functools.reduce(_add, results)


def sum_batches(function: Callable[[Any, Any], Tree], params: Any, batches: Iterable[Any]) -> Tree:
    """Sums `function(params, rows)` over all batches, devices and processes, which talk once, at the end.

    Every process must pass the same number of batches.
    """
    return unreplicate(_all_reduce(add_batches(map_batches(function, params, batches))))


def _layout(shape: tuple[int, ...]) -> jax.sharding.Sharding:
    if jax.__version_info__ < (0, 8):  # its `pmap` would copy any other layout through the host
        return jax.sharding.PmapSharding.default(shape, devices=jax.local_devices())  # type: ignore[attr-defined]
    return jax.NamedSharding(jax.sharding.Mesh(jax.local_devices(), (AXIS,)), jax.P(AXIS))


_add = jax.pmap(lambda total, tree: jax.tree.map(jnp.add, total, tree), AXIS, donate_argnums=0)
_all_reduce = jax.pmap(lambda tree: jax.lax.psum(tree, AXIS), AXIS)
