"""Transfer from a trained model to your own landmarks, which is what `--init` uses without a config.

facealign train --init default --data london/train --workdir runs/london
"""

from ml_collections import ConfigDict


def get_config(variant: str = "") -> ConfigDict:
    if variant not in ("", "smoke"):
        raise ValueError(f"no variant {variant!r}; there is smoke")
    config = ConfigDict(dict(method="transfer", seed=0, batch_size=16, shape_ridge=0.02))
    config.data = dict(copies=16, max_samples=4000, folds=4, balance=0.0, max_faces=0)
    config.data.update(validation_share=0.1, validation_copies=2, occlusion_set_copies=0)
    config.augment = dict(mirror=True, box_jitter=0.03, loose_boxes=0.5, roll=6.0, warp=0.3, occluders=0.0)
    config.augment.update(blur=0.15, lighting=0.4, noise=0.1, jpeg=0.0, trim=0.0, cuts=0.0, small_faces=0.0)
    config.stages = dict(
        feature=("root_sift",), face_px=(80, 120), cell_px=(2,), spread=(0.8, 0.5), ridge=(3.0,)
    )
    if variant == "smoke":
        config.data.update(copies=4, folds=2, max_faces=400)
        config.stages.update(face_px=(60,), spread=(0.6,))
    return config
