"""A user's own landmark scheme, as a JSON object of `Scheme`'s fields."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import numpy as np

from facealign_jax.errors import InputError
from facealign_jax.geometry.layouts import scheme_for
from facealign_jax.geometry.schemes import Indices, Scheme
from facealign_jax.geometry.symmetry import find_mirror


def choose_scheme(shapes: np.ndarray, file: Path | None, find_pairs: bool = True) -> Scheme:
    """Reads the scheme in `file`, or else takes the built-in one that the shapes follow, if any.

    With `find_pairs`, a scheme that names no mirror pairs gets those that the shapes show.
    """
    scheme = scheme_for(shapes) if file is None else _read(file, shapes.shape[1])
    return (
        dataclasses.replace(scheme, mirror=find_mirror(shapes))
        if find_pairs and not scheme.mirror
        else scheme
    )


def _read(file: Path, size: int) -> Scheme:
    try:
        return _parse(json.loads(file.read_bytes()), size)
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(f"{file}: not a scheme for this data: {error}") from error


def _parse(content: dict[str, Any], size: int) -> Scheme:
    names = [field.name for field in dataclasses.fields(Scheme)]
    if unknown := content.keys() - names:
        raise ValueError(f"no key {min(unknown)!r}; there are {', '.join(names)}")
    if content.get("size", size) != size:
        raise ValueError(f"its size is {content['size']}, and the faces have {size} points")

    def indices(name: str, values: Any) -> Indices:
        if not (
            isinstance(values, list) and values and all(type(i) is int and 0 <= i < size for i in values)
        ):
            raise ValueError(f"{name} needs lists of point numbers from 0 to {size - 1}")
        return tuple(values)

    def field(name: str, value: Any) -> Any:
        if name == "parts":
            return tuple((part, indices(name, points)) for part, points in dict(value).items())
        return (
            tuple(indices(name, group) for group in value)
            if name in ("eyes", "regions")
            else indices(name, value)
        )

    scheme = Scheme(
        size, **{name: field(name, value) for name, value in content.items() if name != "size" and value}
    )
    for name in ("eyes", "eye_corners", "mouth_corners"):
        if (pair := getattr(scheme, name)) and not len(pair) == len(set(pair)) == 2:
            raise ValueError(f"{name} needs a left and a right one")
    covers = {"mirror": (scheme.mirror,), "parts": dict(scheme.parts).values(), "regions": scheme.regions}
    for name, groups in covers.items():
        if sorted(point for group in groups for point in group) not in ([], list(range(size))):
            raise ValueError(f"{name} must hold every point once")
    if any(scheme.mirror[other] != point for point, other in enumerate(scheme.mirror)):
        raise ValueError("mirror must swap points in pairs")
    return scheme
