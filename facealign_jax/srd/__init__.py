"""Stagewise relational dictionaries, with and without occlusion (Xing, Niu, Huang, Hu and Yan, CVPR 2014).

`algorithms` has the boxes of the paper, `stage` applies a dictionary, `fitting` makes a stage of one, and
`occlusion` has the rest of OSRD. Samples and atoms are rows here, so the paper's `D c` is `c @ D`.
"""

from facealign_jax.srd.algorithms import (
    OcclusionDictionary as OcclusionDictionary,
    Options as Options,
    RelationalDictionary as RelationalDictionary,
    Statistics as Statistics,
    four_steps as four_steps,
    seven_steps as seven_steps,
    two_steps as two_steps,
)
from facealign_jax.srd.stage import regress as regress
