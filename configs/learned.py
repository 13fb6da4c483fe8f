"""Coarse-to-fine alignment on learned features. It is the most accurate model, and the default.

facealign train --config learned --data 300w --data merl_rav --validation aflw2000/validation \\
    --backgrounds backgrounds --backgrounds no_faces --backgrounds fddb/train --workdir runs/learned
"""

from facealign_jax.configs._common import common_config
from ml_collections import ConfigDict


def get_config(variant: str = "") -> ConfigDict:
    if variant not in ("", "smoke"):
        raise ValueError(f"no variant {variant!r}; there is smoke")
    config = common_config("learned", variant)
    config.update(batch_size=8, refine_from=2, faces_per_step=64, updates=29000, rounds=20)
    config.update(learning_rate=0.008, weight_decay=0.05, start_jitter=0.015, zooms=(0.94, 1.04))
    config.update(likelihood_weight=1.0, gap_weight=0.2, styles=True, first_style=0.6, trusted_error=0.035)
    config.data.update(balance=0.5, source_balance=0.55, expressions=2.0)
    config.update(backbone="pyramid", loss="distance", polish=None, confidence=None, warm_start=False)
    config.augment.trim = 1.0
    config.stages = dict(
        face_px=(34, 80),
        crop_px=(48, 96),
        fill_crop=(True,),
        pixels=(False, True),
        levels=(3,),
        channels=(16, 32),
        depth=(1,),
        grid=(2, 3),
        width=(40, 88),
        steps=(2, 3),
        detail=(False, True),
    )
    if variant == "smoke":
        config.update(faces_per_step=16, updates=200, rounds=2, learning_rate=0.015, zooms=(1.0,))
        config.stages.update(face_px=(36,), crop_px=(48,), pixels=(False,), channels=(16,), depth=(0,))
        config.stages.update(grid=(2,), width=(32,), steps=(2,), detail=(False,))
    else:
        config.data.update(copies=1, folds=1, validation_share=0.03, validation_copies=6)
        config.augment.update(box_jitter=0.04, loose_boxes=0.3, roll=16.0, warp=0.9, occluders=0.3, cuts=0.06)
        config.augment.update(blur=0.2, lighting=0.6, noise=0.15, jpeg=0.15, small_faces=0.03)
    return config
