"""A transfer's *head*, which takes the landmarks that a trained model found, the *source*, to another scheme.

All shapes here are in the face units of the source's mean shape.
"""

import jax.numpy as jnp
from jaxtyping import Array, Float

from facealign_jax.cascade.sdm import mean_distance
from facealign_jax.cascade.stages import Alignment
from facealign_jax.core.features import FeatureExtractor
from facealign_jax.core.geometry.canvas import Canvas
from facealign_jax.core.geometry.similarity import Scalar, Similarity, fit_similarity
from facealign_jax.core.kernels import mean_last, unfused
from facealign_jax.core.platforms import exact
from facealign_jax.core.pytrees import record

Source = Float[Array, "sources 2"]
Target = Float[Array, "targets 2"]


@record
class PointMap:
    """A linear map between two schemes, which takes the shape `source` to the shape `target`."""

    source: Source
    target: Target
    mixing: Float[Array, "targets sources"]

    def __call__(self, shape: Source) -> Target:
        """Maps a shape of any place, size and roll."""
        pose = fit_similarity(self.source, shape)
        return pose(self.upright(pose.inverse()(shape)))

    @exact
    def upright(self, shape: Source) -> Target:
        """Maps a shape in face units."""
        return self.target + self.mixing @ (shape - self.source)


@record
class ShapeCorrection:
    """What the training faces' labels add to a `PointMap`. It fades for shapes unlike theirs, as on a turned head.

    Attributes:
        usual: The mean of the training faces' source shapes.
        reach: The mean distance from that at which a shape's `familiarity` is a half.
    """

    usual: Source
    reach: Scalar
    mixing: Float[Array, "targets sources"]

    @exact
    def __call__(self, shape: Source) -> Target:
        return self.familiarity(shape) * (self.mixing @ (shape - self.usual))

    def familiarity(self, shape: Source) -> Scalar:
        return 1 / (1 + (mean_distance(shape - self.usual) / self.reach) ** 4)


@record
class LocalRegressors:
    """For each point, a linear map from its own descriptor to its move."""

    extractor: FeatureExtractor
    weights: Float[Array, "targets values 2"]
    bias: Target

    def __call__(self, canvas: Canvas, pose: Similarity, shape: Target) -> Target:
        descriptors = self.extractor.describe(self.extractor.dense_map(canvas, pose), shape)
        return self.bias + descriptors.shape[1] * mean_last(self.weights.mT * descriptors[:, None])


@record
class TransferHead:
    """Places the new points by the source's, and then moves them by what the image shows there.

    Attributes:
        backward: Guesses the source from the new points, for `refine` and the head pose.
        nearness: Each point's occlusion is this blend of the source's.
        smoothing: Turns the regressors' moves, which are independent, into a likely move of the whole shape.
        handedness: The part of the labels that a mirror doesn't preserve, such as a shifted origin.
    """

    forward: PointMap
    backward: PointMap
    nearness: Float[Array, "targets sources"]
    correction: ShapeCorrection
    stages: tuple[LocalRegressors, ...]
    smoothing: Float[Array, "coordinates coordinates"]
    handedness: Target

    def __call__(self, canvas: Canvas, found: Alignment) -> Alignment:
        pose, guess, move = self.guess_and_move(canvas, found)
        shape = pose(guess + move + self.handedness)
        return Alignment(shape, (*found.stages, {"shape": shape}), self.occlusion(found), found.confidence)

    def guess(self, found: Alignment) -> tuple[Similarity, Target, Scalar]:
        """Gives the transform from face units to the canvas, the points by geometry alone, and the familiarity."""
        pose = fit_similarity(self.forward.source, found.shape)
        source = unfused(pose.inverse()(found.shape))
        guess = self.forward.upright(source) + self.correction(source)
        return pose, guess, self.correction.familiarity(source)

    def guess_and_move(self, canvas: Canvas, found: Alignment) -> tuple[Similarity, Target, Target]:
        """As `guess`, with the move that the image calls for in place of the familiarity."""
        pose, guess, familiarity = self.guess(found)
        moves = jnp.zeros_like(guess)
        for stage in self.stages:
            moves += stage(canvas, pose, guess + moves)
        if (hidden := self.occlusion(found)) is not None:
            moves *= 1 - hidden[:, None] ** 2
        return pose, guess, familiarity * (self.smoothing @ moves.ravel()).reshape(-1, 2)

    @exact
    def occlusion(self, found: Alignment) -> Float[Array, " targets"] | None:
        return None if found.occlusion is None else jnp.minimum(self.nearness @ found.occlusion, 1)
