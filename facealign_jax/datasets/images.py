"""Decoding images, and cutting faces out of them on the host."""

import math
import os
import warnings
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageOps

from facealign_jax.errors import InputError
from facealign_jax.files import visible_files

HEIC_SUFFIXES = (".heic", ".heif")
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".tif", ".tiff", ".bmp", ".pgm", ".ppm", *HEIC_SUFFIXES)
MAX_PIXELS = 170_000_000

_DEEP_MODES = ("I", "I;16", "I;16B", "I;16L", "F")

# `read_image` has its own limit, just below the one at which Pillow refuses.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning, module="PIL.Image")


def image_files(folder: Path) -> list[Path]:
    return visible_files(folder, *IMAGE_SUFFIXES)


def read_image(path: str | os.PathLike[str], colour: bool = False) -> np.ndarray:
    """8-bit grey `[H, W]` or RGB `[H, W, 3]`, turned as a viewer shows it."""
    mode = "RGB" if colour else "L"
    if Path(path).suffix.lower() in HEIC_SUFFIXES:
        _enable_heic(path)
    try:
        with Image.open(path) as file:
            if file.width * file.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            file.draft(mode, None)  # a JPEG then skips the colours that grey doesn't need
            ImageOps.exif_transpose(file, in_place=True)
            # Pillow's own conversion would clip deep images to white.
            image = Image.fromarray(to_8_bits(np.asarray(file))) if file.mode in _DEEP_MODES else file
            return np.asarray(image if image.mode == mode else image.convert(mode))
    except Image.DecompressionBombError as error:
        raise InputError(f"{path}: larger than the limit of {MAX_PIXELS // 10**6} megapixels") from error
    except Image.UnidentifiedImageError as error:
        raise InputError(f"{path}: not an image in a format that can be read") from error
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(
            f"{path}: can't read the image: {getattr(error, 'strerror', '') or error}"
        ) from error


def _enable_heic(path: object) -> None:
    try:
        import pillow_heif
    except ImportError:
        raise InputError(f'{path}: HEIC needs the heic extra: pip install "facealign-jax[heic]"') from None
    pillow_heif.register_heif_opener()


def as_grey_or_rgb(image: np.ndarray) -> np.ndarray:
    """A caller's array in the form that `read_image` gives."""
    channels = image.shape[2:]
    if (
        image.ndim < 2
        or channels not in ((), (1,), (3,), (4,))
        or not image.size
        or image.dtype.kind in "OSUc"
    ):
        raise InputError(f"an image must be numbers, [H, W] or [H, W, 1, 3 or 4], not {image.shape}")
    colours = image[..., 0] if channels == (1,) else image[..., :3] if channels else image
    return np.ascontiguousarray(to_8_bits(colours))


def to_8_bits(image: np.ndarray) -> np.ndarray:
    """Any other type is stretched, so that its range becomes 0 to 255."""
    if image.dtype == np.uint8:
        return image
    values = np.nan_to_num(image.astype(np.float32), posinf=0, neginf=0)
    values -= min(values.min(), 0)
    return np.round(values * (255 / (values.max() or 1))).astype(np.uint8)


def to_grey(image: np.ndarray) -> np.ndarray:
    return image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)


class Window(NamedTuple):
    """A square cut from an image. Its pixel p shows the image at `origin + step * p`."""

    pixels: np.ndarray
    origin: np.ndarray
    step: float

    def from_image(self, coordinates: np.ndarray) -> np.ndarray:
        """Moves points, or a box, into the window."""
        moved = (coordinates.reshape(-1, 2) - self.origin) / self.step
        return moved.reshape(coordinates.shape).astype(np.float32)

    def to_image(self, points: np.ndarray) -> np.ndarray:
        return (points * self.step + self.origin).astype(np.float32)


def box_size(box: np.ndarray) -> float:
    """The side of the square with the box's area."""
    return math.sqrt(float(box[2] - box[0]) * float(box[3] - box[1]))


def cut_window(image: np.ndarray, box: np.ndarray, size: int, context: float) -> Window:
    """A grey `size` px square that holds at least `context` times the box, which must touch the image.

    Pixels are copied if they fit, and otherwise averaged by a whole factor, so the work depends on the face
    and not on the photo. Past its border the image repeats its edge.
    """
    step = max(1, math.ceil(context * box_size(box) / size))
    corner = np.round((box[:2] + box[2:]) / 2 - (size * step - 1) / 2).astype(int)
    # The window's pixels from `first` to `last` lie wholly in the image; there is always one.
    first = np.clip(-(corner // step), 0, size - 1)
    last = np.clip((np.array(image.shape[1::-1]) - corner) // step, first + 1, size)
    left, top = np.clip(corner + first * step, 0, np.array(image.shape[1::-1]) - 1)
    width, height = last - first
    inside = to_grey(image[top : top + height * step, left : left + width * step])
    inside = cv2.resize(inside, (width, height), interpolation=cv2.INTER_AREA)
    pixels = cv2.copyMakeBorder(
        inside, first[1], size - last[1], first[0], size - last[0], cv2.BORDER_REPLICATE
    )
    return Window(pixels, corner + (step - 1) / 2, step)
