"""Each sampling kernel, in a CPU's form and in its plain one, against SciPy and against each other."""

import contextlib

import chex
import jax
import numpy as np
import pytest
import scipy.ndimage
from numpy.testing import assert_allclose

from facealign_jax.core import kernels
from facealign_jax.core.platforms import as_accelerator

RNG = np.random.default_rng(0)
MAP = RNG.random((20, 20, 3)).astype("f4")
INSIDE, ANYWHERE = RNG.uniform(4, 14, (5, 2)).astype("f4"), RNG.uniform(-9, 29, (40, 2)).astype("f4")
GRIDS = [(2, 1), (3, 1), (8, 1), (3, 2), (4, 2)]


@pytest.fixture(scope="module", params=[contextlib.nullcontext, as_accelerator], ids=["cpu", "plain"])
def form(request):
    with request.param():
        yield


@pytest.mark.parametrize(("side", "spacing"), GRIDS)
def test_grids_are_scipys_interpolation(form, side, spacing):
    steps = spacing * (np.arange(side) - (side - 1) / 2)
    for grid, (x, y) in zip(kernels.sample_grids(MAP, INSIDE, side, spacing), INSIDE, strict=True):
        nodes = np.meshgrid(y + steps, x + steps, range(3), indexing="ij")
        assert_allclose(grid, scipy.ndimage.map_coordinates(MAP, nodes, order=1), atol=1e-5)


def test_an_image_is_sampled_as_scipy_does_and_repeats_its_edge(form):
    image = MAP[:15, :, 0]
    expected = scipy.ndimage.map_coordinates(image, ANYWHERE.T[::-1], order=1, mode="nearest")
    assert_allclose(kernels.sample_image(image, *ANYWHERE.T), expected, atol=2e-3)


def test_means_and_identities(form):
    assert_allclose(kernels.mean_last(MAP), MAP.mean(-1), rtol=1e-5)
    assert_allclose(jax.jit(kernels.unfused)(MAP), MAP)


class TestBothForms:
    def test_agree_in_values_and_gradients_past_the_border_too(self):
        def total(dense_map, points):
            samples = [kernels.sample_grids(dense_map, points, *grid) for grid in GRIDS]
            samples.append(kernels.unfused(kernels.sample_image(dense_map[..., 0], *points.T)))
            return sum((each**2).sum() for each in samples), samples

        def run():
            return jax.jit(jax.grad(total, (0, 1), has_aux=True))(MAP, ANYWHERE)

        fast = run()
        with as_accelerator():
            assert "while" not in jax.jit(total).lower(MAP, ANYWHERE).as_text()
            chex.assert_trees_all_close(fast, run(), atol=1e-3, rtol=1e-4)
