"""One stage of SRD or OSRD at test time: code the appearance sparsely, and move the shape by the same codes."""

from jaxtyping import Array, Float, PRNGKeyArray

from facealign_jax.geometry.canvas import Canvas
from facealign_jax.geometry.similarity import Shape
from facealign_jax.layers import Linear
from facealign_jax.methods.cascade import Results
from facealign_jax.methods.encoder import AlignedCrop, Encoder
from facealign_jax.platforms import exact
from facealign_jax.pytrees import record, static
from facealign_jax.solvers.sparse_coding import Codes, Gram, lasso


@record
class SparseCoder:
    """A dictionary as the lasso needs it: `correlate` standardises a signal and multiplies it by Dᵀ."""

    correlate: Linear
    gram: Gram
    steps: Float[Array, " atoms"]
    penalty: float = static()
    iterations: int = static()

    @exact
    def __call__(self, signals: Float[Array, "*rows values"]) -> Codes:
        """Solves Eq. 7."""
        return lasso(self.gram, self.correlate(signals), self.penalty, self.iterations, steps=self.steps)


@record
class RelationalStage:
    """A relational dictionary, in the encoder's units and in face units.

    Attributes:
        coder: `D_a`, followed in OSRD by the occlusion dictionary `D_o`.
        shape_atoms: `D_s` as its weights, and the mean displacement as its bias.
        appearance_atoms: Likewise `D_a` and the mean appearance, to be looked at. Format 1 didn't keep them.
        patterns: The number of elemental occlusion patterns in `D_o`, or 0.
    """

    encoder: Encoder
    coder: SparseCoder
    shape_atoms: Linear
    appearance_atoms: Linear | None
    patterns: int = static()

    def __call__(self, canvas: Canvas, shape: Shape, key: PRNGKeyArray) -> Results:
        crop = self.encoder.crop(canvas, shape)
        return self.update(crop, self.encoder(crop, crop.shape))

    @exact
    def update(self, crop: AlignedCrop, appearance: Array) -> Results:
        """Moves the shape by Eq. 8."""
        codes, atoms = self.coder(appearance), len(self.shape_atoms.weights)
        moved = crop.shape + self.shape_atoms(codes[:atoms]).reshape(-1, 2)
        results = {"shape": crop.pose(moved), "codes": codes[:atoms]}
        if self.patterns:
            results["occlusion_codes"] = codes[atoms:].reshape(self.patterns, -1)
        return results
