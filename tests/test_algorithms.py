"""The papers' algorithms as pure functions, against plain NumPy versions in float64."""

import dataclasses
import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cartoons import cartoons
from helpers import distance
from numpy.testing import assert_allclose

import facealign_jax as fa
from facealign_jax.cascade.samples import sample_key
from facealign_jax.solvers.signals import Standardised

KEY, L1 = jax.random.key(0), 0.1
LANDMARKS, BLOCK = 8, 5
PATTERNS = np.kron(np.eye(4), np.ones(2)).astype(bool)
CONVERGED = fa.srd.Options(shape_passes=2, appearance_passes=2, iterations=600)


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def planted(count, seed=0):
    """Displacements and appearances that share sparse codes, and the two dictionaries."""
    atoms = [
        unit(np.random.default_rng(9).normal(size=(10, size))) for size in (2 * LANDMARKS, BLOCK * LANDMARKS)
    ]
    rng = np.random.default_rng(seed)
    codes = rng.normal(size=(count, 10)) * (rng.random((count, 10)) < 0.2)
    return [
        (codes @ each + 0.005 * rng.normal(size=(count, each.shape[1]))).astype("f4") for each in atoms
    ], atoms


def occlude(appearances, seed=0):
    """Whole occluders of two kinds, and the appearances with one pattern's blocks taken from them."""
    rng, kinds = (
        np.random.default_rng(seed),
        unit(np.random.default_rng(8).normal(size=(2, appearances.shape[1]))),
    )
    occluders = (
        kinds[rng.integers(2, size=len(appearances))] * rng.uniform(2, 4, (len(appearances), 1))
    ).astype("f4")
    covered = np.repeat(PATTERNS[rng.integers(4, size=len(appearances))], BLOCK, axis=1)
    return occluders, np.where(covered, occluders, appearances)


def code(atoms, signals):
    """The lasso, by coordinate descent."""
    codes = np.zeros((len(signals), len(atoms)))
    for j in 300 * list(range(len(atoms))):
        pull = (signals - codes @ atoms) @ atoms[j] + codes[:, j] * (atoms[j] @ atoms[j])
        codes[:, j] = np.sign(pull) * np.maximum(np.abs(pull) - L1 / 2, 0) / (atoms[j] @ atoms[j])
    return codes


def learn(atoms, signals, fixed=None):
    known = 0 if fixed is None else len(fixed)
    atoms = np.array(atoms if fixed is None else np.r_[fixed, atoms], float)
    for _ in range(2):
        codes = code(atoms, signals)
        for j in 3 * list(range(known, len(atoms))):
            moved = atoms[j] + codes[:, j] @ (signals - codes @ atoms) / (codes[:, j] @ codes[:, j])
            atoms[j] = moved / max(1, np.linalg.norm(moved))
    return atoms[known:], code(atoms, signals)


def divide(signals, codes, ridge):
    gram = codes.T @ codes
    return np.linalg.solve(gram + ridge * np.diag(gram).mean() * np.eye(len(gram)), codes.T @ signals)


def three_steps(shape_atoms, displacements, appearances):
    _, codes = learn(
        shape_atoms / np.maximum(1, np.linalg.norm(shape_atoms, axis=1, keepdims=True)), displacements
    )
    return learn(unit(divide(appearances, codes, 0.01)), appearances)


def explained(found, truth):
    return 1 - np.sum((np.asarray(found) - truth) ** 2) / np.sum(truth**2)


def random_start(*sizes):
    return [unit(np.random.default_rng(3).normal(size=size)).astype("f4") for size in sizes]


class TestSrd:
    def test_two_rounds_of_the_four_steps_and_the_regression_match_numpy(self):
        (s, a), _ = planted(120)
        start = fa.srd.RelationalDictionary(*random_start((6, 16), (6, 40)))
        ours = fa.srd.four_steps(KEY, s, a, l1=L1, rounds=2, start=start, options=CONVERGED)
        shape_atoms = start.shape_atoms
        for _ in range(2):
            appearance_atoms, codes = three_steps(shape_atoms, s, a)
            shape_atoms = divide(s, codes, 1e-3)
        chex.assert_trees_all_close(tuple(ours), (shape_atoms, appearance_atoms), atol=2e-3)
        assert_allclose(fa.srd.regress(ours, a, L1, 600), codes @ shape_atoms, atol=5e-3)

    def test_the_seven_steps_match_numpy(self):
        (s, a), _ = planted(120)
        b, z = occlude(a)
        start = fa.srd.OcclusionDictionary(*random_start((6, 16), (6, 40), (2, 40), (8, 40)))
        ours = fa.srd.seven_steps(KEY, s, a, b, z, PATTERNS, l1=L1, rounds=1, start=start, options=CONVERGED)
        clear, _ = three_steps(start.shape_atoms, s, a)
        whole, _ = learn(start.occluder_atoms, b, fixed=clear)
        blocks = unit(np.array([atom * np.repeat(pattern, BLOCK) for pattern in PATTERNS for atom in whole]))
        shape_atoms = divide(s, code(np.r_[clear, blocks], z)[:, :6], 1e-3)
        chex.assert_trees_all_close(tuple(ours), (shape_atoms, clear, whole, blocks), atol=5e-3)

    @pytest.mark.parametrize("seed", range(3))
    def test_finds_a_planted_relational_dictionary(self, seed):
        ((s, a), atoms), ((new_s, new_a), _) = planted(1000), planted(200, seed=1)
        found = jax.jit(fa.srd.four_steps, static_argnums=3)(jax.random.key(seed), s, a, 14, L1)
        both, wanted = unit(np.concatenate(found, axis=1)), unit(np.concatenate(atoms, axis=1))
        assert np.abs(wanted @ both.T).max(1).min() > 0.95
        assert explained(fa.srd.regress(found, new_a, L1), new_s) > 0.98

    def test_occlusion_atoms_explain_an_occluder_away(self):
        ((s, a), _), ((new_s, new_a), _) = planted(1000), planted(200, seed=1)
        plain, robust = (
            fa.srd.four_steps(KEY, s, a, 14),
            fa.srd.seven_steps(KEY, s, a, *occlude(a), PATTERNS, 14, 2),
        )
        without, with_atoms = (
            explained(fa.srd.regress(d, occlude(new_a, 1)[1]), new_s) for d in (plain, robust)
        )
        assert 1 - with_atoms < (1 - without) / 3

    @pytest.mark.parametrize("name", ["four_steps", "seven_steps", "two_steps"])
    def test_statistics_add_up_over_an_axis_and_padding_counts_for_nothing(self, name):
        (s, a), _ = planted(100)
        rows = (s, a, *occlude(a)) if name == "seven_steps" else (s, a)

        def fit(weights, *rows, axis_name=None):
            more = {"patterns": PATTERNS, "occluder_weights": weights} if name == "seven_steps" else {}
            options = fa.srd.Options(2, 1)
            return getattr(fa.srd, name)(
                KEY, *rows, atoms=6, axis_name=axis_name, weights=weights, options=options, **more
            )

        whole = fit(np.ones(90, "f4"), *(each[:90] for each in rows))
        halves = [each.reshape(2, 50, *each.shape[1:]) for each in (np.float32(np.arange(100) < 90), *rows)]
        for transform in (jax.pmap, jax.vmap):
            mapped = transform(functools.partial(fit, axis_name="i"), axis_name="i")(*halves)
            chex.assert_trees_all_close(
                jax.tree.map(lambda atoms: np.asarray(atoms)[1], mapped), whole, atol=5e-3
            )

    def test_maps_over_penalties_and_has_a_gradient(self):
        (s, a), _ = planted(60)

        def error(l1):
            return jnp.sum((fa.srd.regress(fa.srd.four_steps(KEY, s, a, 10, l1, 1), a, l1) - s) ** 2)

        errors, slopes = jax.jit(jax.vmap(jax.value_and_grad(error)))(jnp.array([0.05, 1.0]))
        assert errors[0] < errors[1] and np.isfinite(slopes).all()

    def test_matrices_that_dont_pair_up_are_refused(self):
        with pytest.raises(fa.InputError, match="a row for each sample"):
            fa.srd.four_steps(KEY, np.ones((5, 4)), np.ones((6, 4)))

    def test_matrices_in_the_papers_column_layout_are_told_so(self):
        (s, a), atoms = planted(30)
        b, z = occlude(a)
        for call in (
            lambda: fa.srd.four_steps(KEY, s.T, a.T),
            lambda: fa.srd.two_steps(KEY, s.T, a.T),
            lambda: fa.srd.seven_steps(KEY, s.T, a.T, b.T, z.T, PATTERNS.T),
            lambda: fa.srd.seven_steps(KEY, s, a, b.T, z, PATTERNS),
            lambda: fa.srd.seven_steps(KEY, s, a, b, z, PATTERNS[:3].T),
            lambda: fa.srd.regress(fa.srd.RelationalDictionary(*atoms), a.T),
            lambda: fa.srd.regress(fa.srd.RelationalDictionary(*(each.T for each in atoms)), a),
            lambda: fa.srd.regress(fa.load("srd").aligner.stages[0].dictionary, a.T),
        ):
            with pytest.raises(fa.InputError, match="column layout"):
                call()

    @pytest.mark.parametrize("name", ["four_steps", "seven_steps"])
    def test_each_rounds_objective_and_sparsity_match_numpy(self, name):
        (s, a), _ = planted(120)
        b, z = occlude(a) if name == "seven_steps" else (None, a)
        rows, weights = (s, a) if b is None else (s, a, b, z, PATTERNS), np.linspace(0, 2, 120, dtype="f4")
        steps = functools.partial(getattr(fa.srd, name), KEY, *rows, atoms=6, l1=L1, weights=weights)
        learnt, (objectives, sparsities) = steps(rounds=2, options=CONVERGED, statistics=True)
        codes = code(np.float64(learnt.coding_atoms), z)
        misfits = np.c_[s - codes[:, :6] @ learnt.shape_atoms, z - codes @ learnt.coding_atoms]
        by_sample = (misfits**2).sum(1) + L1 * np.abs(codes).sum(1), np.mean(codes == 0, axis=1)
        assert_allclose([objectives[1], sparsities[1]], np.average(by_sample, 1, weights), rtol=5e-3)
        assert objectives.shape == (2,) and objectives[0] > 0 and objectives[0] != objectives[1]

    def test_whitened_rows_of_a_known_mean_square_give_the_objective_of_plain_ones(self):
        (s, a), _ = planted(120)
        whitening = np.triu(np.random.default_rng(0).normal(1, 0.1, (40, 40))).astype("f4") / 9
        plain = (a - a.mean(0)) @ whitening
        lazy = Standardised(a, a.mean(0), whitening, float((plain**2).sum(1).mean()))
        ours, expected = (
            fa.srd.four_steps(KEY, s, rows, 6, rounds=1, statistics=True)[1] for rows in (lazy, plain)
        )
        chex.assert_trees_all_close(ours, expected, rtol=0.01)

    def test_no_key_is_used_twice(self):
        (s, a), _ = planted(30)
        with jax.debug_key_reuse(True):
            for steps, more in (("four", ()), ("two", ()), ("seven", (*occlude(a), PATTERNS))):
                learn = functools.partial(getattr(fa.srd, f"{steps}_steps"), atoms=4)
                assert jax.jit(learn)(jax.random.key(0), s, a, *more).shape_atoms.shape == (4, 16)
            fa.srd.four_steps(key := jax.random.key(0), s, a, 4)
            with pytest.raises(jax.errors.KeyReuseError):
                fa.srd.four_steps(key, s, a, 4)


@pytest.fixture(scope="module")
def setting():
    images, points, boxes = (np.float32(values) for values in cartoons(60))
    mean_shape, shapes = fa.cfss.generalised_procrustes(points)
    make = jax.vmap(fa.cfss.as_sample, (0, None, 0, 0, 0))
    samples = jax.jit(make)(jax.random.split(KEY, 60), mean_shape, images, boxes, points)
    encoder = fa.cfss.fit_encoder(fa.cfss.FeatureExtractor("sift", 32, 6, 1.8), mean_shape, samples, 4)
    return fa.cfss.SearchStage(fa.cfss.ShapeSpace(shapes), encoder, candidates=5), samples


@pytest.fixture(scope="module")
def fitted(setting):
    return jax.jit(functools.partial(fa.cfss.fit_stage, regressors=2))(*setting).full


class TestCfss:
    def test_fitting_and_searching_match_numpy(self, setting, fitted):
        """Only the features and the draws are the library's."""
        stage, samples = setting
        crops = jax.vmap(stage.encoder.crop)(samples.canvas, samples.shape)
        keys = jax.vmap(sample_key, (0, None))(samples.seed, 1)
        x = np.float64(jax.vmap(stage.draw_candidates, (0, 0, None))(crops, keys, -1))
        truth = np.float64(jax.vmap(lambda crop, points: crop.to_face_units(points))(crops, samples.truth))
        for regressor in fitted.regressors:  # Eq. 2
            features = np.float64(jax.vmap(stage.encoder)(crops, np.float32(x))).reshape(300, -1)
            lacking, centred = (truth[:, None] - x).reshape(300, -1), features - features.mean(0)
            weights = divide(lacking, centred, 0.1)
            assert_allclose(regressor.weights, weights, atol=2e-3)
            x += (centred @ weights + lacking.mean(0)).reshape(x.shape)
        apart = ((x[0, :, None] - x[0, None]) ** 2).sum((2, 3))
        affinity, w = np.exp(-0.3 * apart / apart.mean()) - np.eye(5), np.full(5, 0.2)  # Eq. 4
        for _ in range(10):
            w = w * (affinity @ w) / (w @ affinity @ w)  # Eq. 6
        found = fitted(samples.canvas[0], samples.shape[0], keys[0])
        centre = jax.tree.map(lambda leaf: leaf[0], crops).pose(np.float32(np.tensordot(w, x[0], 1)))  # Eq. 3
        assert_allclose(found["weights"], w, atol=5e-3)
        assert_allclose(found["shape"], centre, atol=0.05)

    def test_statistics_add_up_over_devices(self, setting, fitted):
        stage, samples = setting
        masks, betas = np.kron(np.eye(3), np.ones(2)).astype(bool), jnp.array([0.1, 1.0, 10.0])

        def fit(samples, axis_name=None):
            encoder = fa.cfss.fit_encoder(
                stage.encoder.extractor, stage.encoder.mean_shape, samples, 4, axis_name
            )
            posterior = fa.cfss.fit_posterior(stage.space.shapes, encoder, masks, samples, samples, axis_name)
            regressors = fa.cfss.fit_stage(stage, samples, regressors=1, axis_name=axis_name).full.regressors
            return (
                encoder,
                posterior.likelihood,
                regressors,
                fa.cfss.choose_beta(fitted, betas, samples, axis_name),
            )

        halves = jax.tree.map(
            lambda leaf: np.reshape(leaf, (2, 30, *leaf.shape[1:])), jax.device_get(samples)
        )
        mapped = jax.device_get(jax.pmap(functools.partial(fit, axis_name="i"), "i")(halves))
        chex.assert_trees_all_close(
            jax.tree.map(lambda leaf: leaf[1], mapped), jax.jit(fit)(samples), atol=2e-3, rtol=0.01
        )

    def test_the_search_finds_new_faces(self, setting, fitted):
        images, points, boxes = (np.float32(values) for values in cartoons(20, seed=1))
        new = jax.vmap(functools.partial(fa.cfss.as_sample, KEY, fitted.encoder.mean_shape))(
            images, boxes, points
        )
        stages = (dataclasses.replace(fitted, candidates=8),)
        found = jax.jit(jax.vmap(fa.cfss.search, (None, 0, 0, None)))(stages, new.canvas, new.shape, KEY)
        assert distance(found.shape, new.truth) < distance(new.shape, new.truth) / 2
