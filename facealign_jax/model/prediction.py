"""A trained model, and the pure functions that apply it to an image."""

import json
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

from facealign_jax.cascade.confidence import Verifier
from facealign_jax.cascade.sdm import Sdm
from facealign_jax.cascade.stages import Aligner, Alignment, Results
from facealign_jax.cfss.stage import Cfss
from facealign_jax.core.geometry.boxes import BoxMap
from facealign_jax.core.geometry.canvas import Canvas, canvas_frame, draw_canvas, place_in_box
from facealign_jax.core.geometry.crops import (
    as_array_image,
    image_bounds,
    image_mean,
    over_white,
)
from facealign_jax.core.geometry.head_pose import PoseMap, pose_angles
from facealign_jax.core.geometry.schemes import Scheme
from facealign_jax.core.geometry.similarity import (
    Box,
    Shape,
    Similarity,
    fit_similarity,
    outside,
    similarity,
)
from facealign_jax.core.kernels import unfused
from facealign_jax.core.platforms import auto_sharded
from facealign_jax.core.pytrees import loadable, static
from facealign_jax.core.registry import Registry
from facealign_jax.detector.detection import (
    MIN_FACE,
    Detections,
    Detector,
    are_faces,
    detect,
)
from facealign_jax.learned.aligner import Learned
from facealign_jax.srd.occlusion import Osrd
from facealign_jax.srd.stage import Srd
from facealign_jax.transfer.head import TransferHead

METHODS: Registry[type[Aligner]] = Registry("method", sdm=Sdm, srd=Srd, osrd=Osrd, cfss=Cfss, learned=Learned)

# `refine` starts a little toward the mean shape. What no stage corrects would otherwise build up, call by call.
_KEPT_DETAIL = 0.8
# Every face starts from the same candidates, so the draw matters a little. This one did best in validation.
_DEFAULT_SEED = 2
# The results of a stage that are shapes, and so move from the canvas to the image.
_SHAPE_RESULTS = ("shape", "drawn", "regressed")


@loadable
class Model:
    """A pytree of everything that `predict` needs.

    A transferred model keeps the aligner, verifier and pose map of its initial model. Its `heads` lead from their
    landmarks to its own. A model that learnt from another kind of box than the built-in detector's has a
    `box_map`, which converts that detector's.
    """

    method: str = static()
    config_json: str = static()
    scheme: Scheme
    mean_shape: Shape
    mean_face_3d: Float[Array, "landmarks 3"]
    aligner: Annotated[Aligner, METHODS]
    verifier: Verifier | None
    refine_from: int = static()
    pose_map: PoseMap | None = None
    heads: tuple[TransferHead, ...] = ()
    box_map: BoxMap | None = None

    @property
    def config(self) -> dict[str, Any]:
        """The config that the model was trained with."""
        return json.loads(self.config_json)

    @property
    def knows_faces(self) -> bool:
        """Whether its confidence tells faces from other things. A verifier knows no more than a detector."""
        return self.verifier is None

    def __repr__(self) -> str:
        return f"Model({self.method}, {self.scheme.size} landmarks)"


class Prediction(NamedTuple):
    """One aligned face.

    Attributes:
        points: `(x, y)` in the image, 0-based, with pixel centres at integers.
        confidence: The probability that this is a face, well aligned.
        occlusion: The probability that each point is hidden: covered, on the far side of the head, or outside
            the image. It is `None` from a model that cannot tell.
    """

    points: Float[Array, "landmarks 2"]
    confidence: Float[Array, ""]
    occlusion: Float[Array, " landmarks"] | None


jax.export.register_namedtuple_serialization(Prediction, serialized_name="facealign_jax.Prediction")


def predict(
    model: Model, image: ArrayLike, box: ArrayLike, key: PRNGKeyArray | None = None, roll: ArrayLike = 0.0
) -> Prediction:
    """Aligns the face in a box.

    Args:
        model: From `load`.
        image: `[H, W]`, or RGB(A) `[H, W, C]`, of any integer or float type and range.
        box: `(x0, y0, x1, y1)` from any detector, or of the model's own kind if it has a `box_map`. An empty
            or non-finite one gives confidence 0.
        key: Varies the draws of a method that samples. Without one they are the same in every call.
        roll: About how far the face is turned clockwise, in degrees. It has to be right to within about 30.
    """
    return _from_box(model, image, box, key, roll)[0]


def refine(model: Model, image: ArrayLike, points: ArrayLike, key: PRNGKeyArray | None = None) -> Prediction:
    """Aligns as `predict` does, but starts from points that are near the face, and skips the coarse stages."""
    box, shape = _start_near(model.mean_shape, _as_coordinates("points", points, model.mean_shape.shape))
    return _align(model, as_array_image(image), box, 0.0, shape, key)[0]


def trace(
    model: Model, image: ArrayLike, box: ArrayLike, key: PRNGKeyArray | None = None, roll: ArrayLike = 0.0
) -> tuple[Results, ...]:
    """Returns what each stage of `predict` found: its `shape` in the image, and the method's own workings.

    CFSS gives its candidates as `drawn` and as `regressed`, and their `weights`. SRD gives the `appearance`
    that it read and its sparse `codes`, and OSRD also its `occlusion_codes`, by pattern and atom.
    """
    return _from_box(model, image, box, key, roll)[1]


def head_pose(model: Model, points: ArrayLike) -> Float[Array, "3"]:
    """Estimates yaw, pitch and roll in degrees.

    Each is positive as the viewer sees the nose turn right, the nose turn up, and the head tilt clockwise.
    Zero is that of the measured poses that the model was fitted to or, without any, its training faces' average.
    """
    shape = _as_coordinates("points", points, model.mean_shape.shape)
    return _head_pose(model.pose_map, model.heads, model.mean_face_3d, shape)


def align_canvas(
    model: Model, canvas: Canvas, shape: Shape, key: PRNGKeyArray, first_stage: int = 0
) -> Alignment:
    """Aligns the face on a canvas from this shape, with its confidence."""
    result = model.aligner(canvas, _before_heads(model.heads, shape), key, first_stage)
    if model.verifier is not None:
        result = result._replace(confidence=model.verifier(canvas, result.shape))
    for head in model.heads:
        result = head(canvas, result)
    return result


def _before_heads(heads: tuple[TransferHead, ...], shape: Shape) -> Array:
    """Guesses the aligner's own landmarks from a transferred model's."""
    for head in reversed(heads):
        shape = head.backward(shape)
    return shape


def _from_box(
    model: Model, image: ArrayLike, box: ArrayLike, key: PRNGKeyArray | None, roll: ArrayLike
) -> tuple[Prediction, tuple[Results, ...]]:
    start = _as_coordinates("box", box, (4,)), _as_coordinates("roll", roll, ())
    return _align(model, as_array_image(image), *start, None, key)


@jax.jit  # or a plain call would compile hundreds of operations one by one
@auto_sharded
def _align(
    model: Model, image: Array, box: Box, roll: ArrayLike, start: Shape | None, key: PRNGKeyArray | None
) -> tuple[Prediction, tuple[Results, ...]]:
    # Bad values are swapped for harmless ones, so that they put no NaN into a batch's loss or gradient.
    usable = _is_usable(box, image) & jnp.isfinite(roll)
    image = over_white(image) if image.shape[2:] == (4,) else image
    to_image = canvas_frame(jnp.where(usable, box, jnp.array([0, 0, 1, 1], jnp.float32)))
    canvas = draw_canvas(image, to_image)
    # Each stage crops the face upright by the shape that it is given, so only that has to turn.
    shape = place_in_box(similarity(angle=jnp.radians(jnp.where(usable, roll, 0)))(model.mean_shape))
    if start is not None:
        shape = jnp.where(usable, to_image.inverse()(jnp.where(usable, start, 0)), shape)
    usable &= jnp.isfinite(image_mean(canvas))
    canvas = unfused(jnp.where(usable, canvas, 0))

    # Threefry is the one generator whose draws are the same on every backend.
    key = jax.random.key(_DEFAULT_SEED, impl="threefry2x32") if key is None else key
    result = align_canvas(model, canvas, shape, key, 0 if start is None else model.refine_from)
    assert result.confidence is not None
    stages = tuple(_in_image(stage, to_image) for stage in result.stages)
    points, occlusion = to_image(result.shape), result.occlusion
    if occlusion is not None:
        occlusion = jnp.where(outside(points, image_bounds(image)), 1, occlusion)
    return Prediction(points, jnp.where(usable, result.confidence, 0), occlusion), stages


@jax.jit
@auto_sharded
def _start_near(mean_shape: Shape, shape: Shape) -> tuple[Box, Shape]:
    """Fits the mean shape to this one, and gives its box, and the shape moved a little toward it."""
    pose = fit_similarity(mean_shape, shape)
    half = jnp.hypot(pose.a, pose.b) / 2
    box = jnp.concatenate([pose.shift - half, pose.shift + half])
    return box, _KEPT_DETAIL * shape + (1 - _KEPT_DETAIL) * pose(mean_shape)


def _in_image(results: Results, to_image: Similarity) -> Results:
    return {name: to_image(value) if name in _SHAPE_RESULTS else value for name, value in results.items()}


@jax.jit
@auto_sharded
def _head_pose(pose_map: PoseMap | None, heads: tuple[TransferHead, ...], face: Array, shape: Shape) -> Array:
    return pose_angles(face, shape) if pose_map is None else pose_map(_before_heads(heads, shape))


def _is_usable(box: Box, image: Array) -> Bool[Array, ""]:
    """Whether the box has an area that float32 can hold, and touches the image. NaN fails every test."""
    height, width = image.shape[:2]
    sides = box[2:] - box[:2]
    touches = (box[2:] > -0.5) & (box[:2] < jnp.array([width, height]) - 0.5)
    return jnp.all(touches & (sides > 1e-3) & (sides < 1e9))


def _as_coordinates(name: str, values: ArrayLike, shape: tuple[int, ...]) -> Array:
    array = jnp.asarray(values, jnp.float32)
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {array.shape}; batch with jax.vmap")
    return array


def detect_and_predict(
    model: Model,
    detector: Detector,
    image: ArrayLike,
    max_faces: int = 4,
    min_face: float = MIN_FACE,
    key: PRNGKeyArray | None = None,
) -> Prediction:
    """Finds and aligns up to `max_faces` faces, best first. It gives what `predict` does, with a row for each.

    Empty slots come last, with confidence 0 and finite points that mean nothing. The arguments are those of
    `detect` and `predict`. Gradients flow through the alignment alone.
    """
    return _predict_detected(model, as_array_image(image), detect(detector, image, max_faces, min_face), key)


@jax.jit
@auto_sharded
def _predict_detected(model: Model, image: Array, found: Detections, key: PRNGKeyArray | None) -> Prediction:
    boxes, rolls, scores = map(jnp.asarray, found)
    boxes = jax.vmap(model.box_map)(boxes, rolls) if model.box_map else boxes
    faces = jax.vmap(lambda box, roll: predict(model, image, box, key, roll))(boxes, rolls)
    kept = are_faces(scores, faces.confidence if model.knows_faces else None)
    # An empty slot is known by its confidence, so that of a face is never quite 0.
    faces = faces._replace(confidence=jnp.where(kept, jnp.maximum(faces.confidence, 1e-6), 0))
    order = jax.lax.top_k(jnp.where(kept, scores, 0), len(kept))[1]
    return jax.tree.map(lambda values: values[order], faces)
