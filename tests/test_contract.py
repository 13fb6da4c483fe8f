"""The promises of `predict` and `refine`, for every bundled model."""

import functools
import operator
import subprocess
import sys

import chex
import cv2
import jax
import jax.export
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import PORTRAIT_BOX, PORTRAIT_PUPILS, distance, enable_x64, pupils, slow_but
from numpy.testing import assert_allclose, assert_array_equal

import facealign_jax as fa
from facealign_jax.model.files import bundled_names
from facealign_jax.model.prediction import METHODS

predict, refine = jax.jit(fa.predict), jax.jit(fa.refine)
BOX = PORTRAIT_BOX / 2 - 0.25
PUPILS = PORTRAIT_PUPILS / 2 - 0.25


@pytest.fixture(
    scope="module",
    params=slow_but(["learned", "sdm"], bundled_names(), long=METHODS),
)
def model(request):
    return fa.load(request.param)


@pytest.fixture(scope="module")
def colour(portrait):
    return cv2.resize(portrait, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


@pytest.fixture(scope="module")
def image(colour):
    """The face is 92 px wide. Most tests share this shape and type, and so one compilation."""
    return (colour @ [0.299, 0.587, 0.114]).astype("f4")


@pytest.fixture(scope="module")
def out(model, image):
    return predict(model, image, BOX)


def test_every_method_has_a_bundled_model():
    assert {fa.load(name).method for name in bundled_names()} == set(METHODS)


def test_finds_the_face(model, out):
    chex.assert_shape([out.points, out.confidence], [(68, 2), ()])
    chex.assert_type([out.points, out.confidence], jnp.float32)
    assert distance(pupils(out.points), PUPILS) < 2
    assert 0.5 < out.confidence <= 1
    assert (out.occlusion is not None) == (model.method in ("osrd", "learned"))


def test_repeats_itself_with_and_without_jit(model, image, out):
    chex.assert_trees_all_equal(predict(model, image, BOX), out)
    assert distance(fa.predict(model, image, tuple(BOX.tolist())).points, out.points) < 0.05


def test_types_ranges_and_channels_give_the_same_points(model, colour, image, out):
    deep_rgba = np.dstack([colour, np.full(image.shape, 255, "u1")]).astype("u2") * 257
    for variant in (image / 255, deep_rgba):
        assert distance(predict(model, variant, BOX).points, out.points) < 0.05


def test_follows_a_shifted_image(model, image, out):
    shifted = predict(model, np.roll(image, (17, -9), (0, 1)), BOX + np.float32([-9, 17, -9, 17]))
    assert distance(np.asarray(shifted.points) - [-9, 17], out.points) < 0.05


@pytest.mark.parametrize("scale", [0.7, 1.4])
def test_follows_a_scaled_image(model, image, out, scale):
    shift = np.float32([-40, -30]) * (scale - 1)
    scaled = cv2.warpAffine(image, np.c_[scale * np.eye(2), shift], image.shape[::-1], flags=cv2.INTER_CUBIC)
    points = np.asarray(predict(model, scaled, scale * BOX + np.tile(shift, 2)).points)
    assert distance((points - shift) / scale, out.points) < 1


@pytest.mark.parametrize("change", [(-12, -16, 12, 6), (6, 6, -6, -6), (0, -28, 0, 0), (7, 0, 7, 0)])
def test_takes_loose_tight_tall_and_shifted_boxes(model, image, out, change):
    assert distance(predict(model, image, BOX + np.float32(change)).points, out.points) < 1.5


def test_takes_a_box_partly_outside_the_image(model, image, out):
    cut = np.pad(image[:, 92:], ((0, 0), (0, 92)), "edge")
    points = np.asarray(predict(model, cut, BOX - np.float32([92, 0, 92, 0])).points)
    assert distance(points[17:] + np.array([92, 0]), out.points[17:]) < 1.5


def test_refine_stays_on_the_face_under_scan(model, image, out):
    def step(points, _):
        refined = fa.refine(model, image, points)
        return refined.points, refined

    _, steps = jax.lax.scan(step, out.points + 2, length=60)
    assert max(distance(points, out.points) for points in steps.points) < 2
    assert steps.confidence.min() > 0.5


@pytest.mark.parametrize(
    "transform",
    [lambda *a: jax.jit(jax.vmap(*a)), lambda f, axes: jax.pmap(f, in_axes=axes)],
    ids=["vmap", "pmap"],
)
def test_batches_and_a_bad_row_spoils_no_other(model, image, out, transform):
    batch = transform(fa.predict, (None, 0, 0))(model, np.stack([image] * 2), np.stack([BOX, BOX * np.nan]))
    assert distance(np.asarray(batch.points)[0], out.points) < 0.05
    assert_allclose(batch.confidence, [out.confidence, 0], atol=1e-2)


@pytest.mark.parametrize("how", ["shard_map", "explicit"])
@pytest.mark.parametrize("model", slow_but(["learned", "sdm"], bundled_names()), indirect=True)
@pytest.mark.long
def test_takes_a_sharded_batch(model, image, out, how):
    mesh, function = (
        jax.make_mesh((2,), ("faces",), (jax.sharding.AxisType.Explicit,)),
        jax.vmap(fa.predict, (None, 0, 0)),
    )
    rows = jax.P("faces")
    batch = jax.device_put((np.stack([image] * 2), np.stack([BOX] * 2)), jax.NamedSharding(mesh, rows))
    if how == "shard_map":
        function = jax.shard_map(function, mesh=mesh, in_specs=(jax.P(), rows, rows), out_specs=rows)
    points = jax.jit(function)(model, *batch).points
    assert points.sharding.spec[0] == "faces" and distance(np.asarray(points)[1], out.points) < 0.05


@jax.jit
@functools.partial(jax.grad, argnums=(0, 1))
def gradients(model, image, box):
    out = fa.predict(model, image, box)
    return out.points.sum() + out.confidence


@pytest.mark.parametrize("model", slow_but(["learned"], bundled_names()), indirect=True)
@pytest.mark.long
def test_gradients_reach_the_image_and_the_model(model, image):
    of_model, of_image = gradients(model, image, BOX)
    assert np.abs(of_image).max() > 0 and optax.tree.norm(of_model) > 0
    chex.assert_tree_all_finite(
        [of_model, gradients(model, 0 * image, BOX), gradients(model, image, 0 * BOX)]
    )


@pytest.mark.parametrize("model", slow_but(["learned"], bundled_names()), indirect=True)
@pytest.mark.long
def test_the_gradient_on_a_flat_or_faint_image_stays_near_a_faces(model, image):
    noise = np.random.default_rng(0).normal(size=image.shape).astype("f4")
    flat = [0 * image, 0 * image + 128, 128 + 0.01 * noise, 128 + noise, 128 + 5 * noise]
    faint = [128 + 0.001 * image, 128 + 0.03 * image, 1e-3 * image, 1e-6 * image]
    on_face, *others = (np.linalg.norm(gradients(model, each, BOX)[1]) for each in [image, *flat, *faint])
    assert max(others) <= 100 * on_face


@pytest.mark.slow
def test_the_gradient_on_a_face_is_the_true_one(image):
    model, direction = fa.load("sdm"), cv2.GaussianBlur(image - np.roll(image, 2, 1), (0, 0), 2)
    ahead, behind = (predict(model, image + step * direction, BOX) for step in (0.005, -0.005))
    slope = ((ahead.points - behind.points).sum() + ahead.confidence - behind.confidence) / 0.01
    assert np.sum(gradients(model, image, BOX)[1] * direction) == pytest.approx(float(slope), rel=0.05)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_an_accelerators_export_has_no_idle_loops_and_no_backends_own_draws(model, image, platform):
    program = jax.export.export(predict, platforms=[platform])(model, image, BOX).mlir_module()
    # A stage may loop over replicator steps, the lasso's steps or its passes.
    loops = 0 if model.method == "sdm" else len(model.aligner.stages)
    assert program.count("stablehlo.while") <= loops
    assert "optimization_barrier" not in program and "rng_bit_generator" not in program


def test_a_networks_layers_keep_the_default_precision(image):
    program = jax.export.export(predict, platforms=["tpu"])(fa.load("learned"), image, BOX).mlir_module()
    assert "convolution" in program and "HIGHEST" not in program


def test_exports_and_never_calls_the_host(model, image, out):
    exported = jax.export.deserialize(jax.export.export(predict)(model, image, BOX).serialize())
    assert "callback" not in exported.mlir_module()
    assert distance(exported.call(model, image, BOX).points, out.points) < 0.05


@pytest.mark.parametrize(
    "box", [(5, 5, 5, 5), (90, 90, 20, 20), (0, 0, 50, np.nan), (0, 0, np.inf, 50), (900, 900, 990, 990)]
)
def test_a_bad_box_gives_confidence_zero(model, image, box):
    out = predict(model, image, np.float32(box))
    assert out.confidence == 0
    chex.assert_tree_all_finite(out)


def test_bad_pixels_and_points_give_confidence_zero(model, image, out):
    holed = image.copy()
    holed[120, 130] = np.nan
    bad_points = (0 * out.points + 50, out.points.at[3, 0].set(np.nan))
    for bad in [predict(model, holed, BOX), *(refine(model, image, points) for points in bad_points)]:
        assert bad.confidence == 0
        chex.assert_tree_all_finite(bad)


def test_no_face_gives_low_confidence(model, image):
    for faceless in (0 * image, np.random.default_rng(0).uniform(0, 255, image.shape).astype("f4")):
        assert predict(model, faceless, BOX).confidence < 0.1


def test_bad_shapes_raise_at_trace_time(model, image):
    for bad_image in (image[0], np.zeros((9, 9, 2)), np.zeros((2, 9, 9, 3)), np.zeros((0, 9))):
        with pytest.raises(ValueError, match="image must be"):
            predict(model, bad_image, BOX)
    with pytest.raises(ValueError, match="box must have shape"):
        predict(model, image, BOX[:3])
    with pytest.raises(ValueError, match="points must have shape"):
        refine(model, image, np.zeros((5, 2)))


def test_traces_once_and_takes_a_key(model, image, out):
    chex.clear_trace_counter()
    keyed = jax.jit(chex.assert_max_traces(fa.trace, 1))
    first, second = (
        keyed(jax.tree.map(jnp.copy, model), image, BOX, jax.random.key(seed)) for seed in (1, 2)
    )
    assert len(first) == len(model.aligner.stages)
    assert distance(first[-1]["shape"], out.points) < 1
    assert np.array_equal(first[0]["shape"], second[0]["shape"]) == (model.method != "cfss")


def test_works_in_64_bit_mode(model, image):
    with enable_x64():
        out = jax.eval_shape(fa.predict, model, image.astype("f8"), BOX.astype("f8"))
    chex.assert_type([out.points, out.confidence], jnp.float32)


class TestVariants(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_a_one_pixel_image_gives_finite_points(self):
        out = self.variant(fa.predict)(fa.load("sdm"), np.ones((1, 1, 1), "u1"), np.float32([-1, -1, 1, 1]))
        chex.assert_tree_all_finite(out)
        assert_array_equal(out.points.shape, (68, 2))


def test_importing_and_loading_have_no_side_effects():
    program = """
import sys, warnings, jax, jax._src.xla_bridge as bridge
before = dict(jax.config.values)
from facealign_jax import *
from PIL import Image
load(), load("sdm"), load("detector"), Tracker()
with warnings.catch_warnings(record=True) as caught:
    warnings.warn_explicit("", Image.DecompressionBombWarning, Image.__file__, 1, "PIL.Image")
assert caught
assert before == {name: jax.config.values[name] for name in before}
assert not bridge.backends_are_initialized() and "matplotlib" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_a_loaded_model_moves_to_the_device_once_even_if_a_trace_first_uses_it():
    model = fa.load("learned_fast")
    jax.eval_shape(lambda points: fa.head_pose(model, points), np.zeros((68, 2), "f4"))
    jax.eval_shape(lambda: jax.tree.leaves(model))
    leaves = jax.tree.leaves(model)
    assert all(isinstance(leaf, jax.Array) and not isinstance(leaf, jax.core.Tracer) for leaf in leaves)
    assert all(map(operator.is_, leaves, jax.tree.leaves(model)))


def test_embedding_needs_neither_opencv_nor_pillow():
    program = """
import sys
sys.modules.update(cv2=None, PIL=None, av=None)
import jax, numpy as np, facealign_jax as fa
for name in ("default", "cfss", "osrd"):
    jax.eval_shape(fa.predict, fa.load(name), np.zeros((99, 88, 3), "u1"), np.zeros(4))
fa.srd.four_steps, fa.cfss.search, fa.solvers.lasso, fa.extend.FEATURES, fa.save, fa.refine, fa.head_pose
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_shapes_in_the_annotations_are_true():
    program = """
import jax, jaxtyping, numpy as np
rooms = [f"facealign_jax.{room}" for room in ("core.geometry", "solvers", "core.features", "core.backbones")]
rooms += ["facealign_jax.core.kernels", "facealign_jax.core.layers"]
with jaxtyping.install_import_hook([*rooms, "facealign_jax.srd.algorithms"], "beartype.beartype"):
    import facealign_jax as fa
    from facealign_jax.model.files import bundled_names
# A file's arrays are NumPy's until their first use, and the annotations are those of JAX's.
from facealign_jax.model import files as model_files
read = model_files.read_flat
placed = lambda value: jax.device_put(value) if hasattr(value, "shape") else value
model_files.read_flat = lambda path: {name: placed(value) for name, value in read(path).items()}
for name in bundled_names():
    jax.eval_shape(fa.predict, fa.load(name), np.zeros((99, 88, 3), "u1"), np.zeros(4))
key, s, a, patterns = jax.random.key(0), np.zeros((9, 4)), np.zeros((9, 6)), np.eye(2, dtype=bool)
jax.eval_shape(lambda s, a: fa.srd.regress(fa.srd.four_steps(key, s, a), a), s, a)
jax.eval_shape(lambda s, a, p: fa.srd.regress(fa.srd.seven_steps(key, s, a, a[:5], a, p), a), s, a, patterns)
"""
    done = subprocess.run([sys.executable, "-B", "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
