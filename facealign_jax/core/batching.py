"""Running functions of arrays on all devices, and on more rows than the devices hold.

A *batch* is a pytree of `[local devices, rows, ...]` arrays, and a *column* is an array whose rows lie in batches,
on the devices or on disk. A function of arrays that is marked `batchwise`, `per_sample` or `summed` takes columns
too, and then runs a batch at a time under `pmap`. So one algorithm serves `jit` and training.
"""

import dataclasses
import functools
import math
import mmap
import operator
import tempfile
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree
from tqdm import tqdm

from facealign_jax.core.platforms import is_accelerator

Tree = TypeVar("Tree")

AXIS = "devices"

# A CPU's memory is the host's, which must not grow with the data.
_CPU_BYTES = 128 * 10**6


@functools.lru_cache(maxsize=32)
def on_devices(function: Callable[..., Tree]) -> Callable[..., Tree]:
    """Gives the function's `pmap` over `AXIS`, and keeps it, so that it compiles once."""
    return jax.pmap(function, AXIS)


def map_rows(function: Callable[[PyTree], Tree], rows: PyTree) -> Tree:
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


def map_in_batches(function: Callable[[PyTree, PyTree], Array], params: PyTree, rows: PyTree) -> np.ndarray:
    """Gives `function(params, rows)` for any number of NumPy rows, which go to the devices a few at a time."""
    results = map_batches(function, params, (batch for batch, _ in into_batches(rows, 16)))
    return np.concatenate(list(map(as_rows, results)))[: len(jax.tree.leaves(rows)[0])]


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


def map_batches(
    function: Callable[[PyTree, PyTree], Tree], params: PyTree, batches: Iterable[PyTree]
) -> Iterator[Tree]:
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


def sum_batches(
    function: Callable[[PyTree, PyTree], Tree], params: PyTree, batches: Iterable[PyTree]
) -> Tree:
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


@dataclasses.dataclass(frozen=True, eq=False)
class Column:
    """This process's rows of one array.

    Attributes:
        batches: For each, a level by which `below_level` picks it, and a function that reads it.
        batch_shape: `[local devices, rows, ...]`.
    """

    batches: tuple[tuple[int, Callable[[], jax.Array | np.ndarray]], ...]
    batch_shape: tuple[int, ...]
    store: "Store"

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.batches) * math.prod(self.batch_shape[:2]), *self.batch_shape[2:]


class Store:
    """Keeps columns on the devices, up to `budget` bytes on each, and the rest in nameless files in `folder`."""

    def __init__(self, folder: Path, budget: float | None = None) -> None:
        if budget is None:
            memory = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 2 * _CPU_BYTES)
            budget = memory / 2 if is_accelerator() else _CPU_BYTES / jax.local_device_count()
        self.folder, self._room = folder, budget * jax.local_device_count()

    def collect(self, batches: Iterable[Tree], levels: list[int]) -> Tree:
        """Turns batches into a pytree of columns. Their `levels` must be the same in every process."""
        kept, keepers = [], None
        for batch in batches:
            keepers = keepers or jax.tree.map(lambda leaf: self._keeper(leaf.nbytes * len(levels)), batch)
            kept.append(jax.tree.map(operator.call, keepers, batch))
        return jax.tree.map(
            lambda leaf, *reads: Column(tuple(zip(levels, reads, strict=True)), leaf.shape, self),
            batch,
            *kept,
        )

    def _keeper(self, size: int) -> Callable[[jax.Array], Callable[[], jax.Array | np.ndarray]]:
        if size > self._room:
            return _Spill(self.folder).append
        self._room -= size
        return self._hold

    def _hold(self, batch: jax.Array) -> Callable[[], jax.Array]:
        def read() -> jax.Array:
            return batch

        weakref.finalize(read, self._release, batch.nbytes)
        return read

    def _release(self, size: int) -> None:
        self._room += size


class _Spill:
    """A file that goes away with the last column that uses it, or with the process."""

    def __init__(self, folder: Path) -> None:
        self._file: IO[bytes] = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def append(self, batch: jax.Array) -> Callable[[], np.ndarray]:
        start = self._file.seek(self._file.tell() + -self._file.tell() % mmap.ALLOCATIONGRANULARITY)
        for part in sorted(batch.addressable_shards, key=lambda part: part.index[0].start or 0):
            self._file.write(np.ascontiguousarray(part.data).data)
        self._file.flush()
        return functools.partial(self._read, start, batch.shape, batch.dtype)

    def _read(self, start: int, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        # A CPU uses mapped pages in place, so a field that a function ignores is never read.
        return np.asarray(np.memmap(self._file, dtype, "r", start, shape))


def batchwise(function: Callable[..., Tree]) -> Callable[..., Tree]:
    """Marks a function whose results have a row for each row of its arguments. Columns then give columns."""

    @functools.wraps(function)
    def wrapper(*args: PyTree, **kwargs: PyTree) -> Tree:
        if not (columns := _columns((args, kwargs))):
            return function(*args, **kwargs)
        levels = [level for level, _ in columns[0].batches]
        return columns[0].store.collect(map_batches(*_stream(function, args, kwargs)), levels)

    return wrapper


def per_sample(function: Callable[..., Tree]) -> Callable[..., Tree]:
    """Maps a function over the rows of its last argument, which is a pytree of arrays or columns."""

    @functools.wraps(function)
    def mapped(*args: PyTree) -> Tree:
        return map_rows(functools.partial(function, *args[:-1]), args[-1])

    return batchwise(mapped)


def summed(function: Callable[..., Tree]) -> Callable[..., Tree]:
    """Marks a function that sums over its arguments' rows. It gains `axis_name`, to sum over devices too."""

    @functools.wraps(function)
    def wrapper(*args: PyTree, axis_name: str | None = None, **kwargs: PyTree) -> Tree:
        if _columns((args, kwargs)):
            return sum_batches(*_stream(function, args, kwargs))
        sums = function(*args, **kwargs)
        return sums if axis_name is None else jax.lax.psum(sums, axis_name)

    return wrapper


def repeat(count: int, step: Callable[[Any, Tree], Tree], state: Tree, rows: PyTree) -> Tree:
    """Runs a step that reads `rows` in a `fori_loop` or, as columns can't be traced, in Python's loop."""
    if not _columns(rows):
        return jax.lax.fori_loop(0, count, step, state)
    return functools.reduce(lambda state, index: step(index, state), range(count), state)


def concatenate(trees: Sequence[Tree]) -> Tree:
    """Joins the rows of like pytrees of arrays or columns."""

    def join(*parts: Any) -> jax.Array | Column:
        if not isinstance(parts[0], Column):
            return jnp.concatenate(parts)
        return dataclasses.replace(parts[0], batches=sum((part.batches for part in parts), ()))

    return jax.tree.map(join, *trees)


def below_level(tree: Tree, level: int) -> Tree:
    """Drops the columns' batches of this level and above. Arrays stay whole."""

    def pick(column: Column) -> Column:
        return dataclasses.replace(column, batches=tuple(each for each in column.batches if each[0] < level))

    return jax.tree.map(pick, tree) if _columns(tree) else tree


def _columns(tree: PyTree) -> list[Column]:
    return [leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, Column)]


@dataclasses.dataclass(frozen=True)
class _Call:
    """A function with its constant arguments. Equal calls share one compiled program."""

    function: Callable[..., PyTree]
    structure: jax.tree_util.PyTreeDef
    constants: tuple[tuple[int, Hashable], ...]

    def __call__(self, params: dict[int, PyTree], rows: dict[int, PyTree]) -> PyTree:
        leaves = dict(self.constants) | params | rows
        args, kwargs = self.structure.unflatten(leaves[index] for index in range(len(leaves)))
        return self.function(*args, **kwargs)


def _stream(function: Callable, args: PyTree, kwargs: PyTree) -> tuple[_Call, PyTree, Iterable[PyTree]]:
    """Sorts the arguments' leaves into constants, parameters (arrays and floats), and batches of columns."""
    leaves, structure = jax.tree.flatten((args, kwargs))
    constants, params, columns = {}, {}, {}
    for index, leaf in enumerate(leaves):
        if isinstance(leaf, Column):
            columns[index] = [read for _, read in leaf.batches]
        elif isinstance(leaf, float) or hasattr(leaf, "shape"):
            params[index] = np.float32(leaf) if isinstance(leaf, float) else leaf
        else:
            constants[index] = leaf
    readers = list(zip(*columns.values(), strict=True))
    label = function.__name__.strip("_").replace("_", " ")
    progress = tqdm(readers, label, unit="batch", leave=False, disable=None, delay=1)
    batches = ({index: read() for index, read in zip(columns, each, strict=True)} for each in progress)
    return _Call(function, structure, tuple(constants.items())), params, batches
