"""The model that a run starts from, and the config that goes with it."""

import os

from ml_collections import ConfigDict

from facealign_jax.errors import InputError
from facealign_jax.methods.detector.detection import Detector
from facealign_jax.methods.model import Model
from facealign_jax.model_files import DETECTOR, TRANSFER, PathLike, load, load_aligner
from facealign_jax.pytrees import as_tuples
from facealign_jax.training.config_files import load_config

Start = Model | Detector

# By method, the config keys that give the network's shape.
_SHAPE_KEYS = {"learned": ("stages", "backbone"), DETECTOR: ("proposal_channels", "refinement_channels")}
# At the rate that suits random weights, the first steps would undo what the start knows.
_WARM_RATE = 0.1


def choose_config(config: ConfigDict | PathLike | None, init: Start | PathLike | None) -> ConfigDict:
    """Loads the config. A run with a start needs none."""
    if config is None and init is None:
        raise InputError("give a model to start from, as in --init default, or a --config")
    if isinstance(config, ConfigDict):
        return config
    return load_config(TRANSFER if config is None else os.fspath(config))


def load_start(config: ConfigDict, init: Start | PathLike | None) -> Start | None:
    """Loads a start that the config's method can use."""
    if config.method == TRANSFER:
        return load_aligner("default" if init is None else init)  # type: ignore[arg-type]
    if init is None:
        return None
    start = load(init)
    if config.method not in _SHAPE_KEYS or start.config["method"] != config.method:
        raise InputError(
            f"{config.method} can't go on from a model of {start.config['method']}; leave out the config, "
            "and the model is transferred to your landmarks"
        )
    return start


def for_warm_start(config: ConfigDict, start: Start) -> ConfigDict:
    """Gives the config the start's network and a lower learning rate, unless it is a resumed run's own."""
    if config.get("warm_start"):
        return config
    values, own = config.to_dict(), start.config
    for key in _SHAPE_KEYS[config.method]:
        values.pop(key, None)
        if isinstance(value := own.get(key), dict):
            values[key] = {name: as_tuples(each) for name, each in value.items()}
        elif value is not None:
            values[key] = as_tuples(value)
    return ConfigDict(
        values | {"warm_start": True, "learning_rate": _WARM_RATE * config.learning_rate}
    ).lock()
