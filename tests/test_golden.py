"""Each bundled model's outputs on the portrait. They change only when the model is trained again."""

import json

import jax
import numpy as np
import pytest
from helpers import PORTRAIT_BOX, ROOT
from numpy.testing import assert_allclose

import facealign_jax as fa
from facealign_jax.model.files import bundled_names

GOLDEN = json.loads((ROOT / "tests/data/golden.json").read_text())


@pytest.mark.parametrize("name", bundled_names())
def test_a_bundled_model_gives_its_golden_outputs(name, portrait):
    model, key, golden = fa.load(name), jax.random.key(0), GOLDEN[name]
    out = fa.predict(model, portrait, PORTRAIT_BOX, key)
    # The face is 184 px wide. The tolerance leaves room for another JPEG decoder's rounding.
    assert_allclose(out.points, golden["points"], atol=0.05)
    assert_allclose(out.confidence, golden["confidence"], atol=0.005)
    assert_allclose(fa.head_pose(model, out.points), golden["pose"], atol=0.05)
    if golden["occlusion"] is not None:
        assert_allclose(out.occlusion, golden["occlusion"], atol=0.005)
    assert_allclose(
        fa.refine(model, portrait, np.float32(golden["points"]) + 3, key).points, golden["refined"], atol=0.05
    )
