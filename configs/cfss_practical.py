"""CFSS-Practical, the paper's quick hybrid: BRIEF for the two coarse stages and SIFT for the last.

Only `:paper` compares plain brightnesses. The bundled model compares slopes, which is far more accurate.

facealign train --config cfss_practical --data 300w --workdir runs/cfss_practical
"""

from facealign_jax.configs import cfss
from ml_collections import ConfigDict


def get_config(variant: str = "") -> ConfigDict:
    config = cfss.get_config(variant)
    stages = config.stages
    if variant == "paper":
        stages.update(feature=("brief", "brief", "sift"), regressors=(2,))
        stages.update(candidates=(10,), training_candidates=(10,))
        stages.update(face_px=(40, 56, 64), cell_px=(6, 4, 4), zoom=(1.45,), components=(56, 56, 32))
        stages.update(ridge=(0.05, 0.1, 0.15), pose_jitter=(0.05, 0.012, 0.004))
    elif variant == "smoke":
        stages.update(feature=("brief", "sift"))
    else:
        config.update(shape_space=400, replicator_iterations=4, batch_size=256)
        config.data.copies = 20
        config.confidence.described = 34
        config.augment.update(roll=8.0, warp=0.6, loose_boxes=0.35, blur=0.1, lighting=0.2, occluders=0.0)
        stages.update(
            feature=("edge_brief", "edge_brief", "root_sift"),
            face_px=(40, 56, 72),
            cell_px=(8, 6, 4),
            zoom=(1.0,),
            reach=(1.4, 1.3, 1.15),
            components=(40, 32, 28),
            shared_pca=(True, True, False),
            described=(23, 34, 68),
            rank=(24, 32, 64),
            regressors=(2,),
            candidates=(5,),
            spread=(1.0, 0.6, 0.25),
            pose_jitter=(0.04, 0.02, 0.008),
            ridge=(0.015, 0.02, 0.05),
            locality=(0.0, 10.0, 15.0),
            shape_gain=(2.0,),
            robustness=(0.5, 1.0, 2.0),
        )
    return config
