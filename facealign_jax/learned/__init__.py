"""Coarse-to-fine alignment on learned features, trained end to end."""
