"""The learned aligner. Its last stage may run again on the mirrored face, which makes other mistakes."""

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
    """`passes` is how often the last stage runs. `mirror` is the scheme's, or empty if training didn't mirror."""

    stages: tuple[LearnedStage, ...]
    passes: int = static()
    mirror: Indices = static()
    polish: Polish | None


def predict(learned: Learned, canvas: Canvas, shape: Shape, key: PRNGKeyArray, first_stage: int) -> Alignment:
    def last_stage(canvas: Canvas, shape: Shape, key: PRNGKeyArray, face: ArrayLike) -> Columns:
        """Each pass starts where the one before ended, and the last two are averaged."""

        def one_pass(shape: Shape, mirrored: Array) -> tuple[Shape, Columns]:
            found = _maybe_mirrored(learned, mirrored, canvas, shape, key)
            return found["shape"], found

        mirrored = (np.arange(learned.passes) % 2 == 1) & bool(learned.mirror)
        return jax.tree.map(lambda passes: passes[-2:].mean(0), jax.lax.scan(one_pass, shape, mirrored)[1])

    stages: tuple[Stage, ...] = learned.stages if learned.passes == 1 else (*learned.stages[:-1], last_stage)
    result = run_stages(stages[first_stage:], canvas, shape, key)
    hidden, aligned = (
        jax.nn.sigmoid(result.stages[-1][f"{name}_log_odds"]) for name in ("hidden", "aligned")
    )
    shape = result.shape if learned.polish is None else learned.polish(canvas, result.shape, hidden, key)
    return Alignment(shape, (*result.stages[:-1], result.stages[-1] | {"shape": shape}), hidden, aligned)


def _maybe_mirrored(
    learned: Learned, mirrored: Array, canvas: Canvas, shape: Shape, key: PRNGKeyArray
) -> Columns:
    order = jnp.where(mirrored, np.array(learned.mirror or range(len(shape))), np.arange(len(shape)))

    def flip(shape: Shape) -> Shape:
        return shape.at[:, 0].set(jnp.where(mirrored, CANVAS_PX - 1 - shape[:, 0], shape[:, 0]))[order]

    found = learned.stages[-1](stored(jnp.where(mirrored, canvas[:, ::-1], canvas)), flip(shape), key, -1)
    return found | {"shape": flip(found["shape"]), "hidden_log_odds": found["hidden_log_odds"][order]}
