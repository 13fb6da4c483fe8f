"""Section 3.2: one stage of the search draws candidates, regresses them, and finds their centre."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from facealign_jax.cascade.encoder import AlignedCrop, Encoder
from facealign_jax.cascade.sdm import Regressor, regress_shapes
from facealign_jax.cascade.stages import Aligner, Alignment, Results, run_stages
from facealign_jax.cfss.posterior import Neighbourhood, Posterior
from facealign_jax.core.geometry.canvas import Canvas
from facealign_jax.core.geometry.similarity import Shape, Shapes, similarity
from facealign_jax.core.pytrees import record, static
from facealign_jax.solvers.replicator import affinity, dominant_set


@record
class ShapeSpace:
    """S: the training shapes after Procrustes analysis. If `mirrored`, the second half mirrors the first."""

    shapes: Shapes
    mirrored: bool = static(default=False)

    def belongs_to(self, face: ArrayLike) -> Array:
        """Marks the shapes that come from the training face with this index."""
        return jnp.arange(len(self.shapes)) % (len(self.shapes) // (1 + self.mirrored)) == face


@record
class SearchStage:
    """One of the L stages. The defaults are the paper's first stage, before it has any regressors.

    Attributes:
        region: P from the stage before. `None` is the uniform distribution.
        regressors: The K regressors of Eq. 2.
        finer: The encoders of the regressors after the first. Without them, all read `encoder`.
        beta: β of Eq. 4.
        candidates: Their number, N.
        iterations: T of Eq. 6. With 0, the weights stay equal.
        spread: Candidates start this share of the way from the centre to their shape.
        pose_jitter: The deviation of a random shift of each candidate in face units, and half that of a turn.
    """

    space: ShapeSpace
    encoder: Encoder
    region: Posterior | Neighbourhood | None = None
    regressors: tuple[Regressor, ...] = ()
    finer: tuple[Encoder, ...] = ()
    beta: ArrayLike = 0.3
    candidates: int = static(default=15)
    iterations: int = static(default=10)
    spread: float = static(default=1.0)
    pose_jitter: float = static(default=0.0)

    def __call__(self, canvas: Canvas, shape: Shape, key: PRNGKeyArray, face: ArrayLike = -1) -> Results:
        crop = self.encoder.crop(canvas, shape)
        drawn = self.draw_candidates(crop, key, face)
        regressed = self.regress_candidates(canvas, crop, drawn)
        centre, weights = sub_region_centre(regressed, self.beta, self.iterations)
        shapes = {"shape": centre, "drawn": drawn, "regressed": regressed}
        return {name: crop.pose(points) for name, points in shapes.items()} | {"weights": weights}

    def draw_candidates(self, crop: AlignedCrop, key: PRNGKeyArray, face: ArrayLike) -> Shapes:
        """Step 1: draws N different shapes according to P, never the training face's own."""
        if self.spread == 0 and self.pose_jitter == 0:
            return crop.shape[None]
        shapes = self.space.shapes
        pick, jitter = jax.random.split(key)
        # The N largest of log P plus Gumbel noise are a draw without replacement.
        scores = jax.random.gumbel(pick, (len(shapes),), jnp.float32)
        if self.region is not None:
            scores += self.region(crop.shape.ravel(), self.encoder(crop, crop.shape))
        _, chosen = jax.lax.top_k(jnp.where(self.space.belongs_to(face), -jnp.inf, scores), self.candidates)
        drawn = crop.shape[None] + self.spread * (shapes[chosen] - crop.shape[None])
        if not self.pose_jitter:
            return drawn
        moves = self.pose_jitter * jax.random.normal(jitter, (self.candidates, 3), jnp.float32)
        return jax.vmap(lambda move, shape: similarity(1.0, 2 * move[0], move[1:])(shape))(moves, drawn)

    def regress_candidates(self, canvas: Canvas, crop: AlignedCrop, candidates: Shapes) -> Shapes:
        """Step 2: applies Eq. 2, K times."""
        for index, regressor in enumerate(self.regressors):
            if (encoder := self.encoder_of(index)) is not self.encoder:
                crop = crop._replace(dense_map=encoder.extractor.dense_map(canvas, crop.pose))
            candidates = regress_shapes(regressor, encoder, crop, candidates)
        return candidates

    def encoder_of(self, regressor: int) -> Encoder:
        return (self.encoder, *self.finer)[min(regressor, len(self.finer))]


@record
class Cfss(Aligner):
    stages: tuple[SearchStage, ...]

    @property
    def is_random(self) -> bool:
        return True


def search(stages: tuple[SearchStage, ...], canvas: Canvas, shape: Shape, key: PRNGKeyArray) -> Alignment:
    """Runs the stages. It gives the final `shape`, and each of the `stages`' candidates and weights."""
    return run_stages(stages, canvas, shape, key)


def sub_region_centre(candidates: Shapes, beta: ArrayLike, iterations: int = 10) -> tuple[Shape, Array]:
    """Step 3: finds the centre x̄ of Eq. 3, and the candidates' weights in it."""
    weights = dominant_set(affinity(candidates.reshape(len(candidates), -1), beta), iterations)
    return jnp.sum(weights[:, None, None] * candidates, axis=0), weights
