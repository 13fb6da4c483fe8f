"""Coarse-to-fine shape searching (Zhu, Li, Loy and Tang, CVPR 2015).

`stage` searches (section 3.2), `posterior` bounds the next search (section 3.3), and `fitting` is Algorithm 1.
"""

from facealign_jax.cascade.encoder import fit_encoder as fit_encoder
from facealign_jax.cascade.samples import Sample as Sample, as_sample as as_sample
from facealign_jax.cfss.fitting import choose_beta as choose_beta, fit_stage as fit_stage
from facealign_jax.cfss.posterior import fit_posterior as fit_posterior
from facealign_jax.cfss.stage import (
    SearchStage as SearchStage,
    ShapeSpace as ShapeSpace,
    search as search,
    sub_region_centre as sub_region_centre,
)
from facealign_jax.core.features import FeatureExtractor as FeatureExtractor
from facealign_jax.core.geometry.similarity import generalised_procrustes as generalised_procrustes
