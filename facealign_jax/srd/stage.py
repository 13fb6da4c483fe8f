"""SRD at test time: a stage codes the appearance sparsely, and moves the shape by the same codes."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from facealign_jax.cascade.encoder import AlignedCrop, Encoder
from facealign_jax.cascade.stages import Aligner, Results
from facealign_jax.core.batching import batchwise
from facealign_jax.core.geometry.canvas import Canvas
from facealign_jax.core.geometry.similarity import Shape
from facealign_jax.core.layers import Linear
from facealign_jax.core.platforms import exact
from facealign_jax.core.pytrees import record, static
from facealign_jax.solvers.signals import Signals, as_array
from facealign_jax.solvers.sparse_coding import Codes, Gram, lasso, sparse_codes
from facealign_jax.srd.algorithms import Dictionary, check_width


@record
class SparseCoder:
    """A dictionary as the lasso needs it: `correlate` standardises a signal and multiplies it by Dᵀ."""

    correlate: Linear
    gram: Gram
    steps: Float[Array, " atoms"]
    penalty: float = static()
    iterations: int = static()

    @exact
    def __call__(self, signals: Array, l1: ArrayLike | None = None, iterations: int | None = None) -> Codes:
        """Solves Eq. 7."""
        l1 = self.penalty if l1 is None else l1
        iterations = self.iterations if iterations is None else iterations
        return lasso(self.gram, self.correlate(signals), l1, iterations, steps=self.steps)


class TrainedDictionary(NamedTuple):
    """A stage's dictionary, with the centring, scaling and whitening of training built in."""

    coder: SparseCoder
    shape_atoms: Linear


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

    @property
    def dictionary(self) -> TrainedDictionary:
        """What `regress` takes."""
        return TrainedDictionary(self.coder, self.shape_atoms)

    def update(self, crop: AlignedCrop, appearance: Array) -> Results:
        """Moves the shape by Eq. 8."""
        codes, atoms = self.coder(appearance), len(self.shape_atoms.weights)
        moved = crop.shape + _decode(self.shape_atoms, codes).reshape(-1, 2)
        results = {"shape": crop.pose(moved), "appearance": appearance, "codes": codes[:atoms]}
        if self.patterns:
            results["occlusion_codes"] = codes[atoms:].reshape(self.patterns, -1)
        return results


@record
class Srd(Aligner):
    stages: tuple[RelationalStage, ...]


def regress(
    dictionary: Dictionary | TrainedDictionary,
    appearances: Signals,
    l1: ArrayLike | None = None,
    iterations: int | None = None,
) -> Float[Array, "*signals shape_values"]:
    """Eq. 7 and 8: codes the appearances, and gives the displacements that have the same codes.

    Args:
        dictionary: From `four_steps`, `seven_steps` or `two_steps`, or a trained stage's `dictionary`. That takes
            appearances as `trace` gives them, and gives displacements in the face units of the stage's crop.
        appearances: One, or a row for each.
        l1: λ. By default it is a trained stage's own, and otherwise 0.05.
        iterations: The lasso's steps. By default they are a trained stage's own, and otherwise 50.
    """
    if isinstance(dictionary, TrainedDictionary):
        coder, shape_atoms = dictionary
        check_width("appearances", appearances.shape, len(coder.correlate.weights))
        codes = coder(as_array(appearances), l1, iterations)
    else:
        check_width("appearances", appearances.shape, dictionary.appearance_atoms.shape[1])
        shape_atoms = Linear(dictionary.shape_atoms, jnp.zeros_like(dictionary.shape_atoms[0]))
        penalty, steps = 0.05 if l1 is None else l1, 50 if iterations is None else iterations
        codes = sparse_codes(dictionary.coding_atoms, appearances, penalty, steps)
    return _decode(shape_atoms, codes)


@batchwise
@exact
def _decode(shape_atoms: Linear, codes: Array) -> Array:
    """Eq. 8. The occlusion codes, which come last, explain part of the appearance away and move nothing."""
    return shape_atoms(codes[..., : len(shape_atoms.weights)])
