"""The portrait of Grace Hopper that comes with Matplotlib, which lets a check run without any data."""

from typing import NamedTuple

import cv2
import matplotlib.cbook
import numpy as np

from facealign_jax.media.images import read_image

_BOX = np.array([172, 150, 355, 335], np.float32)


class View(NamedTuple):
    """A square picture of the portrait, and its face's box."""

    image: np.ndarray
    box: np.ndarray


def portrait_view(
    side: int, face_share: float, roll: float = 0.0, centre: tuple[float, float] = (0.5, 0.5)
) -> View:
    """Draws the portrait in RGB. The face's size and centre are shares of the side, and `roll` is in degrees."""
    image = read_image(matplotlib.cbook.get_sample_data("grace_hopper.jpg", asfileobj=False), colour=True)
    scale = face_share * side / (_BOX[2] - _BOX[0])
    image, box = (
        cv2.resize(image, None, fx=float(scale), fy=float(scale), interpolation=cv2.INTER_AREA),
        scale * _BOX,
    )
    middle = (box[:2] + box[2:]) / 2
    shift, move = side * np.array(centre) - middle, cv2.getRotationMatrix2D(middle.tolist(), -roll, 1)
    move[:, 2] += shift
    return View(cv2.warpAffine(image, move, (side, side)), (box + np.tile(shift, 2)).astype(np.float32))
