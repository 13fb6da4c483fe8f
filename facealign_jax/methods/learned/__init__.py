"""Coarse-to-fine alignment on learned features, trained end to end."""

from facealign_jax.methods.learned.learning import fit
from facealign_jax.methods.learned.passes import predict

__all__ = ["fit", "predict"]
