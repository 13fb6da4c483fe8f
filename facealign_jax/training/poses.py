"""Fitting a model's head pose to the faces that come with a measured one."""

import dataclasses
import logging

import numpy as np

from facealign_jax.datasets.faces import AnnotatedFace
from facealign_jax.geometry.pose_map import fit_pose_map
from facealign_jax.methods.model import Model
from facealign_jax.photos.cutouts import cut_out
from facealign_jax.threads import map_ahead

_FEWEST_FACES, _MOST_FACES = 50, 5000

log = logging.getLogger(__name__)


def with_pose_map(model: Model, faces: list[AnnotatedFace]) -> Model:
    """Fits the map to the model's own points, so that it allows for their habits and errors."""
    posed = [face for face in faces if face.pose is not None][:_MOST_FACES]
    if len(posed) < _FEWEST_FACES:
        if posed:
            log.warning("the head pose is not fitted, as that needs %d faces with one", _FEWEST_FACES)
        return model
    cutouts = map_ahead(lambda face: cut_out(face.pixels(), face.box), posed)
    shapes = [cutout.predict(model).points for cutout in cutouts]
    log.info("the head pose is fitted to %d faces", len(posed))
    angles = np.array([face.pose for face in posed])
    return dataclasses.replace(
        model, pose_map=fit_pose_map(model.mean_shape, np.array(shapes), angles, model.scheme.mirror)
    )
