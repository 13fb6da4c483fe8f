"""Pytrees as flat dicts by path, such as `aligner.stages.0.regressor.weights`, which name no class."""

import dataclasses
import hashlib
import types
from collections.abc import Mapping
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

import jax
import numpy as np

Flat = dict[str, Any]

# The field under which a record keeps its name in a `Registry`.
REGISTERED_AS = "registered_as"


def flatten(tree: Any, path: str = "") -> Flat:
    """Lists the tree's arrays and its settings, which are `None`, numbers, strings and tuples of those."""
    if is_array(tree) or _is_setting(tree):
        return {path: tree}
    children: Mapping[Any, Any]
    if dataclasses.is_dataclass(tree):
        children = {field.name: getattr(tree, field.name) for field in dataclasses.fields(tree)}
        children = children | ({REGISTERED_AS: name} if (name := getattr(tree, REGISTERED_AS, "")) else {})
    elif hasattr(tree, "_asdict"):
        children = tree._asdict()
    else:
        children = tree if isinstance(tree, Mapping) else dict(enumerate(tree))
    parts = (flatten(child, f"{path}.{name}".lstrip(".")) for name, child in children.items())
    return {path: value for part in parts for path, value in part.items()}


def unflatten(kind: Any, flat: Flat, branch: str = "") -> Any:
    """Builds the tree, or one branch, as the type `kind`. Each record's annotations give its fields' types.

    A field that is annotated with a `Registry` gets the registered type. One of no known type becomes dicts.
    """
    root: dict[str, Any] = {}
    for path, value in flat.items():
        *parents, name = path.split(".")
        node = root
        for parent in parents:
            node = node.setdefault(parent, {})
        node[name] = value
    return _build(kind, root[branch] if branch else root)


def fingerprint(tree: Any) -> str:
    """Gives a hash of the tree's arrays."""
    values = b"".join(np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(tree))
    return hashlib.sha256(values).hexdigest()


def is_array(value: Any) -> bool:
    return isinstance(value, jax.Array | np.ndarray | np.generic)


def _build(kind: Any, node: Any) -> Any:
    if get_origin(kind) is Annotated:
        kind = get_args(kind)[1][node.pop(REGISTERED_AS) if isinstance(node, dict) else node]
    if not isinstance(node, dict):
        return node
    if get_origin(kind) in (Union, types.UnionType):
        kind = next((each for each in get_args(kind) if _fields(each) == node.keys()), Any)
    if _fields(kind):
        hints = get_type_hints(kind, include_extras=True)
        return kind(**{name: _build(hints[name], child) for name, child in node.items()})
    if "0" in node:
        item = get_args(kind)[0] if get_origin(kind) is tuple else Any
        return tuple(_build(item, node[str(index)]) for index in range(len(node)))
    return {name: _build(Any, child) for name, child in node.items()}


def _fields(kind: Any) -> set[str]:
    if dataclasses.is_dataclass(kind):
        return {field.name for field in dataclasses.fields(kind)}
    return set(getattr(kind, "_fields", ()))


def _is_setting(value: Any) -> bool:
    return (
        all(map(_is_setting, value)) if type(value) is tuple else isinstance(value, int | float | str | None)
    )
