"""Finding a config by name or path, and changing its values with `ml_collections.config_flags`."""

import difflib
import inspect
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from absl import flags
from ml_collections import ConfigDict, config_flags

from facealign_jax.config_keys import flat_config
from facealign_jax.configs import named_configs
from facealign_jax.errors import InputError
from facealign_jax.pytrees import as_tuples
from facealign_jax.registry import import_file
from facealign_jax.training.config_checks import config_keys

_FLAGS = {"true": True, "false": False}


def load_config(spec: str | os.PathLike[str], overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """Loads `NAME[:variant]`, `FILE.py[:variant]` or a run's `config.json`, with overrides as `{"seed": 4}`."""
    spec = os.fspath(spec)
    config = _read_json(Path(spec)) if spec.endswith(".json") else _call_file(spec)
    for key, value in (overrides or {}).items():
        _assign(config, key, value)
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
        needs_one = any(
            each.default is each.empty for each in inspect.signature(module.get_config).parameters.values()
        )
        return (module.get_config(variant) if variant or needs_one else module.get_config()).lock()
    except Exception as error:  # the file is the user's own code
        raise InputError(f"{spec}: can't get its config: {type(error).__name__}: {error}") from error


def override(config: ConfigDict, arguments: list[str]) -> list[str]:
    """Applies the `--config.KEY=VALUE` flags among the arguments, and returns the others."""
    for word in arguments:
        if word.startswith("--config."):
            _admit(config, word.partition("=")[0].removeprefix("--config."))
    known, values, argv = flat_config(config), flags.FlagValues(), ["", *arguments]
    try:
        config_flags.DEFINE_config_dict("config", config, flag_values=values, sys_argv=argv)
        others = values(argv, known_only=True)[1:]
    except flags.Error as error:
        raise InputError(str(error)) from None
    # In a tuple, the library takes `brief,sift` or `true,false` for one name, and wants Python's spelling.
    for key, value in flat_config(config).items():
        if value != known[key] and isinstance(value, tuple) and len(value) == 1 and isinstance(value[0], str):
            words = (word.strip("()[] ") for word in value[0].split(","))
            config.update_from_flattened_dict({key: tuple(_FLAGS.get(word.lower(), word) for word in words)})
    return others


def _assign(config: ConfigDict, key: str, value: Any) -> None:
    """Sets a key to a value from Python or NumPy. Text is parsed as the command line's is."""
    if isinstance(value, str):
        override(config, [f"--config.{key}={value}"])
    elif isinstance(value, ConfigDict) and key == "polish":
        with config.unlocked():
            config.polish = value
    elif isinstance(value, ConfigDict | Mapping):
        for name, own in value.items():
            _assign(config, f"{key}.{name}", own)
    else:
        _admit(config, key)
        value, before = _plain(value), flat_config(config)[key]
        value = (value,) if isinstance(before, tuple) and not isinstance(value, tuple) else value
        try:
            config.update_from_flattened_dict({key: value})
        except TypeError:
            raise InputError(f"config.{key} takes a value like {before!r}, not {value!r}") from None


def _plain(value: Any) -> Any:
    """Turns arrays and sequences into tuples, and NumPy's scalars into Python's."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return tuple(map(_plain, value)) if isinstance(value, list | tuple | range) else value


def _admit(config: ConfigDict, key: str) -> None:
    """Adds a key that the method reads and the config leaves out, with a value of its type. Refuses any other."""
    if key in (known := flat_config(config)):
        return
    *sections, name = key.split(".")
    # An optional section has keys only once it is there.
    rules = config_keys(ConfigDict({section: {} for section in sections[:1]} | dict(config.items())))
    if key not in rules:
        close = difflib.get_close_matches(key, [*known, *rules], 1)
        hint = f"; did you mean config.{close[0]}?" if close else ""
        raise InputError(f"config.{key}: no such config key{hint}")
    for section in sections:
        with config.unlocked():
            config[section] = config.get(section, ConfigDict())
        config = config[section]
    with config.unlocked():
        config[name] = (rules[key].example,) if sections[-1:] == ["stages"] else rules[key].example
