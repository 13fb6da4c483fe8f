"""Frozen dataclasses that JAX can trace. A record, unlike chex's, can have static fields and be exported."""

import collections
import dataclasses
import json
from typing import Any, TypeVar, dataclass_transform

import chex
import jax
import jax.export

Record = TypeVar("Record")

_definitions: collections.Counter[str] = collections.Counter()


def static(**options: Any) -> Any:
    """Marks a field that is a setting: a number, a string or a tuple of them, and a constant under `jit`."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
def record(cls: type[Record]) -> type[Record]:
    """Makes a frozen dataclass that is a pytree."""
    return _exportable(jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True)(cls)))


@dataclass_transform(frozen_default=True)
def settings(cls: type[Record]) -> type[Record]:
    """Makes a record whose fields are all static."""
    frozen: Any = dataclasses.dataclass(frozen=True)(cls)
    return _exportable(jax.tree_util.register_dataclass(frozen, [], list(frozen.__annotations__)))


@dataclass_transform(frozen_default=True)
def batch(cls: type[Record]) -> type[Record]:
    """Makes a frozen `chex.dataclass` of arrays with a row a sample, in a way that type checkers follow."""
    return chex.dataclass(cls, frozen=True, mappable_dataclass=False)


def as_tuples(value: Any) -> Any:
    """Turns the lists in a JSON value into tuples."""
    return tuple(map(as_tuples, value)) if isinstance(value, list) else value


def _exportable(cls: type[Record]) -> type[Record]:
    """Lets `jax.export` serialise a function that takes the record as an argument."""
    name = f"{cls.__module__}.{cls.__qualname__}"
    _definitions[name] += 1  # a notebook's cell may run again
    return jax.export.register_pytree_node_serialization(
        cls,
        serialized_name=f"{name}#{_definitions[name]}",
        serialize_auxdata=lambda constants: json.dumps(constants).encode(),
        deserialize_auxdata=lambda data: as_tuples(json.loads(data)),
    )
