"""Each stage re-crops the face, makes its learned map, and steps the shape across it.

A landmark carries a *state* vector from step to step. A step adds what the map shows at the landmark, passes
messages between the landmarks, which is where the shape prior lives, and moves each by its state.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray
from ml_collections import ConfigDict

from facealign_jax.cascade.stages import Results
from facealign_jax.core.backbones import DETAIL_VALUES, Backbone, LearnedExtractor
from facealign_jax.core.features import Crop
from facealign_jax.core.geometry.canvas import CANVAS_PX, Canvas
from facealign_jax.core.geometry.similarity import Shape, Similarity, extent, fit_similarity, similarity
from facealign_jax.core.kernels import mean_last
from facealign_jax.core.layers import KeyStream, Linear, random_linear, rms_norm
from facealign_jax.core.pytrees import record, static

# In face units, so that the layers work with numbers near 1: an offset for each value of a state, and a turn.
_STYLE_OFFSET, _TURN = 0.005, 0.1

States = Float[Array, "landmarks width"]

# A typical move in face units, so that the layers work with numbers near 1.
_MOVE = 0.05
# In squared face units: the landmarks that start out mixing with one another.
_NEIGHBOURS = 0.03
_CONFIDENCE_WIDTH = 32


@record
class Styles:
    """`moves` give each set's offsets from the landmarks' states, and `gate` gives the logits of their shares.

    Data sets put the same landmark in slightly different places. Each gets its own offsets in training, so that
    the network needn't guess the set from the look of a photo. A prediction blends them by how unusual the shape
    is, as one set may have all the turned heads.
    """

    moves: Float[Array, "data_sets 2 landmarks width"]
    gate: Linear

    @classmethod
    def zeros(cls, data_sets: int, landmarks: int, width: int) -> "Styles":
        gate = Linear(jnp.zeros((1, data_sets), jnp.float32), jnp.zeros(data_sets, jnp.float32))
        return cls(jnp.zeros((data_sets, 2, landmarks, width), jnp.float32), gate)

    def shares(self, from_mean: Shape) -> Float[Array, " data_sets"]:
        """Gives each set's share for a shape that lies so far from the mean shape."""
        distance = jnp.sqrt(2 * mean_last(from_mean.ravel() ** 2) + 1e-8)
        return jax.nn.softmax(self.gate.weights[0] * (distance / _TURN - 1) + self.gate.bias)

    def offsets(self, states: Float[Array, "landmarks width"], shares: Float[Array, " data_sets"]) -> Shape:
        """Blends the sets' offsets from the mean style."""
        moves = sum((share - 1 / len(shares)) * own for share, own in zip(shares, self.moves, strict=True))
        return _STYLE_OFFSET * states.shape[1] * mean_last(moves * states[None]).T


@record
class Step:
    """`embedding` and `moves` are each landmark's own bias and output layer."""

    read: Linear
    embedding: Float[Array, "1 landmarks width"]
    token_mixing: Float[Array, "landmarks landmarks"]
    expand: Linear
    contract: Linear
    moves: Float[Array, "2 landmarks width"]
    shared_move: Linear

    def __call__(self, states: States, descriptors: Array, offsets: Shape) -> tuple[States, Shape]:
        """Gives the new states and the moves. `offsets` are from the mean shape."""
        seen = self.read(jnp.concatenate([descriptors, offsets / _MOVE], axis=1))
        states = rms_norm(states + jax.nn.relu(seen + self.embedding[0]))
        messages = jnp.concatenate([states, self.token_mixing @ states], axis=1)
        states += self.contract(jax.nn.relu(self.expand(messages)))
        own_moves = states.shape[1] * mean_last(self.moves * states[None])
        return states, _MOVE * (self.shared_move(states) + own_moves.T)


class Descent(NamedTuple):
    """Each step's shape in the crop's face units, and the last states."""

    shapes: Float[Array, "steps landmarks 2"]
    states: States


@record
class LearnedStage:
    """A stage of the network. Only the last one's heads are trained.

    Attributes:
        fill_crop: Whether the crop follows the shape's extent, and not the mean shape's fit to it.
        detail: Whether the last step reads fine histograms too.
        precision_head: For training, says how far off each point may be, and in which direction.
    """

    extractor: LearnedExtractor
    mean_shape: Shape
    steps: tuple[Step, ...]
    occlusion_head: Linear
    confidence_features: Linear
    confidence_head: Linear
    fill_crop: bool = static(default=False)
    detail: bool = static(default=False)
    precision_head: Linear | None = None
    styles: Styles | None = None

    def __call__(self, canvas: Canvas, shape: Shape, key: PRNGKeyArray) -> Results:
        pose = self.pose(shape)
        shapes, states = self.descend(self.extractor.crop(canvas, pose), pose.inverse()(shape))
        shape = shapes[-1]
        if self.styles is not None:
            shape += self.styles.offsets(states, self.styles.shares(shape - self.mean_shape))
        occlusion, confidence = self.logits(states)
        return {"shape": pose(shape), "occlusion_logits": occlusion, "confidence_logit": confidence}

    def pose(self, shape: Shape) -> Similarity:
        """Gives the transform from the face units of an upright crop around the shape to the canvas."""
        pose = fit_similarity(self.mean_shape, shape)
        if not self.fill_crop:
            return pose
        # A profile is narrow, so the mean shape's fit to it is too small to hold it.
        own, usual = extent(pose.inverse()(shape)), extent(self.mean_shape)
        scale = (own[2:] - own[:2]).max() / (usual[2:] - usual[:2]).max()
        return Similarity(scale * pose.a, scale * pose.b, pose((own[:2] + own[2:]) / 2))

    def descend(
        self, crop: Crop, start: Shape, hold: Callable[[Array], Array] = lambda shape: shape
    ) -> Descent:
        """Takes the steps. Training passes `stop_gradient` as `hold`, so that each answers for its own move."""
        dense_map, shapes = self.extractor.backbone(crop), [start]
        states = jnp.zeros_like(self.steps[0].embedding[0])
        for number, step in enumerate(self.steps, 1):
            shape = hold(shapes[-1])
            descriptors = [self.extractor.describe(dense_map, shape)]
            if self.detail and number == len(self.steps):
                descriptors.append(self.extractor.describe_detail(crop, shape))
            states, moves = step(states, jnp.concatenate(descriptors, axis=1), shape - self.mean_shape)
            shapes.append(shape + moves)
        return Descent(jnp.stack(shapes[1:]), states)

    def logits(self, states: States) -> tuple[Float[Array, " landmarks"], Float[Array, ""]]:
        """Gives the logits that each point is hidden, and that the face is aligned."""
        confidence = self.confidence_head(jax.nn.relu(self.confidence_features(states)).mean(0))[0]
        return self.occlusion_head(states)[:, 0], confidence


def random_stage(
    keys: KeyStream, backbone: type[Backbone], settings: ConfigDict, mean_shape: Shape
) -> LearnedStage:
    """Draws a stage that leaves the shape nearly where it is."""
    landmarks, width = len(mean_shape), settings.width
    nearness = jax.nn.softmax(-jnp.sum((mean_shape[:, None] - mean_shape[None]) ** 2, axis=-1) / _NEIGHBOURS)
    sizes = settings.face_px, settings.crop_px, settings.grid
    extractor = LearnedExtractor(backbone.random(next(keys), settings), *sizes)
    canvas = jax.ShapeDtypeStruct((CANVAS_PX, CANVAS_PX), jnp.float32)
    channels = jax.eval_shape(extractor.dense_map, canvas, similarity()).shape[-1]

    def random_step(is_last: bool) -> Step:
        inputs = settings.grid**2 * channels + DETAIL_VALUES * (settings.detail and is_last) + 2
        return Step(
            read=random_linear(keys, inputs, width),
            embedding=0.5 * jax.random.normal(next(keys), (1, landmarks, width), jnp.float32),
            token_mixing=nearness + random_linear(keys, landmarks, landmarks, 0.3).weights,
            expand=random_linear(keys, 2 * width, 2 * width),
            contract=random_linear(keys, 2 * width, width, 0.5),
            moves=jnp.zeros((2, landmarks, width), jnp.float32),
            shared_move=random_linear(keys, width, 2, 0.01),
        )

    return LearnedStage(
        extractor,
        mean_shape,
        steps=tuple(random_step(number == settings.steps - 1) for number in range(settings.steps)),
        occlusion_head=random_linear(keys, width, 1, 0.1),
        confidence_features=random_linear(keys, width, _CONFIDENCE_WIDTH),
        confidence_head=random_linear(keys, _CONFIDENCE_WIDTH, 1, 0.1),
        fill_crop=settings.fill_crop,
        detail=settings.detail,
    )
