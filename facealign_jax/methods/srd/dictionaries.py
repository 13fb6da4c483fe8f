"""The dictionary steps of Algorithms 1 and 2, each a pass over a table of (appearance, displacement) pairs."""

import dataclasses

import jax
import jax.numpy as jnp
import jax.scipy.linalg
from jaxtyping import Array, Float, PRNGKeyArray
from ml_collections import ConfigDict

from facealign_jax.methods.regression import as_rows, mean_distance, row_weights
from facealign_jax.methods.samples import Samples
from facealign_jax.methods.srd.stage import SparseCoder
from facealign_jax.pytrees import record, static
from facealign_jax.solvers.dictionary import (
    Atoms,
    CodeSums,
    code_sums,
    least_squares_atoms,
    replace_unused,
    update_atoms,
)
from facealign_jax.solvers.lasso import step_sizes
from facealign_jax.solvers.moments import Moments, moments
from facealign_jax.solvers.ridge import Linear, ridge

Square = Float[Array, "values values"]


@record
class Signal:
    """Which of a pair's `columns` are coded, side by side, and their mean."""

    columns: tuple[str, ...] = static()
    mean: Float[Array, " values"]

    def rows(self, **pairs: Array) -> Float[Array, "rows values"]:
        return jnp.concatenate([as_rows(pairs[name]) for name in self.columns], axis=1)


@dataclasses.dataclass(frozen=True)
class Space:
    """Where atoms live: a signal x becomes `(x − mean) @ scaling`, whose norm is about 1, as λ assumes."""

    signal: Signal
    scaling: Square

    def unscale(self, atoms: Atoms) -> Atoms:
        return jax.scipy.linalg.solve_triangular(self.scaling, atoms.T, trans="T").T

    def beside(self, other: "Space") -> "Space":
        """The space of `[s; a]` in Eq. 2."""
        mean = jnp.concatenate([self.signal.mean, other.signal.mean])
        scaling = jax.scipy.linalg.block_diag(self.scaling, other.scaling)
        return Space(Signal(self.signal.columns + other.signal.columns, mean), scaling)


class Learner:
    """One stage's settings and spaces, and the steps that use them."""

    def __init__(self, config: ConfigDict, settings: ConfigDict, pairs: Samples, sums: Moments) -> None:
        self.config, self.robustness = config, settings.robustness
        self._key = jax.random.fold_in(jax.random.key(config.seed), settings.number)
        appearance, displacement = sums.means()
        spread, count = pairs.sum(_spread_and_count, displacement, self.robustness)
        self.shape = Space(
            Signal(("displacement",), displacement), jnp.eye(len(displacement)) / (spread / sums.mass + 1e-9)
        )
        # Few samples leave directions unseen, which whitening would blow up in a new face.
        whitening = settings.whitening * min(1, float(count) / (2 * len(appearance))) ** 3
        self.appearance = Space(Signal(("appearance",), appearance), _scaling(sums, whitening))

    def next_key(self) -> PRNGKeyArray:
        self._key, key = jax.random.split(self._key)
        return key

    def coder(self, space: Space, atoms: Atoms) -> SparseCoder:
        weights, gram = space.scaling @ atoms.T, atoms @ atoms.T
        correlate = Linear(weights, -space.signal.mean @ weights)
        return SparseCoder(correlate, gram, step_sizes(gram), self.config.penalty, self.config.iterations)

    def learn(
        self, pairs: Samples, space: Space, atoms: Atoms, passes: int, fixed: Atoms | None = None
    ) -> Atoms:
        """Codes the signals and improves the atoms, in turn. `fixed` atoms help to code, and don't change."""
        fixed = atoms[:0] if fixed is None else fixed
        free = slice(len(fixed), None)
        for remaining in reversed(range(passes)):
            cc, cx = self._sums(pairs, space, jnp.concatenate([fixed, atoms]), space)
            sums = CodeSums(cc[free, free], cx[free] - cc[free, : len(fixed)] @ fixed)
            atoms = update_atoms(atoms, sums)
            if remaining:  # a replacement needs another pass to settle
                atoms = replace_unused(self.next_key(), atoms, sums)
        return atoms

    def appearance_atoms(self, pairs: Samples, shape_atoms: Atoms) -> Atoms:
        """`D_a = A / C`, where C codes the displacements."""
        return least_squares_atoms(
            self._sums(pairs, self.shape, shape_atoms, self.appearance), self.config.code_ridge
        )

    def shape_atoms(self, pairs: Samples, coder: SparseCoder) -> Linear:
        """`D_s = S / C`, where C codes the appearances. Occlusion codes are left out."""
        sums, m = pairs.sum(_code_moments, coder, self.robustness), self.config.atoms
        return ridge(sums._replace(x=sums.x[:m], xx=sums.xx[:m, :m], xy=sums.xy[:m]), 1e-3)

    def _sums(self, pairs: Samples, coded: Space, atoms: Atoms, rebuilt: Space) -> CodeSums:
        cc, cx = pairs.sum(
            _code_sums, self.coder(coded, atoms), coded.signal, rebuilt.signal, self.robustness
        )
        # Scaling the sums costs far less than scaling each signal.
        return CodeSums(cc, cx @ rebuilt.scaling)


def error_left(
    coder: SparseCoder, shape_atoms: Linear, *, appearance: Array, displacement: Array, weight: Array
) -> Array:
    codes = coder(as_rows(appearance))[:, : len(shape_atoms.weights)]
    return weight @ mean_distance(as_rows(displacement) - shape_atoms(codes))


def _scaling(sums: Moments, whitening: float) -> Square:
    """An upper-triangular W. With `whitening` w, `W Wᵀ` is proportional to `(w Σ / σ² + I)⁻¹`."""
    covariance, identity = sums.covariances()[0], jnp.eye(len(sums.x))
    root = jnp.linalg.cholesky(whitening * covariance / (jnp.diag(covariance).mean() + 1e-12) + identity)
    scaling = jax.scipy.linalg.solve_triangular(root, identity, lower=True).T
    return scaling * jax.lax.rsqrt(jnp.sum(scaling * (covariance @ scaling)) + 1e-12)


def _spread_and_count(
    mean: Array, robustness: float, *, displacement: Array, weight: Array
) -> tuple[Array, Array]:
    distances = jnp.linalg.norm(as_rows(displacement) - mean[None], axis=1)
    return row_weights(robustness, displacement, weight) @ distances, weight.sum()


def _code_sums(
    coder: SparseCoder,
    coded: Signal,
    rebuilt: Signal,
    robustness: float,
    *,
    appearance: Array,
    displacement: Array,
    weight: Array,
) -> CodeSums:
    codes = coder(coded.rows(appearance=appearance, displacement=displacement))
    signals = rebuilt.rows(appearance=appearance, displacement=displacement) - rebuilt.mean[None]
    return code_sums(codes, signals, row_weights(robustness, displacement, weight))


def _code_moments(
    coder: SparseCoder, robustness: float, *, appearance: Array, displacement: Array, weight: Array
) -> Moments:
    return moments(
        coder(as_rows(appearance)), as_rows(displacement), row_weights(robustness, displacement, weight)
    )
