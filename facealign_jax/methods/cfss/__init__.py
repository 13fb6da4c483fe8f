"""Coarse-to-fine shape searching (Zhu, Li, Loy and Tang, CVPR 2015)."""

from facealign_jax.methods.cfss.learning import fit
from facealign_jax.methods.cfss.search import predict

__all__ = ["fit", "predict"]
