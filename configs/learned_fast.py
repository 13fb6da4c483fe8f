"""The learned method with smaller crops, fewer steps and one pass, for speed.

facealign train --config learned_fast --data 300w --data merl_rav --validation aflw2000/validation \\
    --backgrounds backgrounds --backgrounds no_faces --backgrounds fddb/train --workdir runs/learned_fast
"""

from facealign_jax.configs import learned
from ml_collections import ConfigDict


def get_config(variant: str = "") -> ConfigDict:
    config = learned.get_config(variant)
    if not variant:
        config.update(
            batch_size=16, updates=31500, rounds=15, weight_decay=0.025, start_jitter=0.01, zooms=(1.0,)
        )
        config.first_style, config.data.source_balance = 0.65, 0.7
        config.augment.update(
            roll=14.0, warp=0.6, occluders=0.22, blur=0.12, lighting=0.5, noise=0.1, jpeg=0.1
        )
        config.stages.update(face_px=(24, 55), crop_px=(32, 64), levels=(2, 3), channels=(16, 24))
        config.stages.update(grid=(2,), width=(24, 48), steps=(1, 3))
    return config
