"""One picture, wherever it is: in a file, a page, a video's frame or an array."""

import dataclasses
import os
from pathlib import Path

import numpy as np
from jaxtyping import ArrayLike
from PIL import Image

from facealign_jax.data.images import ImageInput, read_image
from facealign_jax.data.pixels import as_grey_or_rgb, to_grey
from facealign_jax.data.video import Frame, is_video, read_frame


@dataclasses.dataclass(frozen=True)
class Still:
    """`frame` picks a page of an image that has several, and `time` a frame of a video."""

    path: Path
    frame: int | None = None
    time: float | None = None

    def read(self, colour: bool = False, true_hues: bool = True) -> np.ndarray:
        if self.time is None or not is_video(self.path):
            return read_image(self.path, colour, self.frame, true_hues)
        pixels = read_frame(self.path, self.time)
        return pixels if colour else to_grey(pixels)

    def __str__(self) -> str:
        return str(self.path) if self.frame is None else f"{self.path}, frame {self.frame}"


Photo = ImageInput | Still | Frame | ArrayLike


def as_image(photo: Photo, colour: bool = True, true_hues: bool = True) -> np.ndarray:
    """8-bit grey or RGB pixels. Without `colour` or `true_hues`, a file may be decoded more quickly."""
    if isinstance(photo, Still):
        return photo.read(colour, true_hues)
    if isinstance(photo, Frame):
        return photo.pixels
    if isinstance(photo, str | os.PathLike | bytes | bytearray | Image.Image) or hasattr(photo, "read"):
        return read_image(photo, colour, true_hues=true_hues)  # type: ignore[arg-type]
    array = np.asarray(photo)
    # A fourth channel of zeros is padding, as in screen captures.
    is_padded = array.shape[2:] == (4,) and not array[..., 3].any()
    return as_grey_or_rgb(array[..., :3] if is_padded else array)
