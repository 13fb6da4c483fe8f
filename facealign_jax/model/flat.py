"""Pytrees as flat dicts by path, such as `aligner.stages.0.regressor.weights`, which name no class."""

import dataclasses
import hashlib
import json
import types
from collections.abc import Mapping
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

import jax
import numpy as np
from jaxtyping import PyTree

from facealign_jax.core.pytrees import as_tuples

Flat = dict[str, Any]

# The field under which a record keeps its name in a `Registry`.
REGISTERED_AS = "registered_as"

# By their names in format 1, the fields that have others since.
_RENAMED = {
    "view": "extractor",
    "levels": "backbone.levels",
    "identities": "embedding",
    "links": "token_mixing",
    "hidden": "occlusion_head",
    "hidden_log_odds": "occlusion_head",
    "doubts": "confidence_features",
    "aligned": "confidence_head",
    "step": "refiner",
    "log_odds": "classifier",
    "whole": "full",
    "stand_ins": "out_of_fold",
}


def flatten(tree: PyTree, path: str = "") -> Flat:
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


def fingerprint(tree: PyTree) -> str:
    """Gives a hash of the tree's arrays."""
    values = b"".join(np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(tree))
    return hashlib.sha256(values).hexdigest()


def is_array(value: object) -> bool:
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


def _fields(kind: object) -> set[str]:
    if dataclasses.is_dataclass(kind):
        return {field.name for field in dataclasses.fields(kind)}
    return set(getattr(kind, "_fields", ()))


def _is_setting(value: object) -> bool:
    if type(value) is tuple:
        return all(map(_is_setting, value))
    return isinstance(value, int | float | str | None)


def migrate(structure: str, arrays: dict[str, Any]) -> Flat:
    """Gives a model or a checkpoint of format 1, which named classes and fields, the paths of format 2."""

    def paths(node: Any, path: str) -> Flat:
        if isinstance(node, dict) and "array" in node:
            return {path: arrays[node["array"]]}
        if isinstance(node, dict):
            fields = _fields_of_format_2(arrays, **node)
            children = {_RENAMED.get(name, name): child for name, child in fields.items()}
        elif isinstance(node, list) and node and isinstance(node[0], dict):
            children = {str(index): child for index, child in enumerate(node)}
        else:
            return {path: as_tuples(node)}
        parts = (paths(child, f"{path}.{name}".lstrip(".")) for name, child in children.items())
        return {path: value for part in parts for path, value in part.items()}

    return paths(json.loads(structure), "")


def _fields_of_format_2(arrays: dict[str, Any], type: str, fields: dict[str, Any]) -> dict[str, Any]:
    """Adds and replaces the fields that format 2 has otherwise."""
    if type == "Model":
        return fields | {f"aligner.{REGISTERED_AS}": fields["method"]}
    if type == "LearnedView":
        return fields | {f"backbone.{REGISTERED_AS}": "pyramid"}
    if type == "RelationalStage":
        return fields | {"appearance_atoms": None}
    if type == "ShapeSpace":
        faces = np.asarray(arrays[fields["faces"]["array"]])
        return {"shapes": fields["shapes"], "mirrored": len(set(faces)) < len(faces)}
    return fields
