import chex
import jax
import jax.numpy as jnp
import jax.test_util
import numpy as np
import pytest
import sklearn.decomposition
import sklearn.linear_model
from helpers import enable_x64
from numpy.testing import assert_allclose

from facealign_jax.solvers.dictionary import learn_dictionary, least_squares, random_atoms
from facealign_jax.solvers.replicator import affinity, dominant_set, replicator_step
from facealign_jax.solvers.sparse_coding import lasso
from facealign_jax.solvers.statistics import moments, principal_axes, reduce_rank, ridge


def normal(seed, *shape):
    return jnp.asarray(np.random.default_rng(seed).normal(size=shape), "f4")


def test_ridge_from_summed_batches_matches_scikit_learn():
    x, y, weight = normal(0, 50, 7) + 2, normal(1, 50, 3), jnp.abs(normal(2, 50))
    halves = [moments(x[rows], y[rows], weight[rows]) for rows in (slice(20), slice(20, None))]
    ours = ridge(jax.tree.map(jnp.add, *halves), 0.3)
    alpha = 0.3 * np.cov(x.T, aweights=weight, ddof=0).diagonal().mean() * float(weight.sum())
    theirs = sklearn.linear_model.Ridge(alpha).fit(np.asarray(x), np.asarray(y), np.asarray(weight))
    assert_allclose(ours(x), theirs.predict(np.asarray(x)), atol=1e-4)


def test_principal_axes_match_scikit_learn():
    x = normal(0, 200, 6) @ normal(1, 6, 6)
    variances, axes = principal_axes(jnp.asarray(np.cov(x.T)), 3)
    theirs = sklearn.decomposition.PCA(3).fit(np.asarray(x))
    assert_allclose(variances, theirs.explained_variance_, rtol=1e-4)
    assert_allclose(axes.T, theirs.components_, atol=1e-3)


def test_axes_that_three_samples_dont_span_are_zero():
    x = 0.1 + 0.003 * normal(0, 3, 100)
    covariance, _ = moments(x, x, jnp.ones(3)).covariances()
    _, axes = principal_axes(covariance, 8, mean_square=1.0)
    assert_allclose(np.linalg.norm(axes, axis=0), [1, 1, 0, 0, 0, 0, 0, 0], atol=1e-5)


def test_a_reduced_rank_gives_the_pca_of_the_whole_maps_outputs():
    x, y = normal(0, 60, 9) @ normal(1, 9, 9) + 1, normal(2, 60, 6) + 2
    sums = moments(x, y, jnp.ones(60))
    whole, theirs = ridge(sums, 0.1), sklearn.decomposition.PCA(2)
    expected = theirs.inverse_transform(theirs.fit_transform(np.asarray(whole(x))))
    assert_allclose(reduce_rank(whole, sums, 2)(x), expected, atol=1e-4)


class TestReplicatorDynamics:
    @pytest.mark.parametrize("seed", range(5))
    def test_stays_on_the_simplex_and_never_lowers_the_objective(self, seed):
        affinities, weights = affinity(normal(seed, 15, 6), 0.5 + seed), jnp.full(15, 1 / 15)
        for _ in range(20):
            before, weights = weights @ affinities @ weights, replicator_step(weights, affinities)
            assert weights.min() >= 0 and weights.sum() == pytest.approx(1, abs=1e-5)
            assert weights @ affinities @ weights >= before - 1e-6

    def test_rejects_planted_outliers(self):
        vertices = jnp.concatenate([0.05 * normal(0, 12, 6), 3 + normal(1, 3, 6)])
        assert dominant_set(affinity(vertices, 1.0), 10)[12:].sum() < 1e-4

    @pytest.mark.parametrize(
        ("vertices", "beta"), [(np.ones((5, 4)), 1), (np.ones((1, 4)), 1), (np.eye(5), 1e6)]
    )
    def test_survives_identical_single_and_unrelated_candidates(self, vertices, beta):
        def weights(vertices):
            return dominant_set(affinity(vertices, beta), 10)

        assert_allclose(weights(jnp.asarray(vertices)), 1 / len(vertices), rtol=1e-5)
        chex.assert_tree_all_finite(jax.jacrev(weights)(jnp.asarray(vertices)))


def lasso_problem(kind):
    atoms, signal = np.array(normal(0, 12, 20)) / 20**0.5, np.array(normal(1, 20)) / 20**0.5
    if kind == "correlated atoms":
        atoms = 0.3 * atoms + atoms[0]
    if kind == "zero atoms":
        atoms[[2, 7]] = 0
    if kind == "uneven atoms":
        atoms *= np.geomspace(0.1, 10, 12, dtype="f4")[:, None]
    return atoms * (kind != "all atoms zero"), signal * (kind != "zero signal")


class TestLasso:
    @pytest.mark.parametrize("accelerated", [False, True], ids=["ista", "fista"])
    @pytest.mark.parametrize(
        "kind", ["plain", "correlated atoms", "zero atoms", "uneven atoms", "all atoms zero", "zero signal"]
    )
    def test_is_optimal_and_matches_scikit_learn(self, kind, accelerated):
        (atoms, signal), penalty = lasso_problem(kind), 0.05
        codes = np.asarray(lasso(atoms @ atoms.T, atoms @ signal, penalty, 10_000, accelerated=accelerated))
        pull = 2 * atoms @ (signal - codes @ atoms)
        assert_allclose(pull[codes != 0], penalty * np.sign(codes[codes != 0]), atol=1e-4)
        assert np.all(np.abs(pull) <= penalty + 1e-4)
        theirs = sklearn.linear_model.Lasso(penalty / 2 / 20, fit_intercept=False, tol=1e-10, max_iter=10**5)
        assert_allclose(codes, theirs.fit(atoms.T.astype(float), signal.astype(float)).coef_, atol=1e-3)

    def test_momentum_and_warm_starts_converge_sooner(self):
        atoms, signal = lasso_problem("correlated atoms")
        problem = (atoms @ atoms.T, atoms @ signal, 0.05)
        answer = lasso(*problem, 5000)

        def miss(**options):
            return np.abs(lasso(*problem, 60, **options) - answer).max()

        assert miss(start=answer) < 1e-4 < miss() < miss(accelerated=False) / 2

    def test_a_batch_equals_vmap_under_jit(self):
        atoms = lasso_problem("plain")[0]
        correlations = normal(2, 5, 20) @ atoms.T
        mapped = jax.jit(jax.vmap(lambda row: lasso(atoms @ atoms.T, row, 0.1, 50)))(correlations)
        assert_allclose(lasso(atoms @ atoms.T, correlations, 0.1, 50), mapped, atol=1e-5)

    def test_gradients_match_finite_differences(self):
        def codes(atoms, signal):
            return lasso(atoms @ atoms.T, atoms @ signal, 0.05, 500)

        with enable_x64():
            arguments = tuple(jnp.asarray(values, "f8") for values in lasso_problem("plain"))
            jax.test_util.check_grads(
                codes, arguments, order=1, modes=["rev"], eps=1e-6, atol=1e-3, rtol=1e-3
            )


class TestDictionary:
    def test_recovers_a_planted_dictionary(self):
        rng, key, planted = (
            np.random.default_rng(0),
            jax.random.key(0),
            random_atoms(jax.random.key(1), 12, 24),
        )
        signals = (rng.normal(size=(1500, 12)) * (rng.random((1500, 12)) < 0.15)).astype("f4") @ planted
        atoms, codes = learn_dictionary(key, random_atoms(key, 12, 24), signals, 0.3, passes=50)
        assert np.linalg.norm(atoms, axis=1).max() <= 1 + 1e-5
        assert np.abs(planted @ atoms.T).max(1).min() > 0.99 and np.mean(codes != 0) < 0.2

    def test_an_unused_atom_is_replaced_unless_it_is_the_last_pass(self):
        key = jax.random.key(0)
        start = random_atoms(key, 4, 8).at[2].set(0)
        once, twice = (learn_dictionary(key, start, normal(1, 30, 8), 0.1, passes)[0] for passes in (1, 2))
        assert not once[2].any() and np.linalg.norm(twice[2]) == pytest.approx(1, abs=1e-3)

    def test_least_squares_match_numpy(self):
        codes, signals = normal(0, 40, 5), normal(1, 40, 8)
        assert_allclose(least_squares(codes, signals), np.linalg.lstsq(codes, signals)[0], atol=1e-3)
