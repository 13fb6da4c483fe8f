"""Stagewise relational dictionaries. `:paper` has the paper's m = 100, λ = 0.05 and SIFT.

facealign train --config srd --data 300w --workdir runs/srd
"""

from facealign_jax.configs._common import dictionary_config
from ml_collections import ConfigDict


def get_config(variant: str = "") -> ConfigDict:
    config = dictionary_config("srd", variant)
    config.learning = "four_steps"
    return config
