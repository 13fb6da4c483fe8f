"""Finding a config by name or path, overriding its values, and checking them before any work starts."""

import ast
import difflib
import importlib.resources
import runpy
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from facealign_jax.errors import InputError
from facealign_jax.features import FEATURES
from facealign_jax.features.learned import LEARNED_FEATURE
from facealign_jax.methods.cascade import stage_settings
from facealign_jax.methods.model import METHODS

_CHOICES: dict[str, Collection[str]] = {
    "method": METHODS,
    "feature": (*FEATURES, LEARNED_FEATURE),
    "start": ("mean", "random", "voting"),
    "weighting": ("dominant_set", "mean"),
    "sampling": ("posterior", "neighbourhood"),
    "learning": ("four_steps", "joint"),
}
_MULTIPLES = {"cell_px": 2, "crop_px": 16}
# Every other number may be 0, and none may be negative.
_RANGES: dict[str, tuple[float, float]] = {
    "cell_px": (2, 32),
    "face_px": (8, 256),
    "components": (1, 128),
    "validation_share": (0.001, 0.9),
    "seed": (0, 65535),
    "shape_space": (4, 10**6),
    "reach": (0.5, 4),
    "zooms": (0.5, 2),
    "warp": (0, 2),
    "lighting": (0, 1),
    "crop_px": (16, 256),
    "grid": (1, 3),
    "levels": (1, 3),
    "ridge": (1e-6, 1e6),
    "code_ridge": (1e-6, 1e6),
    "updates": (1, 10**7),
}
_COUNTS = """atoms batch_size candidates channels copies faces_per_step folds iterations neighbourhood
occlusion_atoms refine_from regressors rounds shape_passes steps training_candidates validation_copies
votes width"""
_RANGES |= dict.fromkeys(_COUNTS.split(), (1, 10**5))


def named_configs() -> dict[str, Path]:
    folder = Path(str(importlib.resources.files("facealign_jax.configs")))
    return {path.stem: path for path in sorted(folder.glob("[!_]*.py"))}


def load_config(spec: str | Path, overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """The config `NAME[:variant]` or `FILE.py[:variant]`, with overrides such as `{"data.copies": 4}`."""
    spec = str(spec)
    source, _, variant = (spec, "", "") if spec.endswith(".py") or ":" not in spec else spec.rpartition(":")
    path = named_configs().get(source, Path(source))
    if path.suffix != ".py" or not path.is_file():
        raise InputError(
            f"{source}: neither a .py config file nor a named config ({', '.join(named_configs())})"
        )
    try:
        get_config = runpy.run_path(str(path))["get_config"]
        config = (get_config(variant) if variant else get_config()).lock()
    except Exception as error:  # the file is the user's own code
        raise InputError(f"{spec}: can't get its config: {type(error).__name__}: {error}") from error
    for key, value in (overrides or {}).items():
        _override(config, key, value)
    return config


def check_config(config: ConfigDict) -> None:
    """Raises `InputError` for a value that no method can use."""
    for key, setting in _flatten(config):
        name = key.rpartition(".")[2]
        if setting == ():
            raise InputError(f"config.{key} needs at least one value")
        low, high = _RANGES.get(name, (0, 10**9))
        for value in setting if isinstance(setting, tuple) else (setting,):
            if name in _CHOICES and value not in _CHOICES[name]:
                raise InputError(f"config.{key} must be one of {', '.join(_CHOICES[name])}, not {value!r}")
            if isinstance(value, int | float) and not low <= value <= high:
                raise InputError(f"config.{key} must be from {low} to {high}, not {value}")
            if name in _MULTIPLES and value % _MULTIPLES[name]:
                raise InputError(f"config.{key} must be a multiple of {_MULTIPLES[name]}, not {value}")
    _check_keys(config)
    stage_settings(config)
    if "polish" in config:
        if config.polish.method != "sdm":
            raise InputError("config.polish must be a config of sdm")
        _check_keys(config.polish)
        stage_settings(config.polish)


def _check_keys(config: ConfigDict) -> None:
    """A method needs the keys of its smallest named config, which leaves out the optional ones."""
    if "method" not in config:
        raise InputError(f"config.method must be one of {', '.join(METHODS)}")
    needed = (
        key for key, _ in _flatten(load_config(f"{config.method}:smoke")) if not key.startswith("confidence.")
    )
    if missing := sorted(set(needed) - dict(_flatten(config)).keys()):
        raise InputError(
            f"config.method is {config.method}, which needs config.{missing[0]} and this config lacks; "
            f"start from --config {config.method}"
        )


def _override(config: ConfigDict, key: str, value: Any) -> None:
    known = dict(_flatten(config))
    if key not in known:
        hint = "".join(
            f"; did you mean config.{close}?" for close in difflib.get_close_matches(key, known, 1)
        )
        raise InputError(f"config.{key}: no such config key{hint}")
    is_tuple = isinstance(known[key], tuple)
    kind = type(known[key][0] if is_tuple else known[key])
    if isinstance(value, str):
        value = [item.strip(" '\"") for item in value.strip("()[], ").split(",")]
    try:
        values = tuple(
            _convert(item, kind) for item in (value if isinstance(value, list | tuple) else [value])
        )
        (single,) = values[:1] if is_tuple else values
    except (SyntaxError, ValueError):
        raise InputError(f"config.{key} takes values like {known[key]!r}, not {value}") from None
    config.update_from_flattened_dict({key: values if is_tuple else single})


def _convert(value: Any, kind: type) -> Any:
    parsed = ast.literal_eval(value.capitalize()) if isinstance(value, str) and kind is not str else value
    if type(parsed) is not kind and (type(parsed), kind) != (int, float):
        raise ValueError(value)
    return kind(parsed)


def _flatten(config: ConfigDict, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in config.items():
        yield from (
            _flatten(value, f"{prefix}{name}.") if isinstance(value, ConfigDict) else [(prefix + name, value)]
        )
