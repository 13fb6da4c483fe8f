"""What a config file needs to add a feature, a method, a backbone or a loss. It needs no OpenCV."""

from facealign_jax.cascade.encoder import Encoder as Encoder
from facealign_jax.cascade.samples import add_up as add_up, cross_fit as cross_fit
from facealign_jax.cascade.sdm import pairs_at_estimate as pairs_at_estimate
from facealign_jax.core.backbones import BACKBONES as BACKBONES, Backbone as Backbone
from facealign_jax.core.batching import (
    batchwise as batchwise,
    concatenate as concatenate,
    per_sample as per_sample,
    summed as summed,
)
from facealign_jax.core.config_keys import Choice as Choice, Number as Number
from facealign_jax.core.features import FEATURES as FEATURES, Feature as Feature
from facealign_jax.core.kernels import sample_grids as sample_grids
from facealign_jax.core.layers import Linear as Linear
from facealign_jax.core.pytrees import record as record, static as static
from facealign_jax.learned.loss import LOSSES as LOSSES
from facealign_jax.model.prediction import METHODS as METHODS
from facealign_jax.training.stagewise import PAIR_KEYS as PAIR_KEYS, Cascade as Cascade
