"""The migration from format 1, which described a tree by the names of its classes and fields."""

import json
from typing import Any

import numpy as np

from facealign_jax.model_files.flat import REGISTERED_AS, Flat
from facealign_jax.pytrees import as_tuples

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


def migrate(structure: str, arrays: dict[str, Any]) -> Flat:
    """Gives a model or a checkpoint of format 1 the paths of format 2."""

    def paths(node: Any, path: str) -> Flat:
        if isinstance(node, dict) and "array" in node:
            return {path: arrays[node["array"]]}
        if isinstance(node, dict):
            children = {_RENAMED.get(name, name): child for name, child in _fields(arrays, **node).items()}
        elif isinstance(node, list) and node and isinstance(node[0], dict):
            children = {str(index): child for index, child in enumerate(node)}
        else:
            return {path: as_tuples(node)}
        parts = (paths(child, f"{path}.{name}".lstrip(".")) for name, child in children.items())
        return {path: value for part in parts for path, value in part.items()}

    return paths(json.loads(structure), "")


def _fields(arrays: dict[str, Any], type: str, fields: dict[str, Any]) -> dict[str, Any]:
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
