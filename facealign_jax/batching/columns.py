"""Columns: arrays of rows that lie in batches on the devices, or on disk if they don't fit there.

A function of arrays that is marked `batchwise`, `per_sample` or `summed` takes columns in their place, and then
runs a batch at a time on all devices. Given arrays, it stays pure. So one algorithm serves `jit` and training.
"""

import dataclasses
import functools
import math
import mmap
import operator
import tempfile
import weakref
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import IO, Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from tqdm import tqdm

from facealign_jax.batching.devices import map_batches, map_rows, sum_batches
from facealign_jax.platforms import is_accelerator

Tree = TypeVar("Tree")

# A CPU's memory is the host's, which must not grow with the data.
_CPU_BYTES = 128 * 10**6


@dataclasses.dataclass(frozen=True, eq=False)
class Column:
    """This process's rows of one array.

    Attributes:
        batches: For each, a level by which `below_level` picks it, and a function that reads it.
        batch_shape: `[local devices, rows, ...]`.
    """

    batches: tuple[tuple[int, Callable[[], Any]], ...]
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

    def _keeper(self, size: int) -> Callable[[jax.Array], Callable[[], Any]]:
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
    def wrapper(*args: Any, **kwargs: Any) -> Tree:
        if not (columns := _columns((args, kwargs))):
            return function(*args, **kwargs)
        levels = [level for level, _ in columns[0].batches]
        return columns[0].store.collect(map_batches(*_stream(function, args, kwargs)), levels)

    return wrapper


def per_sample(function: Callable[..., Tree]) -> Callable[..., Tree]:
    """Maps a function over the rows of its last argument, which is a pytree of arrays or columns."""

    @functools.wraps(function)
    def mapped(*args: Any) -> Tree:
        return map_rows(functools.partial(function, *args[:-1]), args[-1])

    return batchwise(mapped)


def summed(function: Callable[..., Tree]) -> Callable[..., Tree]:
    """Marks a function that sums over its arguments' rows. It gains `axis_name`, to sum over devices too."""

    @functools.wraps(function)
    def wrapper(*args: Any, axis_name: str | None = None, **kwargs: Any) -> Tree:
        if _columns((args, kwargs)):
            return sum_batches(*_stream(function, args, kwargs))
        sums = function(*args, **kwargs)
        return sums if axis_name is None else jax.lax.psum(sums, axis_name)

    return wrapper


def repeat(count: int, step: Callable[[Any, Tree], Tree], state: Tree, rows: Any) -> Tree:
    """Runs a step that reads `rows` in a `fori_loop` or, as columns can't be traced, in Python's loop."""
    if not _columns(rows):
        return jax.lax.fori_loop(0, count, step, state)
    return functools.reduce(lambda state, index: step(index, state), range(count), state)


def concatenate(trees: Sequence[Tree]) -> Tree:
    """Joins the rows of like pytrees of arrays or columns."""

    def join(*parts: Any) -> Any:
        if not isinstance(parts[0], Column):
            return jnp.concatenate(parts)
        return dataclasses.replace(parts[0], batches=sum((part.batches for part in parts), ()))

    return jax.tree.map(join, *trees)


def below_level(tree: Tree, level: int) -> Tree:
    """Drops the columns' batches of this level and above. Arrays stay whole."""

    def pick(column: Column) -> Column:
        return dataclasses.replace(column, batches=tuple(each for each in column.batches if each[0] < level))

    return jax.tree.map(pick, tree) if _columns(tree) else tree


def _columns(tree: Any) -> list[Column]:
    return [leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, Column)]


@dataclasses.dataclass(frozen=True)
class _Call:
    """A function with its constant arguments. Equal calls share one compiled program."""

    function: Callable[..., Any]
    structure: Any
    constants: tuple[tuple[int, Any], ...]

    def __call__(self, params: dict[int, Any], rows: dict[int, Any]) -> Any:
        leaves = dict(self.constants) | params | rows
        args, kwargs = self.structure.unflatten(leaves[index] for index in range(len(leaves)))
        return self.function(*args, **kwargs)


def _stream(function: Callable[..., Any], args: Any, kwargs: Any) -> tuple[Any, Any, Iterable[Any]]:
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
    batches = (
        {index: read() for index, read in zip(columns, each, strict=True)}
        for each in tqdm(readers, label, unit="batch", leave=False, disable=None, delay=1)
    )
    return _Call(function, structure, tuple(constants.items())), params, batches
