"""Coarse-to-fine shape searching with SIFT. `:paper` has the paper's L = 3, K = 3, N = 15 and T = 10.

facealign train --config cfss --data 300w --workdir runs/cfss
"""

from facealign_jax.configs._common import cascade_config
from ml_collections import ConfigDict


def get_config(variant: str = "") -> ConfigDict:
    config = cascade_config("cfss", variant)
    config.update(
        shape_space=1000,
        sampling="posterior",
        neighbourhood=100,
        weighting="dominant_set",
        replicator_iterations=10,
        beta=(0.03, 0.1, 0.3, 1.0, 3.0),
    )
    stages = config.stages
    stages.update(ridge=(0.3,), locality=(0.0,), training_candidates=(2,), spread=(1.0,), pose_jitter=(0.0,))
    stages.update(described=(0,), rank=(0,))
    if variant == "paper":
        stages.update(face_px=(48, 60, 80), cell_px=(8, 6, 4), regressors=(3,), candidates=(15,))
    elif variant == "smoke":
        stages.update(regressors=(1,), candidates=(4,))
    else:
        config.data.copies = 10
        stages.update(
            face_px=(48, 60, 80, 100),
            cell_px=(6, 4, 4, 4),
            components=(24, 24, 32, 32),
            regressors=(3, 2, 2, 2),
            candidates=(5, 4, 3, 3),
            training_candidates=(1,),
            spread=(1.0, 0.7, 0.3, 0.15),
            pose_jitter=(0.03, 0.015, 0.007, 0.004),
            ridge=(0.05, 0.07, 0.1, 0.12),
            locality=(0.0, 10.0, 20.0, 20.0),
            robustness=(0.5, 1.0, 2.0, 3.0),
        )
    return config
