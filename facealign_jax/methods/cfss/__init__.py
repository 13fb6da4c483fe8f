"""Coarse-to-fine shape searching (Zhu, Li, Loy and Tang, CVPR 2015)."""
