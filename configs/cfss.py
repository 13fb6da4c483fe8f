"""Coarse-to-fine shape searching with SIFT. `:paper` has the paper's L = 3, K = 3, N = 15 and T = 10.

facealign train --config cfss --data 300w --workdir runs/cfss
"""

from facealign_jax.configs._common import cascade_config
from ml_collections import ConfigDict


def get_config(variant: str = "") -> ConfigDict:
    config = cascade_config("cfss", variant)
    config.update(
        shape_space=1000,
        prior_axes=32,
        sampling="posterior",
        neighbourhood=100,
        weighting="dominant_set",
        replicator_iterations=10,
        beta=(0.03, 0.1, 0.3, 1.0, 3.0),
    )
    stages = config.stages
    stages.update(ridge=(0.3,), locality=(0.0,), training_candidates=(2,), spread=(1.0,), pose_jitter=(0.0,))
    stages.update(rank=(0,), zoom=(1.0,))
    if variant == "paper":
        config.update(shape_space=0, prior_axes=0)
        config.data.update(copies=2, validation_copies=3)
        stages.update(regressors=(3,), candidates=(15,), training_candidates=(15,))
        stages.update(face_px=(40, 56, 72), cell_px=(8, 6, 4), zoom=(1.2,), components=(24,))
        stages.update(ridge=(0.1, 0.2, 0.3), pose_jitter=(0.05, 0.025, 0.012))
    elif variant == "smoke":
        stages.update(regressors=(1,), candidates=(4,))
    else:
        config.data.update(copies=14, validation_copies=3)
        stages.update(
            face_px=(40, 56, 72, 88, 112),
            cell_px=(6, 4, 4, 4, 4),
            zoom=(1.15, 1.15, 1.0, 1.0, 1.0),
            components=(24, 24, 32, 32, 28),
            regressors=(3, 2, 2, 2, 1),
            candidates=(10, 6, 4, 4, 3),
            training_candidates=(1,),
            spread=(1.0, 0.7, 0.3, 0.15, 0.1),
            pose_jitter=(0.03, 0.015, 0.007, 0.004, 0.003),
            ridge=(0.03, 0.04, 0.06, 0.08, 0.1),
            locality=(0.0, 3.0, 8.0, 10.0, 10.0),
            robustness=(0.5, 1.0, 2.0, 3.0, 3.0),
        )
    return config
