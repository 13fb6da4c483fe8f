"""Optimisers and estimators on plain arrays. They know nothing of faces. Samples and atoms are rows."""

from facealign_jax.solvers.dictionary import (
    learn_dictionary as learn_dictionary,
    least_squares as least_squares,
    random_atoms as random_atoms,
)
from facealign_jax.solvers.replicator import (
    affinity as affinity,
    dominant_set as dominant_set,
    replicator_step as replicator_step,
)
from facealign_jax.solvers.sparse_coding import lasso as lasso, sparse_codes as sparse_codes
from facealign_jax.solvers.statistics import (
    moments as moments,
    principal_axes as principal_axes,
    ridge as ridge,
)
