"""Each stage re-crops the face, makes its learned map, and steps the shape across it.

A landmark carries a *state* vector from step to step. A step adds what the map shows at the landmark, lets the
landmarks hear from one another, which is where the shape prior lives, and moves each by its state.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray
from ml_collections import ConfigDict

from facealign_jax.features.learned import LearnedView, random_levels
from facealign_jax.geometry.canvas import Canvas
from facealign_jax.geometry.similarity import Shape
from facealign_jax.methods.encoder import Look, look_at
from facealign_jax.methods.samples import Columns
from facealign_jax.pytrees import record
from facealign_jax.solvers.layers import Keys, random_linear, unit_variance
from facealign_jax.solvers.ridge import Linear

States = Float[Array, "landmarks width"]

# A typical move in face units, so that the layers work with numbers near 1.
_MOVE = 0.05


@record
class Step:
    """`links` mixes the landmarks. `identities` and `moves` are each landmark's own bias and output layer."""

    read: Linear
    identities: Float[Array, "1 landmarks width"]
    links: Float[Array, "landmarks landmarks"]
    expand: Linear
    contract: Linear
    moves: Float[Array, "2 landmarks width"]
    shared_move: Linear

    def __call__(self, states: States, descriptors: Array, offsets: Shape) -> tuple[States, Shape]:
        """The new states and the moves. `offsets` are from the mean shape."""
        seen = self.read(jnp.concatenate([descriptors, offsets / _MOVE], axis=1))
        states = unit_variance(states + jax.nn.relu(seen + self.identities[0]))
        heard = jnp.concatenate([states, self.links @ states], axis=1)
        states += self.contract(jax.nn.relu(self.expand(heard)))
        own_moves = (self.moves * states[None]) @ jnp.ones(states.shape[1], states.dtype)
        return states, _MOVE * (self.shared_move(states) + own_moves.T)


class Descent(NamedTuple):
    """Each step's shape in face units, and the log-odds that each point is hidden and that all is well."""

    shapes: Float[Array, "steps landmarks 2"]
    hidden: Float[Array, " landmarks"]
    aligned: Float[Array, ""]


@record
class LearnedStage:
    view: LearnedView
    mean_shape: Shape
    steps: tuple[Step, ...]
    hidden: Linear
    doubts: Linear
    aligned: Linear

    def __call__(self, canvas: Canvas, shape: Shape, key: PRNGKeyArray, face: ArrayLike) -> Columns:
        look = self.look(canvas, shape)
        shapes, hidden, aligned = self.descend(look)
        return {"shape": look.pose(shapes[-1]), "hidden_log_odds": hidden, "aligned_log_odds": aligned}

    def look(self, canvas: Canvas, shape: Shape) -> Look:
        return look_at(self.view, self.mean_shape, canvas, shape)

    def descend(self, look: Look, hold: Callable[[Array], Array] = lambda shape: shape) -> Descent:
        """Training passes `stop_gradient` as `hold`, so that a step is not blamed for where the next looks."""
        shapes, states = [look.shape], jnp.zeros_like(self.steps[0].identities[0])
        for step in self.steps:
            shape = hold(shapes[-1])
            states, moves = step(states, self.view.describe(look.dense_map, shape), shape - self.mean_shape)
            shapes.append(shape + moves)
        aligned = self.aligned(jax.nn.relu(self.doubts(states)).mean(0))[0]
        return Descent(jnp.stack(shapes[1:]), self.hidden(states)[:, 0], aligned)


def random_stage(keys: Keys, settings: ConfigDict, mean_shape: Shape) -> LearnedStage:
    """A stage that leaves the shape nearly where it is."""
    landmarks, width = len(mean_shape), settings.width
    nearness = jax.nn.softmax(-jnp.sum((mean_shape[:, None] - mean_shape[None]) ** 2, axis=-1) / 0.03)

    def random_step() -> Step:
        return Step(
            read=random_linear(keys, settings.grid**2 * settings.channels + 2, width),
            identities=0.5 * jax.random.normal(next(keys), (1, landmarks, width), jnp.float32),
            links=nearness + random_linear(keys, landmarks, landmarks, 0.3).weights,
            expand=random_linear(keys, 2 * width, 2 * width),
            contract=random_linear(keys, 2 * width, width, 0.5),
            moves=jnp.zeros((2, landmarks, width), jnp.float32),
            shared_move=random_linear(keys, width, 2, 0.01),
        )

    levels = random_levels(keys, settings.levels, settings.channels, settings.depth)
    view = LearnedView(levels, settings.face_px, settings.crop_px, settings.grid)
    steps = tuple(random_step() for _ in range(settings.steps))
    hidden, doubts = random_linear(keys, width, 1, 0.1), random_linear(keys, width, 32)
    return LearnedStage(view, mean_shape, steps, hidden, doubts, random_linear(keys, 32, 1, 0.1))
