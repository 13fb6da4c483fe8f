"""The sample table that methods train on. Its columns live on disk, and stream through the devices."""

import dataclasses
import inspect
import tempfile
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from facealign_jax.training.devices import Batch, map_batches, sum_batches

# Gives this process's rows of the batch with that index.
Column = Callable[[int], np.ndarray]


class ScratchColumn:
    """Batches in a nameless file, which goes away with the last table that uses it, or with the process."""

    def __init__(self, folder: Path) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def append(self, batch: np.ndarray) -> None:
        self._shape, self._dtype = batch.shape, batch.dtype
        self._file.write(np.ascontiguousarray(batch).data)

    def __call__(self, index: int) -> np.ndarray:
        batch = np.empty(self._shape, self._dtype)
        self._file.seek(index * batch.nbytes)
        self._file.readinto(batch.data)
        return batch


@dataclasses.dataclass(frozen=True)
class Table:
    """This process's share of the samples, as `methods.samples.Samples`.

    Attributes:
        batches: Entry c is the number of batches that hold every process's copies 0 to c. Rows are in the
            order of their copies, and the last entry is the whole table's.
    """

    columns: dict[str, Column]
    batches: tuple[int, ...]
    scratch: Path

    def map(self, function: Callable[..., dict[str, Any]], *params: Any) -> "Table":
        written: dict[str, ScratchColumn] = {}
        for batch in map_batches(function, params, self._read(function)):
            for name, rows in batch.items():
                if name not in written:
                    written[name] = ScratchColumn(self.scratch)
                written[name].append(rows)
        return dataclasses.replace(self, columns=self.columns | written)

    def sum(self, function: Callable[..., Any], *params: Any) -> Any:
        return sum_batches(function, params, self._read(function))

    def first_copies(self, count: int) -> "Table":
        # The last batch runs on into later copies; how far depends on the devices, so they must not count.
        weight, copy = self.columns["weight"], self.columns["copy"]
        columns = self.columns | {"weight": lambda index: weight(index) * (copy(index) < count)}
        return Table(columns, self.batches[:count], self.scratch)

    def rename(self, column: str, name: str) -> "Table":
        return dataclasses.replace(self, columns=self.columns | {name: self.columns[column]})

    def _read(self, function: Callable[..., Any]) -> Iterator[Batch]:
        parameters = inspect.signature(function).parameters.values()
        names = [parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]
        label = getattr(function, "func", function).__name__.strip("_").replace("_", " ")
        for index in tqdm(range(self.batches[-1]), label, unit="batch", leave=False, disable=None, delay=1):
            yield {name: self.columns[name](index) for name in names}
