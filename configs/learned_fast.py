"""The learned method with smaller crops, fewer steps and one pass, for speed.

facealign train --config learned_fast --data 300w --workdir runs/learned_fast
"""

from facealign_jax.configs import learned, sdm
from ml_collections import ConfigDict


def get_config(variant: str = "") -> ConfigDict:
    config = learned.get_config(variant)
    if not variant:
        config.update(batch_size=16, updates=20000, weight_decay=0.03, start_jitter=0.012, zooms=(1.0,))
        config.augment.update(roll=14.0, warp=0.7, blur=0.2, lighting=0.6, noise=0.15, jpeg=0.15)
        config.stages.update(face_px=(22, 48), crop_px=(32, 64), levels=(2, 3), channels=(16, 24))
        config.stages.update(grid=(2,), width=(24, 48), steps=(1, 3))
        config.polish = sdm.get_config()
        config.polish.stages.update(face_px=(48, 48, 60, 60, 76), reach=(1.3, 1.3, 1.3, 1.3, 1.1))
        config.polish.stages.update(components=(24,), shared_pca=(True,))
    return config
