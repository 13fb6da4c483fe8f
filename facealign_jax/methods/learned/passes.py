"""The learned aligner. Its last stage may run again, mirrored and zoomed, and so make other mistakes."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from facealign_jax.fusion import stored
from facealign_jax.geometry.canvas import CANVAS_PX, Canvas
from facealign_jax.geometry.schemes import Indices
from facealign_jax.geometry.similarity import Shape
from facealign_jax.methods.cascade import Alignment, Stage, run_stages
from facealign_jax.methods.learned.network import LearnedStage
from facealign_jax.methods.learned.polish import Polish
from facealign_jax.methods.samples import Columns
from facealign_jax.pytrees import record, static


@record
class Learned:
    """The last stage runs once for each of `zooms`. `mirror` is the scheme's, or empty without mirroring."""

    stages: tuple[LearnedStage, ...]
    zooms: tuple[float, ...] = static()
    mirror: Indices = static()
    polish: Polish | None


def predict(learned: Learned, canvas: Canvas, shape: Shape, key: PRNGKeyArray, first_stage: int) -> Alignment:
    def last_stage(canvas: Canvas, shape: Shape, key: PRNGKeyArray, face: ArrayLike) -> Columns:
        """Each pass starts where the one before ended, and the last two are averaged."""

        def advance(shape: Shape, how: tuple[Array, Array]) -> tuple[Shape, Columns]:
            found = _one_pass(learned, *how, canvas, shape, key)
            return found["shape"], found

        mirrored = (np.arange(len(learned.zooms)) % 2 == 1) & bool(learned.mirror)
        _, passes = jax.lax.scan(advance, shape, (jnp.float32(learned.zooms), jnp.asarray(mirrored)))
        return jax.tree.map(lambda values: values[-2:].mean(0), passes)

    stages: tuple[Stage, ...] = learned.stages
    if learned.zooms != (1,):
        stages = (*stages[:-1], last_stage)
    result = run_stages(stages[first_stage:], canvas, shape, key)
    hidden, aligned = (
        jax.nn.sigmoid(result.stages[-1][f"{name}_log_odds"]) for name in ("hidden", "aligned")
    )
    shape = result.shape if learned.polish is None else learned.polish(canvas, result.shape, hidden, key)
    return Alignment(shape, (*result.stages[:-1], result.stages[-1] | {"shape": shape}), hidden, aligned)


def _one_pass(
    learned: Learned, zoom: Array, mirrored: Array, canvas: Canvas, shape: Shape, key: PRNGKeyArray
) -> Columns:
    order = jnp.where(mirrored, np.array(learned.mirror or range(len(shape))), np.arange(len(shape)))

    def flip(shape: Shape) -> Shape:
        return shape.at[:, 0].set(jnp.where(mirrored, CANVAS_PX - 1 - shape[:, 0], shape[:, 0]))[order]

    # A crop makes the face as large as the mean shape.
    stage = dataclasses.replace(learned.stages[-1], mean_shape=zoom * learned.stages[-1].mean_shape)
    found = stage(stored(jnp.where(mirrored, canvas[:, ::-1], canvas)), flip(shape), key, -1)
    return found | {"shape": flip(found["shape"]), "hidden_log_odds": found["hidden_log_odds"][order]}
