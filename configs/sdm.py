"""The supervised descent method, which is the baseline of both papers.

facealign train --config sdm --data 300w --workdir runs/sdm
"""

from facealign_jax.configs._common import cascade_config
from ml_collections import ConfigDict


def get_config(variant: str = "") -> ConfigDict:
    config = cascade_config("sdm", variant)
    config.update(start="mean", votes=5)
    if variant:
        config.stages.update(ridge=(0.3,), locality=(0.0,))
    else:
        config.stages.update(ridge=(0.05, 0.07, 0.07, 0.1, 0.12), locality=(0.0, 10.0, 20.0, 20.0, 20.0))
    return config
