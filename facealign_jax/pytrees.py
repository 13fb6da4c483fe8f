"""Frozen dataclasses that JAX can trace. A record, unlike chex's, can have static fields and be exported."""

import collections
import dataclasses
import json
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar, dataclass_transform

import chex
import jax
import jax.export

Record = TypeVar("Record")

_ON_HOST = "_on_host"
_definitions: collections.Counter[str] = collections.Counter()


def static(**options: Any) -> Any:
    """Marks a field that is a setting: a number, a string or a tuple of them, and a constant under `jit`."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
def record(cls: type[Record]) -> type[Record]:
    """Makes a frozen dataclass that is a pytree."""
    return _exportable(jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True)(cls)))


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
def loadable(cls: type[Record]) -> type[Record]:
    """Makes a record that `placed_on_first_use` can take."""
    frozen: Any = dataclasses.dataclass(frozen=True)(cls)
    constants = [field.name for field in dataclasses.fields(frozen) if field.metadata.get("static")]
    children = [field.name for field in dataclasses.fields(frozen) if field.name not in constants]
    keys = list(map(jax.tree_util.GetAttrKey, children))

    def flatten(tree: Any) -> tuple[list[Any], tuple[Any, ...]]:
        if _ON_HOST in (values := vars(tree)):
            # A new thread is outside any trace or mesh that this one is in.
            with ThreadPoolExecutor(1) as thread:
                values.update(
                    thread.submit(jax.device_put, {name: values[name] for name in children}).result()
                )
            values.pop(_ON_HOST, None)
        return [values[name] for name in children], tuple(values[name] for name in constants)

    def flatten_with_keys(tree: Any) -> tuple[list[tuple[Any, Any]], tuple[Any, ...]]:
        own, fixed = flatten(tree)
        return list(zip(keys, own, strict=True)), fixed

    def unflatten(fixed: tuple[Any, ...], own: Iterable[Any]) -> Any:
        return frozen(**dict(zip(constants + children, (*fixed, *own), strict=True)))

    jax.tree_util.register_pytree_with_keys(frozen, flatten_with_keys, unflatten, flatten)
    return _exportable(frozen)


def placed_on_first_use(tree: Record) -> Record:
    """Has a `loadable` record's NumPy arrays move to the device when JAX first looks into it.

    Moving them at once would start a backend, which a forked process can't use. Left on the host, they would be
    copied in every call.
    """
    vars(tree)[_ON_HOST] = True
    return tree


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
