"""SRD and OSRD (Xing et al., CVPR 2014) as pure functions of matrices. docs/algorithms.md has examples."""

from facealign_jax.methods.srd.algorithms import (
    OcclusionDictionary,
    Options,
    RelationalDictionary,
    four_steps,
    regress,
    seven_steps,
    two_steps,
)

__all__ = [
    "OcclusionDictionary",
    "Options",
    "RelationalDictionary",
    "four_steps",
    "regress",
    "seven_steps",
    "two_steps",
]
