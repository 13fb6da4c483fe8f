"""One stage of SRD or OSRD at test time: code the appearance sparsely, and move the shape by the same codes."""

from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from facealign_jax.geometry.canvas import Canvas
from facealign_jax.geometry.similarity import Shape
from facealign_jax.methods.encoder import Encoder, Look
from facealign_jax.methods.samples import Columns
from facealign_jax.pytrees import record, static
from facealign_jax.solvers.lasso import Codes, Gram, lasso
from facealign_jax.solvers.ridge import Linear


@record
class SparseCoder:
    """A dictionary as the lasso needs it: `correlate` centres and scales a signal and multiplies it by Dᵀ."""

    correlate: Linear
    gram: Gram
    steps: Float[Array, " atoms"]
    penalty: float = static()
    iterations: int = static()

    def __call__(self, signals: Float[Array, "*rows values"]) -> Codes:
        """Eq. 7."""
        return lasso(self.gram, self.correlate(signals), self.penalty, self.iterations, steps=self.steps)


@record
class RelationalStage:
    """A relational dictionary.

    Attributes:
        coder: `D_a`, followed in OSRD by the occlusion dictionary `D_o`.
        shape_atoms: `D_s` as its weights, in face units, and the mean displacement as its bias.
        patterns: The number of elemental occlusion patterns in `D_o`, or 0.
    """

    encoder: Encoder
    coder: SparseCoder
    shape_atoms: Linear
    patterns: int = static()

    def __call__(self, canvas: Canvas, shape: Shape, key: PRNGKeyArray, face: ArrayLike) -> Columns:
        look = self.encoder.look(canvas, shape)
        return self.update(look, self.encoder(look, look.shape))

    def update(self, look: Look, appearance: Array) -> Columns:
        """Eq. 8. The occlusion codes explain part of the appearance away, and move nothing."""
        codes, atoms = self.coder(appearance), len(self.shape_atoms.weights)
        moved = look.shape + self.shape_atoms(codes[:atoms]).reshape(-1, 2)
        results = {"shape": look.pose(moved), "codes": codes[:atoms]}
        if self.patterns:
            results["occlusion_codes"] = codes[atoms:].reshape(self.patterns, -1)
        return results
