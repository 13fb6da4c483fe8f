"""CFSS (Zhu et al., CVPR 2015) as pure functions of samples. docs/algorithms.md has examples."""

from facealign_jax.features.extractor import FeatureExtractor
from facealign_jax.geometry.procrustes import generalised_procrustes
from facealign_jax.methods.cascade import run_stages as search
from facealign_jax.methods.cfss.fitting import choose_beta, fit_stage
from facealign_jax.methods.cfss.region import fit_posterior
from facealign_jax.methods.cfss.search import SearchStage, ShapeSpace, sub_region_centre
from facealign_jax.methods.encoder import fit_encoder
from facealign_jax.methods.samples import Sample, as_sample

__all__ = [
    "FeatureExtractor",
    "Sample",
    "SearchStage",
    "ShapeSpace",
    "as_sample",
    "choose_beta",
    "fit_encoder",
    "fit_posterior",
    "fit_stage",
    "generalised_procrustes",
    "search",
    "sub_region_centre",
]
