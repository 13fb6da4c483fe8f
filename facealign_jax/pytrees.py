"""Immutable records that JAX can trace, and their description as plain data for model files."""

import dataclasses
import json
from collections.abc import Callable
from typing import Any, TypeVar, dataclass_transform

import jax
import jax.export

Record = TypeVar("Record")

# The only types that a model file can name. Their names and fields are the file format.
_TYPES: dict[str, type] = {}


def static() -> Any:
    """Marks a field that is a setting: hashable, and a constant under `jit`."""
    return dataclasses.field(metadata={"static": True})


def compact() -> Any:
    """Marks a large array of weights, which a finished model's file stores in 8 bits."""
    return dataclasses.field(metadata={"compact": True})


@dataclass_transform(frozen_default=True, field_specifiers=(static, compact))
def record(cls: type[Record]) -> type[Record]:
    """Makes a frozen dataclass that is a pytree."""
    return _register(jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True)(cls)))


@dataclass_transform(frozen_default=True)
def settings(cls: type[Record]) -> type[Record]:
    """Makes a frozen dataclass that is a pytree without leaves: all of it is constant under `jit`."""
    return _register(jax.tree_util.register_static(dataclasses.dataclass(frozen=True)(cls)))


def to_plain(tree: Any, store: Callable[[Any, str, bool], Any] | None = None, path: str = "") -> Any:
    """Records and tuples as JSON values. `store(array, path, is_compact)` says what stands for an array."""

    def convert(value: Any, name: object, is_compact: bool = False) -> Any:
        where = f"{path}.{name}".lstrip(".")
        if store and hasattr(value, "shape"):
            return {"array": store(value, where, is_compact)}
        return to_plain(value, store, where)

    if isinstance(tree, tuple):
        return [convert(item, index) for index, item in enumerate(tree)]
    if dataclasses.is_dataclass(tree):
        fields = {
            field.name: convert(getattr(tree, field.name), field.name, "compact" in field.metadata)
            for field in dataclasses.fields(tree)
        }
        return {"type": type(tree).__name__, "fields": fields}
    return tree


def from_plain(plain: Any, fetch: Callable[[Any], Any] = lambda array: array) -> Any:
    """The inverse of `to_plain`."""
    if isinstance(plain, list):
        return tuple(from_plain(item, fetch) for item in plain)
    if not isinstance(plain, dict):
        return plain
    if "array" in plain:
        return fetch(plain["array"])
    return _TYPES[plain["type"]](**{name: from_plain(item, fetch) for name, item in plain["fields"].items()})


def _register(cls: type[Record]) -> type[Record]:
    _TYPES[cls.__name__] = cls
    # This lets `jax.export` serialise a function that takes a model as an argument.
    return jax.export.register_pytree_node_serialization(
        cls,
        serialized_name=f"facealign_jax.{cls.__name__}",
        serialize_auxdata=lambda constants: json.dumps(to_plain(constants)).encode(),
        deserialize_auxdata=lambda data: from_plain(json.loads(data)),
    )
