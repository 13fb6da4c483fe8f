"""The papers' own steps, and the options that the bundled models leave off."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
import sklearn.linear_model
from helpers import PORTRAIT_BOX, distance, final_error
from numpy.testing import assert_allclose

import facealign_jax as fa
from facealign_jax.cascade.samples import cross_fit
from facealign_jax.cfss import posterior
from facealign_jax.cfss.stage import ShapeSpace
from facealign_jax.core.geometry.schemes import IBUG_68
from facealign_jax.core.geometry.similarity import fit_similarity
from facealign_jax.solvers.statistics import moments
from facealign_jax.srd.algorithms import expand_to_blocks
from facealign_jax.srd.occlusion import occlusion_patterns


def test_the_posterior_is_the_product_of_its_gaussians():
    rng = np.random.default_rng(0)
    whitening, weights, appearance, shapes, centre = (
        rng.normal(size=s) for s in [(6, 6), (3, 2, 4), 12, (9, 6), 6]
    )
    members, bias, variances = [[0], [1, 2]], rng.normal(size=(2, 2)), rng.uniform(1, 2, (2, 2))
    parts = np.kron([[1, 0], [0, 0.5], [0, 0.5]], np.eye(2))
    likelihood = posterior.PartLikelihood(
        posterior.PartEstimator(parts, weights, bias.ravel()), 1 / variances.ravel(), shapes @ parts
    )
    ours = posterior.Posterior(posterior.AdjustmentPrior(whitening, shapes @ whitening), likelihood)(
        centre, appearance
    )

    expected = scipy.stats.multivariate_normal(centre, np.linalg.inv(whitening @ whitening.T)).logpdf(shapes)
    for part, points in enumerate(members):
        estimate = (
            np.mean([weights[point] @ appearance.reshape(3, 4)[point] for point in points], 0) + bias[part]
        )
        offsets = (shapes - centre).reshape(9, 3, 2)[:, points].mean(1)
        expected += scipy.stats.multivariate_normal(estimate, variances[part]).logpdf(offsets)
    assert_allclose(jax.nn.log_softmax(ours), scipy.special.log_softmax(expected), atol=1e-3)


@pytest.mark.parametrize("described", [[0, 1, 2, 3, 4], [0, 2, 4], [0, 4]])
def test_each_parts_offset_is_regressed_from_its_own_described_points_alone(described):
    rng = np.random.default_rng(0)
    blocks, moves = rng.normal(size=(2, 80, 5, 2)).astype("f4")
    appearance, masks = (
        blocks[:, described].reshape(80, -1),
        np.array([[1, 0, 0, 1, 1], [0, 1, 1, 0, 0]], bool),
    )
    sums = moments(appearance, moves.reshape(80, -1), np.ones(80, "f4"))
    ours = jax.vmap(posterior.fit_part_estimator(masks, len(described), sums))(appearance).reshape(80, 2, 2)
    for part, mask in enumerate(masks):
        own, offsets = appearance[:, np.repeat(mask[described], 2)], moves[:, mask].mean(1)
        expected = np.tile(offsets.mean(0), (80, 1))
        if own.size:
            expected = sklearn.linear_model.Ridge(0.1 * own.var(0).mean() * 80).fit(own, offsets).predict(own)
        assert_allclose(ours[:, part], expected, atol=1e-4)


def test_an_out_of_fold_model_has_seen_only_the_other_folds():
    assert cross_fit(sum, [1, 10, 100]) == (111, (110, 101, 11))
    assert cross_fit(sum, [1]) == (1, (1,))


class TestDrawingCandidates:
    @pytest.fixture
    def draw(self):
        """Draws one of six shapes 3,000 times, and gives how often each came."""
        stage = fa.load("cfss").aligner.stages[0]
        mean = stage.encoder.mean_shape
        space = ShapeSpace(mean[None] + jnp.arange(6.0)[:, None, None] / 100, mirrored=True)
        crop = stage.encoder.crop(jnp.zeros((176, 176)), mean)

        def shares(region, face):
            plain = dataclasses.replace(
                stage, space=space, region=region, candidates=1, spread=1.0, pose_jitter=0.0
            )
            drawn = jax.vmap(lambda key: plain.draw_candidates(crop, key, face))(
                jax.random.split(jax.random.key(0), 3000)
            )
            return (
                np.bincount(np.round(100 * (drawn[:, 0, 0, 0] - mean[0, 0])).astype(int), minlength=6) / 3000
            )

        return shares

    def test_follows_the_distribution(self, draw):
        chances = jnp.array([0.5, 0.3, 0.1, 0.1, 0.0, 0.0])
        assert_allclose(draw(lambda centre, appearance: jnp.log(chances), -1), chances, atol=0.03)

    def test_leaves_out_a_training_faces_own_shapes(self, draw):
        assert_allclose(draw(None, -1), 1 / 6, atol=0.03)
        assert np.flatnonzero(draw(None, 1)).tolist() == [0, 2, 3, 5]


def test_a_neighbourhood_is_the_nearest_shapes_all_alike():
    chances = jax.nn.softmax(posterior.Neighbourhood(jnp.arange(5.0)[:, None], 2)(jnp.array([3.2]), None))
    assert_allclose(chances, [0, 0, 0, 0.5, 0.5])


def test_the_search_narrows_from_stage_to_stage(portrait):
    stages = jax.jit(fa.trace)(fa.load("cfss"), portrait, PORTRAIT_BOX)
    scatter = [distance(stage["drawn"], np.asarray(stages[-1]["shape"])) for stage in stages]
    assert scatter[0] > 1.5 * scatter[1] > 1.5 * scatter[-1]
    for stage in stages:  # Eq. 3
        assert_allclose(np.tensordot(stage["weights"], stage["regressed"], 1), stage["shape"], atol=1e-2)


@pytest.fixture(scope="module")
def patterns():
    return occlusion_patterns(IBUG_68, np.asarray(fa.load("osrd").mean_shape), share=0.5, most=0)


def test_partial_patterns_are_sparse_unions_of_the_16_elemental_ones(patterns):
    partial = np.asarray(jax.vmap(patterns.partial)(jax.random.split(jax.random.key(0), 1000)))
    elemental = np.asarray(patterns.elemental)
    covered = partial.astype(int) @ elemental.T / elemental.sum(1)
    assert covered.shape == (1000, 16) and set(covered.ravel()) == {0, 1}
    assert set(covered.sum(1)) == {0, 1, 2, 3, 4, 5} and covered.any(0).all()
    assert partial.any(1).mean() == pytest.approx(0.5, abs=0.05)


def test_the_papers_config_gives_every_sample_a_partial_pattern():
    config = fa.load_config("osrd:paper")
    mean_shape = np.asarray(fa.load("osrd").mean_shape)
    patterns = occlusion_patterns(IBUG_68, mean_shape, config.occluded_share, config.most_patterns)
    partial = np.asarray(jax.vmap(patterns.partial)(jax.random.split(jax.random.key(0), 300)))
    assert set((partial @ np.asarray(patterns.elemental).T).sum(1)) == {1, 2}


def test_each_occlusion_atom_is_an_occluder_atom_under_one_pattern(patterns):
    rng = np.random.default_rng(0)
    scaling, raw = np.eye(136) + np.triu(rng.normal(0, 0.03, (136, 136))), rng.normal(size=(5, 136))
    atoms = expand_to_blocks(raw @ scaling, patterns.elemental, scaling)
    expected = np.stack(
        [(atom * np.repeat(mask, 2)) @ scaling for mask in np.asarray(patterns.elemental) for atom in raw]
    )
    assert_allclose(atoms, expected / np.linalg.norm(expected, axis=1, keepdims=True), atol=1e-4)


def test_osrd_says_which_points_are_hidden(portrait):
    covered = portrait.copy()
    covered[245:305, 200:330] = portrait[400:460, 330:460]  # medals over the mouth
    clear, masked = (fa.align(photo, "osrd", boxes=[PORTRAIT_BOX])[0] for photo in (portrait, covered))
    assert clear.occlusion[48:].mean() < 0.25 and masked.occlusion[48:].mean() > 0.5
    assert masked.occlusion[27:29].max() < 0.5


@pytest.mark.parametrize("name", ["srd", "osrd"])
def test_each_stages_sparse_codes_can_be_inspected(name, portrait):
    model = fa.load(name)
    for stage in jax.jit(fa.trace)(model, portrait, PORTRAIT_BOX):
        assert stage["codes"].shape == (model.config["atoms"],)
        assert 0 < np.count_nonzero(stage["codes"]) < model.config["atoms"] / 2
        assert name == "srd" or stage["occlusion_codes"].shape == (16, model.config["occlusion_atoms"])


@pytest.mark.parametrize("name", ["srd", "osrd"])
def test_a_trained_stages_dictionary_regresses_to_that_stages_move(name, portrait):
    model = fa.load(name)
    before, after = jax.jit(fa.trace)(model, portrait, PORTRAIT_BOX)[:2]
    dictionary, appearance = model.aligner.stages[1].dictionary, after["appearance"]
    to_image, move = fit_similarity(model.mean_shape, before["shape"]), fa.srd.regress(dictionary, appearance)
    assert_allclose(
        to_image(to_image.inverse()(before["shape"]) + move.reshape(68, 2)), after["shape"], atol=0.01
    )
    assert_allclose(fa.srd.regress(dictionary, appearance[None])[0], move, atol=1e-5)
    assert_allclose(fa.srd.regress(dictionary, appearance, l1=1e3), dictionary.shape_atoms.bias)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("sdm", {"start": "random", "stages.feature": "hog"}),
        ("sdm", {"start": "voting", "stages.feature": "brief"}),
        ("cfss", {"weighting": "mean", "sampling": "neighbourhood", "neighbourhood": 8}),
        ("cfss", {"stages.described": 9, "stages.rank": 12, "stages.locality": 10.0}),
        ("cfss", {"stages.feature": ("sift", "learned")}),
        ("osrd", {"stages.feature": "learned"}),
        ("srd", {"learning": "joint"}),
        ("osrd", {"rounds": 3}),
    ],
)
def test_an_option_trains_a_model_that_aligns(name, options, toy_faces, portrait, portrait_points, tmp_path):
    fa.train(
        fa.load_config(f"{name}:smoke", options | {"data.copies": 12, "batch_size": 16}), toy_faces, tmp_path
    )
    assert final_error(tmp_path) < 8
    (face,) = fa.align(portrait, tmp_path / "model.safetensors", boxes=[PORTRAIT_BOX])
    assert distance(face.points, portrait_points) < 8
