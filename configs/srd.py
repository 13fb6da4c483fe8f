"""Stagewise relational dictionaries. `:paper` has the paper's m = 100, λ = 0.05 and SIFT.

facealign train --config srd --data 300w --workdir runs/srd
"""

from facealign_jax.configs._common import dictionary_config
from ml_collections import ConfigDict


def get_config(variant: str = "") -> ConfigDict:
    config = dictionary_config("srd", variant)
    config.learning = "four_steps"
    if not variant:
        config.data.update(copies=12, folds=3)
        config.stages.update(components=(20, 20, 24, 28, 28, 28), shared_pca=(True,) * 3 + (False,) * 3)
    return config
