"""Finding a config by name or path, and changing its values with `ml_collections.config_flags`."""

import difflib
import importlib.resources
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from absl import flags
from ml_collections import ConfigDict, config_flags

from facealign_jax.errors import InputError
from facealign_jax.pytrees import as_tuples
from facealign_jax.registry import import_file


def named_configs() -> dict[str, Path]:
    folder = Path(str(importlib.resources.files("facealign_jax.configs")))
    return {path.stem: path for path in sorted(folder.glob("[!_]*.py"))}


def load_config(spec: str | os.PathLike[str], overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """Loads `NAME[:variant]`, `FILE.py[:variant]` or a run's `config.json`, with overrides as `{"seed": 4}`."""
    spec = os.fspath(spec)
    config = _read_json(Path(spec)) if spec.endswith(".json") else _call_file(spec)
    override(config, [f"--config.{key}={value}" for key, value in (overrides or {}).items()])
    return config


def _read_json(path: Path) -> ConfigDict:
    try:
        values = json.loads(
            path.read_bytes(), object_hook=lambda pairs: {k: as_tuples(v) for k, v in pairs.items()}
        )
        return ConfigDict(dict(values)).lock()
    except (OSError, TypeError, ValueError) as error:
        raise InputError(f"{path}: not a run's config ({error})") from error


def _call_file(spec: str) -> ConfigDict:
    source, _, variant = (spec, "", "") if spec.endswith(".py") or ":" not in spec else spec.rpartition(":")
    path = named_configs().get(source, Path(source))
    if path.suffix != ".py" or not path.is_file():
        raise InputError(
            f"{source}: neither a .py config file nor a named config ({', '.join(named_configs())})"
        )
    module = import_file(path)
    try:
        return (module.get_config(variant) if variant else module.get_config()).lock()
    except Exception as error:  # the file is the user's own code
        raise InputError(f"{spec}: can't get its config: {type(error).__name__}: {error}") from error


def override(config: ConfigDict, arguments: list[str]) -> list[str]:
    """Applies the `--config.KEY=VALUE` flags among the arguments, and returns the others."""
    known, values, argv = flat_config(config), flags.FlagValues(), ["", *arguments]
    for word in arguments:
        key = word.partition("=")[0]
        if key.startswith("--config.") and (key := key.removeprefix("--config.")) not in known:
            close = difflib.get_close_matches(key, known, 1)
            hint = f"; did you mean config.{close[0]}?" if close else ""
            raise InputError(f"config.{key}: no such config key{hint}")
    try:
        config_flags.DEFINE_config_dict("config", config, flag_values=values, sys_argv=argv)
        others = values(argv, known_only=True)[1:]
    except flags.Error as error:
        raise InputError(str(error)) from None
    # The library takes `brief,sift` for one name, and wants quotes around each.
    for key, value in flat_config(config).items():
        if value != known[key] and isinstance(value, tuple) and len(value) == 1 and isinstance(value[0], str):
            config.update_from_flattened_dict(
                {key: tuple(name.strip("()[] ") for name in value[0].split(","))}
            )
    return others


def flat_config(config: ConfigDict, prefix: str = "") -> dict[str, Any]:
    """Lists the values by their dotted keys."""
    flat: dict[str, Any] = {}
    for name, value in config.items():
        flat |= (
            flat_config(value, f"{prefix}{name}.")
            if isinstance(value, ConfigDict)
            else {prefix + name: value}
        )
    return flat
