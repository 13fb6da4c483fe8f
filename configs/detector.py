"""The face detector, for faces at any roll.

facealign train --config detector --data fddb/train --data 300w --data merl_rav \\
    --backgrounds no_faces --backgrounds backgrounds --workdir runs/detector
"""

from ml_collections import ConfigDict


def get_config(variant: str = "") -> ConfigDict:
    if variant not in ("", "smoke"):
        raise ValueError(f"no variant {variant!r}; there is smoke")
    config = ConfigDict(dict(method="detector", seed=0, batch_size=2, scenes_per_step=16))
    config.update(updates=15000, rounds=15, learning_rate=0.006, weight_decay=0.05, warm_start=False)
    config.update(proposal_channels=(32, 48, 80), refinement_channels=(48, 96, 96), positives=8, negatives=8)
    config.data = dict(validation_share=0.1, max_faces=0)
    config.augment = dict(any_roll=0.6, roll=12.0, real_faces=0.35, profiles=0.25, occluders=0.15)
    config.augment.update(grey=0.2, blur=0.25, noise=0.2, jpeg=0.2)
    if variant == "smoke":
        config.update(scenes_per_step=4, updates=150, rounds=2, learning_rate=0.01)
        config.update(proposal_channels=(16, 16, 24), refinement_channels=(16, 24, 24))
        config.data.max_faces = 100
    return config
