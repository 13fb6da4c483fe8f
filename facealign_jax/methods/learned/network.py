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

from facealign_jax.features.learned import Backbone, LearnedExtractor
from facealign_jax.geometry.canvas import CANVAS_PX, Canvas
from facealign_jax.geometry.similarity import Shape
from facealign_jax.kernels import mean_last
from facealign_jax.layers import KeyStream, Linear, random_linear, rms_norm
from facealign_jax.methods.cascade import Results
from facealign_jax.methods.encoder import AlignedCrop, aligned_crop
from facealign_jax.pytrees import record

States = Float[Array, "landmarks width"]

# A typical move in face units, so that the layers work with numbers near 1.
_MOVE = 0.05
# In squared face units: the landmarks that start out mixing with one another.
_NEIGHBOURS = 0.03
_CONFIDENCE_WIDTH = 32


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
    """Each step's shape in face units, and the logits that each point is covered and that the face is aligned."""

    shapes: Float[Array, "steps landmarks 2"]
    occlusion: Float[Array, " landmarks"]
    confidence: Float[Array, ""]


@record
class LearnedStage:
    extractor: LearnedExtractor
    mean_shape: Shape
    steps: tuple[Step, ...]
    occlusion_head: Linear
    confidence_features: Linear
    confidence_head: Linear

    def __call__(self, canvas: Canvas, shape: Shape, key: PRNGKeyArray) -> Results:
        crop = self.crop(canvas, shape)
        shapes, occlusion, confidence = self.descend(crop)
        return {"shape": crop.pose(shapes[-1]), "occlusion_logits": occlusion, "confidence_logit": confidence}

    def crop(self, canvas: Canvas, shape: Shape) -> AlignedCrop:
        return aligned_crop(self.extractor, self.mean_shape, canvas, shape)

    def descend(self, crop: AlignedCrop, hold: Callable[[Array], Array] = lambda shape: shape) -> Descent:
        """Takes the steps. Training passes `stop_gradient` as `hold`, so that each answers for its own move."""
        shapes, states = [crop.shape], jnp.zeros_like(self.steps[0].embedding[0])
        for step in self.steps:
            shape = hold(shapes[-1])
            states, moves = step(
                states, self.extractor.describe(crop.dense_map, shape), shape - self.mean_shape
            )
            shapes.append(shape + moves)
        confidence = self.confidence_head(jax.nn.relu(self.confidence_features(states)).mean(0))[0]
        return Descent(jnp.stack(shapes[1:]), self.occlusion_head(states)[:, 0], confidence)


def random_stage(
    keys: KeyStream, backbone: type[Backbone], settings: ConfigDict, mean_shape: Shape
) -> LearnedStage:
    """Draws a stage that leaves the shape nearly where it is."""
    landmarks, width = len(mean_shape), settings.width
    nearness = jax.nn.softmax(-jnp.sum((mean_shape[:, None] - mean_shape[None]) ** 2, axis=-1) / _NEIGHBOURS)
    extractor = LearnedExtractor(
        backbone.random(next(keys), settings), settings.face_px, settings.crop_px, settings.grid
    )
    canvas = jax.ShapeDtypeStruct((CANVAS_PX, CANVAS_PX), jnp.float32)
    channels = jax.eval_shape(aligned_crop, extractor, mean_shape, canvas, mean_shape).dense_map.shape[-1]

    def random_step() -> Step:
        return Step(
            read=random_linear(keys, settings.grid**2 * channels + 2, width),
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
        steps=tuple(random_step() for _ in range(settings.steps)),
        occlusion_head=random_linear(keys, width, 1, 0.1),
        confidence_features=random_linear(keys, width, _CONFIDENCE_WIDTH),
        confidence_head=random_linear(keys, _CONFIDENCE_WIDTH, 1, 0.1),
    )
