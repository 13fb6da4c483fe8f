"""Finding likely labelling mistakes: the faces whose labels a model's points explain worst."""

import itertools
from typing import NamedTuple

import numpy as np

from facealign_jax.datasets.face_boxes import fitted_box, in_units_of
from facealign_jax.geometry.similarity import fit_known
from facealign_jax.media.stills import as_image
from facealign_jax.methods.model import Model
from facealign_jax.methods.transfer.geometry import fit_geometry, in_typical_distances, source_face
from facealign_jax.photos.cutouts import Cutout, cut_out, predict_in_batches
from facealign_jax.threads import map_ahead
from facealign_jax.training.sightings import Labelled

# Stiffer than a transfer's, so that the map can't bend to a mistake.
_RIDGE = 0.1


class Suspect(NamedTuple):
    """A face, its disagreement over the median face's, its worst point, and how far off that is in pixels."""

    face: Labelled
    disagreement: float
    point: int
    pixels: float


def rank_by_disagreement(model: Model, faces: list[Labelled], typical: np.ndarray) -> list[Suspect]:
    """Maps the model's points to the labels as a transfer does, and ranks the faces by what is left.

    `typical` is the labels' usual shape in the model's face units.
    """
    mean_shape = np.asarray(model.mean_shape)

    def cut(face: Labelled) -> Cutout:
        roll = np.angle(fit_known(typical, face.points)[0], deg=True)
        return cut_out(as_image(face.still, colour=False), fitted_box(typical, face.points), float(roll))

    cutouts, ahead = itertools.tee(map_ahead(cut, faces))
    results = zip(cutouts, predict_in_batches(model, ahead), strict=False)
    found = [cutout.face(result).points for cutout, result in results]
    sources = np.stack([in_units_of(mean_shape, own, own) for own in found])
    labels = np.stack(
        [in_units_of(mean_shape, own, face.points) for own, face in zip(found, faces, strict=True)]
    )
    face_3d, sides = source_face(mean_shape, model.mean_face_3d), np.ones(len(faces))
    residuals = fit_geometry(face_3d, typical, sources, labels, sides, _RIDGE / len(faces)).residuals
    # The fourth power lets one point that is far off count beside many that are a little off.
    surprises = in_typical_distances(residuals)
    totals, worst = np.nanmean(surprises**4, axis=1) ** 0.25, np.nanargmax(surprises, axis=1)
    sizes = np.array([abs(fit_known(mean_shape, own)[0]) for own in found])
    pixels = sizes * np.linalg.norm(residuals[np.arange(len(faces)), worst], axis=1)
    suspects = map(Suspect, faces, totals / max(np.median(totals), 1e-3), worst, pixels)
    return sorted(suspects, key=lambda suspect: -suspect.disagreement)
