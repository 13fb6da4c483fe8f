"""Generalised Procrustes analysis (Gower, 1975)."""

import jax
from jaxtyping import Array, Float

from facealign_jax.geometry.similarity import Shape, box_frame, extent, fit_similarity

Shapes = Float[Array, "shapes landmarks 2"]


def align_to(reference: Shape, shape: Shape) -> Shape:
    """The shape with its pose removed: the least-squares fit of `reference` to the result is the identity."""
    return fit_similarity(reference, shape).inverse()(shape)


@jax.jit
def generalised_procrustes(shapes: Shapes) -> tuple[Shape, Shapes]:
    """The mean shape in face units, upright as the shapes are on average, and every shape aligned to it."""

    def in_face_units(shape: Shape) -> Shape:
        return box_frame(extent(shape)).inverse()(shape)

    def improve(_: int, mean: Shape) -> Shape:
        fitted = jax.vmap(lambda shape: fit_similarity(shape, mean)(shape))(shapes)
        return in_face_units(fitted.mean(0))

    mean = jax.lax.fori_loop(0, 10, improve, jax.vmap(in_face_units)(shapes).mean(0))
    return mean, jax.vmap(align_to, (None, 0))(mean, shapes)
