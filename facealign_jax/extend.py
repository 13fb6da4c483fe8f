"""What a config file needs to add a feature, a method, a backbone or a loss. docs/extending.md shows each."""

from facealign_jax.batching.columns import batchwise, concatenate, per_sample, summed
from facealign_jax.config_keys import Choice, Number
from facealign_jax.features import FEATURES
from facealign_jax.features.feature import Feature
from facealign_jax.features.learned import BACKBONES, Backbone
from facealign_jax.kernels import sample_grids
from facealign_jax.layers import Linear
from facealign_jax.methods.cascade import Cascade
from facealign_jax.methods.cross_fitting import add_up, cross_fit
from facealign_jax.methods.encoder import Encoder
from facealign_jax.methods.learned.loss import LOSSES
from facealign_jax.methods.model import METHODS
from facealign_jax.methods.regression import PAIR_KEYS, pairs_at_estimate
from facealign_jax.pytrees import record, static

__all__ = [
    "BACKBONES",
    "FEATURES",
    "LOSSES",
    "METHODS",
    "PAIR_KEYS",
    "Backbone",
    "Cascade",
    "Choice",
    "Encoder",
    "Feature",
    "Linear",
    "Number",
    "add_up",
    "batchwise",
    "concatenate",
    "cross_fit",
    "pairs_at_estimate",
    "per_sample",
    "record",
    "sample_grids",
    "static",
    "summed",
]
