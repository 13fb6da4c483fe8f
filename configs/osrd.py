"""SRD with an occlusion dictionary, which also says which points are covered. `:paper` has the paper's k = 5.

facealign train --config osrd --data 300w --data merl_rav --workdir runs/osrd
"""

from facealign_jax.configs._common import dictionary_config
from ml_collections import ConfigDict


def get_config(variant: str = "") -> ConfigDict:
    config = dictionary_config("osrd", variant)
    config.update(occlusion_atoms=5, occluded_share=0.3, most_patterns=0, occlusion=None)
    if variant == "paper":
        config.update(occluded_share=1.0, most_patterns=2)
    if not variant:
        config.update(atoms=100, occluded_share=0.15, batch_size=256)
        config.data.update(copies=10, folds=3, occlusion_set_copies=1, validation_copies=2)
        config.augment.update(occluders=0.6, loose_boxes=0.35, roll=8.0, warp=0.8)
        config.stages.update(
            components=(16, 16, 20, 24, 24, 24),
            shared_pca=(True,) * 3 + (False,) * 3,
            appearance_norm=(1.25,),
            occlusion_set_weight=(0.5, 0.5, 0.3, 0.1, 0.03, 0.01),
        )
        config.occlusion = dict(config.confidence, face_px=60, reach=1.3, components=24)
    return config
