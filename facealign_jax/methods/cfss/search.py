"""Section 3.2: one stage of the search draws candidates, regresses them, and finds their centre."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from facealign_jax.geometry.canvas import Canvas
from facealign_jax.geometry.procrustes import Shapes
from facealign_jax.geometry.similarity import Shape, similarity
from facealign_jax.methods.cascade import Alignment, run_stages
from facealign_jax.methods.cfss.region import Neighbourhood, Posterior
from facealign_jax.methods.encoder import Encoder, Look
from facealign_jax.methods.regression import Regressor, regress
from facealign_jax.methods.samples import Columns
from facealign_jax.pytrees import record, static
from facealign_jax.solvers.replicator import affinity, dominant_set


@record
class ShapeSpace:
    """S: the training shapes after Procrustes analysis, and the face that each came from."""

    shapes: Shapes
    faces: Array


@record
class SearchStage:
    """One of the L stages.

    Attributes:
        region: P from the stage before. `None` is the uniform distribution.
        regressors: The K regressors of Eq. 2.
        beta: β of Eq. 4.
        candidates: N.
        iterations: T of Eq. 6. With 0, the weights stay equal.
        spread: Candidates start this share of the way from the centre to their shape. The paper has 1.
        pose_jitter: The deviation of a random shift of each candidate in face units, and half that of a turn.
    """

    space: ShapeSpace
    encoder: Encoder
    region: Posterior | Neighbourhood | None
    regressors: tuple[Regressor, ...]
    beta: Float[Array, ""]
    candidates: int = static()
    iterations: int = static()
    spread: float = static()
    pose_jitter: float = static()

    def __call__(self, canvas: Canvas, shape: Shape, key: PRNGKeyArray, face: ArrayLike) -> Columns:
        look = self.encoder.look(canvas, shape)
        drawn = self.draw_candidates(look, key, face)
        regressed = self.regress_candidates(look, drawn)
        centre, weights = sub_region_centre(regressed, self.beta, self.iterations)
        shapes = {"shape": centre, "drawn": drawn, "regressed": regressed}
        return {name: look.pose(points) for name, points in shapes.items()} | {"weights": weights}

    def draw_candidates(self, look: Look, key: PRNGKeyArray, face: ArrayLike) -> Shapes:
        """Step 1: N different shapes according to P, never the training face's own."""
        if self.spread == 0 and self.pose_jitter == 0:
            return look.shape[None]
        shapes = self.space.shapes
        pick, jitter = jax.random.split(key)
        # The N largest of log P plus Gumbel noise are a draw without replacement.
        scores = jax.random.gumbel(pick, (len(shapes),), jnp.float32)
        if self.region is not None:
            scores += self.region(look.shape.ravel(), self.encoder(look, look.shape))
        _, chosen = jax.lax.top_k(jnp.where(self.space.faces == face, -jnp.inf, scores), self.candidates)
        drawn = look.shape[None] + self.spread * (shapes[chosen] - look.shape[None])
        if not self.pose_jitter:
            return drawn
        moves = self.pose_jitter * jax.random.normal(jitter, (self.candidates, 3), jnp.float32)
        return jax.vmap(lambda move, shape: similarity(1.0, 2 * move[0], move[1:])(shape))(moves, drawn)

    def regress_candidates(self, look: Look, candidates: Shapes) -> Shapes:
        """Step 2: Eq. 2, K times."""
        for regressor in self.regressors:
            candidates = regress(regressor, self.encoder, look, candidates)
        return candidates


def sub_region_centre(candidates: Shapes, beta: ArrayLike, iterations: int) -> tuple[Shape, Array]:
    """Step 3: the centre x̄ of Eq. 3, and the candidates' weights in it."""
    weights = dominant_set(affinity(candidates.reshape(len(candidates), -1), beta), iterations)
    return jnp.sum(weights[:, None, None] * candidates, axis=0), weights


@record
class Cfss:
    stages: tuple[SearchStage, ...]


def predict(cfss: Cfss, canvas: Canvas, shape: Shape, key: PRNGKeyArray, first_stage: int) -> Alignment:
    return run_stages(cfss.stages[first_stage:], canvas, shape, key)
