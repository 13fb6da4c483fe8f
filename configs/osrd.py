"""SRD with an occlusion dictionary, which also says which points are covered. `:paper` has the paper's k = 5.

facealign train --config osrd --data 300w --workdir runs/osrd
"""

from facealign_jax.configs._common import dictionary_config
from ml_collections import ConfigDict


def get_config(variant: str = "") -> ConfigDict:
    config = dictionary_config("osrd", variant)
    config.update(occlusion_atoms=5, occluded_share=0.3)
    if not variant:
        config.occluded_share = 0.15
        config.data.copies = 10
        config.augment.update(occluders=0.55, loose_boxes=0.35, roll=8.0)
        config.stages.components = (28,)
    return config
