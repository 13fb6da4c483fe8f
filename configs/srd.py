"""Stagewise relational dictionaries. `:paper` has the paper's m = 100, λ = 0.05 and SIFT.

facealign train --config srd --data 300w --workdir runs/srd
"""

from facealign_jax.configs._common import common_config
from ml_collections import ConfigDict


def get_config(variant: str = "") -> ConfigDict:
    config = common_config("srd", variant)
    config.update(atoms=128, penalty=0.01, iterations=30)
    config.update(learning="four_steps", rounds=1, shape_passes=5, appearance_passes=1, code_ridge=0.01)
    config.stages.whitening = (10.0,)
    if variant == "paper":
        config.update(atoms=100, penalty=0.05, iterations=50, rounds=2)
        config.stages.whitening = (0.0,)
    if variant == "smoke":
        config.update(atoms=32, iterations=15, shape_passes=3)
    return config
