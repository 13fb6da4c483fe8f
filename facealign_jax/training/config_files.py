"""Finding a config by name or path, changing its values, and checking it before any work starts."""

import difflib
import inspect
import json
import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from absl import flags
from ml_collections import ConfigDict, config_flags

from facealign_jax.configs import named_configs
from facealign_jax.configs._omitted import OMITTED
from facealign_jax.core.config_keys import flat_config
from facealign_jax.core.errors import InputError
from facealign_jax.core.pytrees import as_tuples
from facealign_jax.core.registry import import_file
from facealign_jax.model.files import PathLike
from facealign_jax.training.recipes import recipe_for

_FLAGS = {"true": True, "false": False}
log = logging.getLogger(__name__)


def load_config(spec: str | os.PathLike[str], overrides: Mapping[str, object] | None = None) -> ConfigDict:
    """Loads `NAME[:variant]`, `FILE.py[:variant]` or a run's `config.json`, with overrides as `{"seed": 4}`.

    The values may be NumPy's, and text is parsed as on the command line.
    """
    spec = os.fspath(spec)
    config = _read_json(Path(spec)) if spec.endswith(".json") else _call_file(spec)
    for key, value in (overrides or {}).items():
        _assign(config, key, value)
    return config


def choose_config(config: ConfigDict | PathLike | None, has_init: bool) -> ConfigDict:
    """Loads the config. A run from an initial model needs none, and is then a transfer."""
    if config is None and not has_init:
        raise InputError("give a model to start from, as in --init default, or a --config")
    return config if isinstance(config, ConfigDict) else load_config("transfer" if config is None else config)


def with_all_keys(config: ConfigDict) -> ConfigDict:
    """Copies the config, with the values in `configs/_omitted.py` for the keys that it leaves out."""
    recipe, config = recipe_for(config), ConfigDict(config.to_dict())
    # Which further keys there are depends on the values of the first.
    for keys_of in (lambda _: recipe.KEYS, recipe.config_keys):
        for key in (keys_of(config).keys() & OMITTED.keys()) - flat_config(config).keys():
            _insert(config, key, OMITTED[key])
    return config.lock()


def check_config(config: ConfigDict) -> ConfigDict:
    """Gives the config `with_all_keys`. It refuses a missing or wrong value, and warns of one that is not read."""
    recipe, config = recipe_for(config), with_all_keys(config)
    keys, values, method = recipe.config_keys(config), flat_config(config), config.method
    for key, rule in keys.items():
        if key not in values:
            advice = f"; start from --config {method}" if method in named_configs() else ""
            raise InputError(f"{method} needs config.{key}, which this config lacks{advice}")
        if not (own := values[key] if isinstance(values[key], tuple | list) else (values[key],)):
            raise InputError(f"config.{key} needs at least one value")
        for value in () if _is_off(key, values[key]) else own:
            if demand := rule.demand(value):
                raise InputError(f"config.{key} must be {demand}, not {value!r}")
    recipe.check(config)
    for key in values.keys() - keys.keys() - {"method"}:
        if not _is_off(key, values[key]):
            log.warning("config.%s is no key of the method %s", key, method)
    return config


def _is_off(key: str, value: object) -> bool:
    return key in OMITTED and repr(value) == repr(OMITTED[key])


def _read_json(path: Path) -> ConfigDict:
    try:
        return ConfigDict(dict(as_tuples(json.loads(path.read_bytes())))).lock()
    except (OSError, TypeError, ValueError) as error:
        raise InputError(f"{path}: not a run's config ({error})") from error


def _call_file(spec: str) -> ConfigDict:
    name, _, variant = (spec, "", "") if spec.endswith(".py") or ":" not in spec else spec.rpartition(":")
    path = (named := named_configs()).get(name, Path(name))
    if path.suffix != ".py" or not path.is_file():
        raise InputError(f"{name}: neither a .py config file nor a named config ({', '.join(named)})")
    module = import_file(path)
    try:
        parameters = inspect.signature(module.get_config).parameters.values()
        needs_one = any(each.default is each.empty for each in parameters)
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


def _assign(config: ConfigDict, key: str, value: object) -> None:
    """Sets a key to a value from Python or NumPy. Text is parsed as the command line's is."""
    if isinstance(value, str):
        override(config, [f"--config.{key}={value}"])
    elif isinstance(value, ConfigDict) and "method" in value:  # a whole config, such as a polish
        _insert(config, key, value)
    elif isinstance(value, ConfigDict | Mapping):
        for name, own in value.items():
            _assign(config, f"{key}.{name}", own)
    else:
        _admit(config, key)
        value, before = _plain(value), flat_config(config).get(key)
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
    """Gives a value of its type to a key that the method reads and the config lacks. Refuses any other key."""
    if (known := flat_config(config)).get(key) is not None:
        return
    # A section that is turned off has keys only once it is there.
    trial = ConfigDict(config.to_dict())
    _insert(trial, key, None)
    rules = recipe_for(config).config_keys(with_all_keys(trial))
    if key not in rules:
        close = difflib.get_close_matches(key, [*known, *rules], 1)
        hint = f"; did you mean config.{close[0]}?" if close else ""
        raise InputError(f"config.{key}: no such config key{hint}")
    _insert(config, key, (rules[key].example,) if "stages." in key else rules[key].example)


def _insert(config: ConfigDict, key: str, value: object) -> None:
    first, _, rest = key.partition(".")
    with config.unlocked():
        if not rest or config.get(first) is None:
            config[first] = ConfigDict() if rest else value
        if rest and isinstance(config[first], ConfigDict):
            _insert(config[first], rest, value)
