import gc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import facealign_jax as fa
from facealign_jax.core.batching import Store, batchwise, concatenate, into_batches, per_sample, shard

X, Y = np.random.default_rng(0).normal(size=(2, 37, 6)).astype("f4") / 2


def columns(store, size=4):
    batches = [shard((*rows, mask)) for rows, mask in into_batches((X, Y), size)]
    return store.collect(batches, [0] * len(batches))


def on_devices(column):
    return all(isinstance(read(), jax.Array) for _, read in column.batches)


def test_padding_repeats_the_last_row_and_is_masked():
    rows, masks = map(np.ravel, zip(*into_batches(np.arange(5), 2, count=3), strict=True))
    assert (rows.tolist(), masks.tolist()) == ([0, 1, 2, 3] + [4] * 8, [1] * 5 + [0] * 7)
    ((rows, masks),) = into_batches(np.arange(0), 2, count=1)
    assert rows.shape == masks.shape == (2, 2) and not masks.any()


@pytest.mark.parametrize("budget", [0, 1e6])
@pytest.mark.parametrize("size", [1, 4, 32])
def test_functions_of_columns_equal_those_of_arrays(size, budget, tmp_path):
    x, y, weights = columns(Store(tmp_path, budget), size)
    assert on_devices(x) == bool(budget)
    squares, shifted = per_sample(lambda row: row**2)(x), batchwise(jnp.add)(y, 0.5)
    sums = fa.solvers.moments(*concatenate([(squares, shifted, weights)] * 2))
    assert sums.mass == 74
    assert_allclose(sums.xy, 2 * (X**2).T @ (Y + 0.5), rtol=1e-4)


def test_a_store_keeps_what_fits_and_frees_what_is_dropped(tmp_path):
    store = Store(tmp_path, budget=600)  # two devices hold one column of 960 bytes, and the mask
    kept = columns(store)
    assert list(map(on_devices, kept)) == [True, False, True]
    assert not on_devices(columns(store)[0]) and not list(tmp_path.iterdir())
    del kept
    gc.collect()
    assert on_devices(columns(store)[0])


def test_the_four_steps_give_the_same_on_arrays_on_devices_and_from_disk(tmp_path):
    def learn(s, a, weights=None):
        options = fa.srd.Options(2, 2)
        return fa.srd.four_steps(
            jax.random.key(0), s, a, 4, rounds=2, weights=weights, options=options
        ).shape_atoms

    resident, streamed = (learn(*columns(Store(tmp_path, budget))) for budget in (1e6, 0))
    assert_array_equal(resident, streamed)
    assert_allclose(resident, learn(X, Y), atol=1e-3)
