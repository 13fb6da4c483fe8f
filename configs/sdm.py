"""The supervised descent method, which is the baseline of both papers.

facealign train --config sdm --data 300w --workdir runs/sdm
"""

from facealign_jax.configs._common import cascade_config
from ml_collections import ConfigDict


def get_config(variant: str = "") -> ConfigDict:
    config = cascade_config("sdm", variant)
    config.update(start="mean", votes=5)
    config.stages.update(ridge=(0.02, 0.03, 0.04, 0.04, 0.06, 0.08), rank=(0,))
    config.stages.locality = (0.0, 0.0, 3.0, 6.0, 10.0, 10.0)
    if variant == "paper":
        config.stages.update(ridge=(0.1, 0.2, 0.3, 0.5, 0.7, 1.0), locality=(0.0,))
    if variant == "smoke":
        config.stages.update(ridge=(0.3,), locality=(0.0,))
    return config
