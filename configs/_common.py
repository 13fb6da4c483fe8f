"""The settings that methods share. In `stages`, a tuple has a value for each stage, or one for all."""

from ml_collections import ConfigDict


def common_config(method: str, variant: str) -> ConfigDict:
    """Makes the keys that every method has. The `paper` variant turns every addition off."""
    if variant not in ("", "paper", "smoke"):
        raise ValueError(f"no variant {variant!r}; there are paper and smoke")
    config = ConfigDict(dict(method=method, seed=0, batch_size=128, refine_from=3))
    config.data = dict(copies=8, folds=4, balance=1.0, max_faces=0, validation_share=0.1, validation_copies=6)
    config.data.occlusion_set_copies = 0
    config.augment = dict(mirror=True, box_jitter=0.03, loose_boxes=0.5, roll=10.0, warp=0.7, occluders=0.1)
    config.augment.update(blur=0.25, lighting=0.5, noise=0.0, jpeg=0.0, trim=0.0, cuts=0.0, small_faces=0.0)
    if variant == "paper":
        config.data.update(copies=6, folds=1, balance=0.0, validation_share=0.05, validation_copies=4)
        config.augment.update(box_jitter=0.04, roll=11.5)
        config.augment.update(loose_boxes=0.0, warp=0.0, blur=0.0, lighting=0.0, occluders=0.0)
    if variant == "smoke":
        config.update(batch_size=32, refine_from=2)
        config.data.update(copies=2, folds=1, max_faces=400, validation_share=0.05, validation_copies=2)
        config.augment.update(blur=0.0, lighting=0.0)
    return config


def cascade_config(method: str, variant: str) -> ConfigDict:
    """Adds the features of the papers' methods, and of their confidence."""
    config = common_config(method, variant)
    config.stages = dict(
        feature=("root_sift",),
        face_px=(40, 48, 60, 60, 80, 100),
        cell_px=(6, 6, 6, 4, 4, 4),
        reach=(1.3,),
        components=(24, 24, 32, 32, 32, 32),
        shared_pca=(False,),
        described=(0,),
        shape_gain=(1.0,),
        occlusion_set_weight=(1.0,),
        robustness=(0.3, 0.5, 1.0, 1.0, 2.0, 3.0),
    )
    config.confidence = dict(feature="root_sift", face_px=32, cell_px=4, reach=1.2, components=16)
    config.confidence.update(shared_pca=True, described=0, shape_gain=0.0)
    if variant == "paper":
        config.stages.update(feature=("sift",), components=(28,), shape_gain=(0.0,), robustness=(0.0,))
        config.stages.update(face_px=(48, 48, 60, 60, 76, 90), cell_px=(8, 6, 6, 4, 4, 4))
    if variant == "smoke":
        config.stages.update(face_px=(48, 48), cell_px=(6,), components=(8,), robustness=(0.5,))
        config.stages.shape_gain = (2.0,)
    if not variant:
        config.data.update(copies=16, validation_share=0.04)
        config.augment.warp = 1.0
    return config


def dictionary_config(method: str, variant: str) -> ConfigDict:
    """Adds the relational dictionary of SRD and OSRD."""
    config = cascade_config(method, variant)
    config.update(atoms=128, penalty=0.05, iterations=40, code_ridge=100.0)
    config.update(rounds=1, shape_passes=3, appearance_passes=1)
    config.stages.update(whitening=(10.0, 10.0, 5.0, 3.0, 3.0, 3.0))
    config.stages.update(displacement_norm=(30.0,), appearance_norm=(1.2,))
    if variant == "paper":
        config.update(atoms=100, iterations=50, code_ridge=3.0, rounds=20, shape_passes=5)
        config.stages.update(whitening=(10.0, 5.0, 3.0, 2.0, 1.0, 1.0), appearance_norm=(2.5,))
    if variant == "smoke":
        config.update(atoms=32, penalty=0.01, iterations=15, code_ridge=0.01)
        config.stages.update(whitening=(10.0,), displacement_norm=(1.0,), appearance_norm=(1.0,))
    return config
