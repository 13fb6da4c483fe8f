"""Coarse-to-fine alignment on learned features. It is the most accurate model, and the default.

facealign train --config learned --data 300w --workdir runs/learned
"""

from facealign_jax.configs import sdm
from facealign_jax.configs._common import common_config
from ml_collections import ConfigDict


def get_config(variant: str = "") -> ConfigDict:
    if variant not in ("", "smoke"):
        raise ValueError(f"no variant {variant!r}; there is smoke")
    config = common_config("learned", variant)
    config.update(batch_size=8, refine_from=2, faces_per_step=64, updates=13500, rounds=15)
    config.update(learning_rate=0.01, weight_decay=0.08, start_jitter=0.02, zooms=(1.0, 0.92, 1.08))
    config.stages = dict(
        face_px=(32, 72),
        crop_px=(48, 96),
        levels=(3,),
        channels=(16, 32),
        depth=(1,),
        grid=(2, 3),
        width=(40, 80),
        steps=(2, 3),
    )
    if variant == "smoke":
        config.update(faces_per_step=16, updates=200, rounds=2, learning_rate=0.015, zooms=(1.0,))
        config.stages.update(face_px=(36,), crop_px=(48,), channels=(16,), depth=(0,), grid=(2,))
        config.stages.update(width=(32,), steps=(2,))
    else:
        config.polish = _fine_sdm()
        config.data.update(copies=1, folds=1, validation_share=0.05, validation_copies=12)
        config.augment.update(box_jitter=0.04, roll=18.0, warp=1.0, occluders=0.35)
        config.augment.update(blur=0.3, lighting=0.7, noise=0.2, jpeg=0.2)
    return config


def _fine_sdm() -> ConfigDict:
    """Makes an SDM with a sixth stage, whose cells are far smaller than the network's."""
    config = sdm.get_config()
    config.data.update(copies=14, validation_share=0.05)
    config.stages.update(
        face_px=(48, 60, 60, 80, 100, 128),
        cell_px=(6, 6, 4, 4, 4, 4),
        reach=(1.3, 1.3, 1.3, 1.3, 1.2, 1.15),
        components=(24, 24, 24, 32, 40, 40),
        robustness=(0.5, 1.0, 1.0, 2.0, 3.0, 3.0),
        ridge=(0.05, 0.07, 0.07, 0.1, 0.12, 0.15),
        locality=(0.0, 10.0, 20.0, 20.0, 20.0, 40.0),
    )
    return config
