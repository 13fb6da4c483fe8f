"""Optimisers and estimators on plain arrays. They know nothing of faces. Samples and atoms are rows."""

from facealign_jax.solvers.dictionary import learn_dictionary, least_squares, random_atoms
from facealign_jax.solvers.linear_regression import ridge
from facealign_jax.solvers.replicator import affinity, dominant_set, replicator_step
from facealign_jax.solvers.sparse_coding import lasso, sparse_codes
from facealign_jax.solvers.statistics import moments, principal_axes

__all__ = [
    "affinity",
    "dominant_set",
    "lasso",
    "learn_dictionary",
    "least_squares",
    "moments",
    "principal_axes",
    "random_atoms",
    "replicator_step",
    "ridge",
    "sparse_codes",
]
