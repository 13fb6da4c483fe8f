"""Checking a config before any work starts: the keys that all methods share, and those of its own method."""

import logging

import numpy as np
from ml_collections import ConfigDict

from facealign_jax.config_keys import AMOUNT, COUNT, FLAG, WHOLE, Choice, Keys, Number, flat_config, within
from facealign_jax.configs import named_configs
from facealign_jax.errors import InputError
from facealign_jax.features import FEATURES, LEARNED_FEATURE
from facealign_jax.features.learned import BACKBONES
from facealign_jax.methods.cascade import Cascade, stage_settings
from facealign_jax.methods.encoder import ENCODER_KEYS
from facealign_jax.methods.learned.passes import Learned
from facealign_jax.methods.model import METHODS
from facealign_jax.model_files import DETECTOR, TRANSFER

_AMOUNTS = ("box_jitter", "loose_boxes", "roll", "blur", "noise", "jpeg", "occluders")
_SHARED: Keys = {
    "method": Choice(METHODS),
    "seed": Number(0, 65535, 1),
    **dict.fromkeys(
        ("batch_size", "refine_from", "data.copies", "data.folds", "data.validation_copies"), COUNT
    ),
    **within("data", {"balance": Number(), "max_faces": WHOLE, "validation_share": Number(0.001, 0.9)}),
    "data.occlusion_set_copies": COUNT._replace(optional=True),
    **within("augment", {"mirror": FLAG, "warp": Number(0, 2), "lighting": Number(0, 1)}),
    **within("augment", dict.fromkeys(_AMOUNTS, Number())),
    **within("augment", dict.fromkeys(("trim", "cuts", "small_faces"), AMOUNT)),
}
_TRANSFER: Keys = {
    **{key: rule for key, rule in _SHARED.items() if key != "refine_from"},
    **{f"stages.{key}": ENCODER_KEYS[key] for key in ("face_px", "cell_px")},
    **within("stages", {"feature": Choice(FEATURES), "spread": Number(0.01, 10), "ridge": Number(1e-6, 1e6)}),
    "method": Choice([TRANSFER]),
    "shape_ridge": Number(1e-6, 1e6),
    "data.max_samples": COUNT,
}
_CHANCES = ("any_roll", "real_faces", "profiles", "occluders", "grey", "blur", "noise", "jpeg")
_DETECTOR: Keys = {
    "method": Choice([DETECTOR]),
    **{
        key: _SHARED[key]
        for key in ("seed", "batch_size", "data.max_faces", "data.validation_share", "augment.roll")
    },
    **{key: Learned.KEYS[key] for key in ("updates", "rounds", "learning_rate", "weight_decay")},
    **dict.fromkeys(("scenes_per_step", "proposal_channels", "refinement_channels"), COUNT),
    **dict.fromkeys(("positives", "negatives"), Number(1, 100, 1)),
    **within("augment", dict.fromkeys(_CHANCES, Number(0, 1))),
}

log = logging.getLogger(__name__)


def config_keys(config: ConfigDict, is_polish: bool = False) -> Keys:
    """The keys that the config's method reads, with their rules."""
    if (name := config.get("method")) in (DETECTOR, TRANSFER):
        return _DETECTOR if name == DETECTOR else _TRANSFER
    if name not in METHODS or config.get("backbone", "pyramid") not in BACKBONES:
        return {"method": Choice(METHODS), "backbone": Choice(BACKBONES, optional=True)}
    keys = {**_SHARED, **METHODS[name].config_keys(config)}
    is_cascade = issubclass(METHODS[name], Cascade)
    # Of a polish, only the last stage is kept.
    if "confidence" in config or (is_cascade and not is_polish):
        keys |= within("confidence", ENCODER_KEYS)
    if is_cascade:
        keys["stages.occlusion_set_weight"] = Number(1e-3, 1e3, optional=True)
    if isinstance(polish := config.get("polish"), ConfigDict):
        keys |= {
            key: rule._replace(optional=True) for key, rule in within("polish", config_keys(polish)).items()
        }
    return keys


def check_config(config: ConfigDict, prefix: str = "config.") -> None:
    """Raises `InputError` for a key that is missing or out of bounds, and warns of one that nothing reads."""
    _check(config, keys := config_keys(config, is_polish=prefix != "config."), prefix)
    if config.method == DETECTOR:
        for key in ("proposal_channels", "refinement_channels"):
            if np.shape(config[key]) != (3,):
                raise InputError(f"{prefix}{key} needs three values, not {config[key]}")
    else:
        stages = stage_settings(config)
        if config.method == TRANSFER and any(settings.feature == LEARNED_FEATURE for settings in stages):
            raise InputError(f"{prefix}stages.feature can't be {LEARNED_FEATURE} in a transfer")
    _warn_of_others(config, keys, prefix)
    if "polish" in config:
        if config.polish.get("method") != "sdm":
            raise InputError(f"{prefix}polish must be a config of sdm")
        check_config(config.polish, f"{prefix}polish.")


def _warn_of_others(config: ConfigDict, keys: Keys, prefix: str) -> None:
    for key in flat_config(config).keys() - keys.keys():
        if not key.startswith("polish.") and key != "warm_start":
            log.warning("%s%s is no key of the method %s", prefix, key, config.method)


def _check(config: ConfigDict, keys: Keys, prefix: str) -> None:
    values, method = flat_config(config), config.get("method")
    for key, rule in keys.items():
        if key not in values and not rule.optional:
            advice = f"; start from --config {method}" if method in named_configs() else ""
            raise InputError(f"{method or 'training'} needs {prefix}{key}, which this config lacks{advice}")
        if values.get(key) == ():
            raise InputError(f"{prefix}{key} needs at least one value")
        setting = values.get(key, ())
        for value in setting if isinstance(setting, tuple | list) else (setting,):
            if demand := rule.demand(value):
                raise InputError(f"{prefix}{key} must be {demand}, not {value!r}")
