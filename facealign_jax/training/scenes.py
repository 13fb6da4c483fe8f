"""Scenes: collages of turned and scaled photos, with faces pasted over them. They are drawn on the host."""

import dataclasses
import functools
import itertools
import math
from typing import Any, TypeVar

import cv2
import numpy as np
from ml_collections import ConfigDict

from facealign_jax.core.geometry.crops import LUMA
from facealign_jax.detector.loss import Scene
from facealign_jax.detector.networks import LARGEST_PX, SMALLEST_PX
from facealign_jax.training.pictures import Picture, Pictures

Rng = np.random.Generator
Option = TypeVar("Option")

_SCENE_PX, _PANELS, _MOST_FACES = 256, 3, 48
_NO_FACE = (-1e4, -1e4, 1, 0)
# The scales at which a photo is a background.
_SCALES = (0.35, 1.6)
# A pasted face fades out at this radius, in its own sides.
_RADII = (0.62, 0.95)
# The shares of the panels with a real face if there are none to paste, and of such faces of a size to find.
_REAL_WITHOUT_PASTING, _FINDABLE = 0.6, 0.92
# The share of the backgrounds that show no face at all, and the chances of pasting 0, 1 or 2 faces over one.
_FACE_FREE, _PASTED_FACES = 0.4, (0.25, 0.35, 0.4)
_GRID = np.arange(_SCENE_PX, dtype=np.float32)

_LEVELS = np.linspace(0, 1, 256)
# Windows of one table cost far less than new random numbers.
_GRAIN = np.random.RandomState(0).normal(size=(256, 256, 3)).astype(np.float32)


@dataclasses.dataclass(frozen=True)
class Scenes:
    """Draws scenes by the settings in `config.augment`. A scene depends on its seed alone."""

    pictures: Pictures
    settings: ConfigDict

    def draw(self, seed: list[int], weight: float) -> Scene:
        rng, pixels = np.random.default_rng(seed), np.empty((_SCENE_PX, _SCENE_PX, 3), np.uint8)
        faces: list[tuple[np.ndarray, bool]] = []
        jitter = rng.uniform(-16, 16, (2, _PANELS - 1))
        cuts = np.linspace(0, _SCENE_PX, _PANELS + 1) + np.pad(jitter, ((0,), (1,)))
        for (top, bottom), (left, right) in itertools.product(*map(itertools.pairwise, cuts.astype(int))):
            panel = self._panel(rng, np.array([right - left, bottom - top]))
            smallest = panel.regions[panel.counted, 2].min(initial=0.7 * LARGEST_PX)
            pixels[top:bottom, left:right] = re_expose(rng, panel.pixels, smallest, self.settings)
            faces += zip(panel.regions + np.array([left, top, 0, 0]), panel.counted, strict=True)
        regions, counted = zip(*(faces + [(_NO_FACE, False)] * _MOST_FACES)[:_MOST_FACES], strict=True)
        fields: dict[str, Any] = dict(
            pixels=through_jpeg(rng, pixels) if rng.random() < self.settings.jpeg else pixels,
            regions=np.array(regions, np.float32),
            counted=np.array(counted),
            seed=rng.integers(2**32, size=2, dtype=np.uint32),
            weight=np.float32(weight),
        )
        return Scene(**fields)

    def _panel(self, rng: Rng, sides: np.ndarray) -> Picture:
        """Shows a face where it is in its photo, or any part of a photo with faces pasted over it."""
        real_share = self.settings.real_faces if self.pictures.faces else _REAL_WITHOUT_PASTING
        if self._real_faces and rng.random() < real_share:
            photo, region = _pick(rng, self._real_faces)
            # Some are too large to be found, and teach that a face's parts are no faces.
            side = _log_uniform(rng, *((SMALLEST_PX, LARGEST_PX) if rng.random() < _FINDABLE else (80, 200)))
            place = rng.uniform(0.12, 0.88, 2) * sides
            panel = _warped(photo, self._transform(rng, region[:2], side / region[2], place), sides)
        else:
            panel = self._background(rng, sides)
            # Without such patches, the rim of a pasted face would give it away.
            place, radius = rng.uniform(0, sides), _log_uniform(rng, 7, LARGEST_PX * 0.8)
            if _is_clear(panel, place, radius):
                self._paste_patch(rng, panel, place, radius)
            for _ in range(rng.choice(3, p=_PASTED_FACES) if self.pictures.faces else 0):
                panel = self._with_face(rng, panel)
        for x, y, side, _ in panel.regions[panel.counted]:
            if rng.random() < self.settings.occluders:
                angle, radius = rng.uniform(0, 2 * np.pi), side * rng.uniform(0.2, 0.5)
                away = (radius + side * rng.uniform(0, 0.25)) * np.array([np.cos(angle), np.sin(angle)])
                self._paste_patch(rng, panel, np.array([x, y]) + away, radius)
        return panel

    def _background(self, rng: Rng, sides: np.ndarray) -> Picture:
        is_face_free = self._face_free and rng.random() < _FACE_FREE
        photo = _pick(rng, self._face_free if is_face_free else self.pictures.photos)
        anchor = rng.uniform(0.15, 0.85, 2) * photo.pixels.shape[1::-1]
        return _warped(photo, self._transform(rng, anchor, _log_uniform(rng, *_SCALES), sides / 2), sides)

    def _with_face(self, rng: Rng, panel: Picture) -> Picture:
        """Pastes a face at a random place, unless it would hide another."""
        is_profile = self._profiles and rng.random() < self.settings.profiles
        face = _pick(rng, self._profiles if is_profile else self.pictures.faces)
        side = _log_uniform(rng, SMALLEST_PX, LARGEST_PX)
        place, radius = rng.uniform(0.1, 0.9, 2) * panel.pixels.shape[1::-1], side * rng.uniform(*_RADII)
        if not _is_clear(panel, place, radius):
            return panel
        transform = self._transform(rng, face.regions[0, :2], side / face.regions[0, 2], place)
        _paste(panel.pixels, face.pixels, transform, place, radius)
        regions = np.concatenate([panel.regions, _moved(face.regions, transform)])
        return Picture(panel.pixels, regions, np.append(panel.counted, True))

    def _paste_patch(self, rng: Rng, panel: Picture, place: np.ndarray, radius: float) -> None:
        if self._face_free:
            pixels = _pick(rng, self._face_free).pixels
            anchor = rng.uniform(0.2, 0.8, 2) * pixels.shape[1::-1]
            transform = self._transform(rng, anchor, rng.uniform(0.6, 1.2), place)
            _paste(panel.pixels, pixels, transform, place, radius)

    def _transform(self, rng: Rng, anchor: np.ndarray, scale: float, place: np.ndarray) -> np.ndarray:
        """Draws a `[2, 3]` matrix that mirrors, stretches and turns a picture about its anchor."""
        is_turned, is_mirrored = rng.random(2) < (self.settings.any_roll, 0.5)
        angle = rng.uniform(-np.pi, np.pi) if is_turned else math.radians(rng.normal(0, self.settings.roll))
        stretch, cos, sin = math.exp(rng.normal(0, 0.05)), math.cos(angle), math.sin(angle)
        stretches = [-stretch if is_mirrored else stretch, 1 / stretch]
        linear = scale * np.array([[cos, -sin], [sin, cos]]) * stretches
        return np.column_stack([linear, place - linear @ anchor])

    @functools.cached_property
    def _real_faces(self) -> list[tuple[Picture, np.ndarray]]:
        return [(photo, region) for photo in self.pictures.photos for region in photo.regions[photo.counted]]

    @functools.cached_property
    def _profiles(self) -> list[Picture]:
        return [face for face in self.pictures.faces if face.has_profile]

    @functools.cached_property
    def _face_free(self) -> list[Picture]:
        return [photo for photo in self.pictures.photos if not len(photo.regions)]


def _is_clear(panel: Picture, place: np.ndarray, radius: float) -> bool:
    """Whether a disc would leave the panel's faces to be seen."""
    apart = np.hypot(*(panel.regions[:, :2] - place).T)
    return bool(np.all(apart > 0.8 * radius + 0.4 * panel.regions[:, 2]))


def _warped(photo: Picture, transform: np.ndarray, sides: np.ndarray) -> Picture:
    """Faces that the panel's border cuts nearly in half don't count."""
    regions = _moved(photo.regions, transform)
    depth = np.minimum(regions[:, :2], sides - regions[:, :2]).min(1) / regions[:, 2]
    shown = depth > -0.5
    counted = photo.counted & (depth > 0.1)
    return Picture(_warp(photo.pixels, transform, sides), regions[shown], counted[shown])


def _moved(regions: np.ndarray, transform: np.ndarray) -> np.ndarray:
    linear, (x, y, sides, rolls) = transform[:, :2], regions.T
    across, down = linear @ [-np.sin(rolls), np.cos(rolls)]
    centres = linear @ [x, y] + transform[:, 2:]
    return np.column_stack([*centres, sides * _scale(transform), np.arctan2(-across, down)])


def _warp(pixels: np.ndarray, transform: np.ndarray, sides: np.ndarray, border: int = 0) -> np.ndarray:
    """Halves the picture first for as long as the warp would alias."""
    while _scale(transform) < 0.6 and min(pixels.shape[:2]) > 1:
        pixels = cv2.resize(pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        transform = transform @ [[2, 0, 0.5], [0, 2, 0.5], [0, 0, 1]]
    return cv2.warpAffine(pixels, transform, tuple(sides.tolist()), borderMode=border)


def _paste(
    onto: np.ndarray, pixels: np.ndarray, transform: np.ndarray, place: np.ndarray, radius: float
) -> None:
    """Blends in a disc of the warped pixels, which fades at its rim."""
    first, last = (np.clip(place + way, 0, onto.shape[1::-1]).astype(int) for way in (-radius, radius + 1))
    if np.all(last > first):
        (left, top), (right, bottom) = first, last
        shifted = transform - np.column_stack([np.zeros((2, 2)), first])
        patch = _warp(pixels, shifted, last - first, cv2.BORDER_REFLECT)
        x, y = place.tolist()
        distances = np.hypot(_GRID[None, left:right] - x, _GRID[top:bottom, None] - y)
        alpha = np.clip(5 - distances * np.float32(5 / radius), 0, 1)
        onto[top:bottom, left:right] = cv2.blendLinear(patch, onto[top:bottom, left:right], alpha, 1 - alpha)


def _scale(transform: np.ndarray) -> float:
    (a, b, _), (c, d, _) = transform.tolist()
    return math.sqrt(abs(a * d - b * c))


def _log_uniform(rng: Rng, low: float, high: float) -> float:
    return low * (high / low) ** rng.random()


def _pick(rng: Rng, options: list[Option]) -> Option:
    return options[rng.integers(len(options))]


def re_expose(
    rng: np.random.Generator, pixels: np.ndarray, face_px: float, settings: ConfigDict
) -> np.ndarray:
    """Applies other colours, another tone curve, and at times blur, haze, darkness or noise.

    The blur leaves a face of `face_px` just recognisable.
    """
    chances = (settings.grey, settings.blur, settings.noise, 0.1, 0.1, 0.1)
    is_grey, is_blurred, is_noisy, is_tinted, is_hazy, is_dark = rng.random(len(chances)) < chances
    if is_blurred:
        pixels = cv2.GaussianBlur(pixels, (0, 0), 0.4 + face_px / 20 * rng.random() ** 2)
    saturation = 0 if is_grey else rng.uniform(0.5, 1.4)
    tint = np.exp(rng.normal(0, 0.3 if is_tinted else 0 if is_grey else 0.07, (3, 1)))
    pixels = cv2.transform(pixels, tint * (saturation * np.eye(3) + (1 - saturation) * np.array(LUMA)))
    black = is_hazy * rng.uniform(0, 130)
    white = 255 * (0.08 ** rng.random() if is_dark else rng.uniform(0.8, 1.25))
    curve = white / 255 * (black + (255 - black) * _LEVELS ** np.exp(rng.normal(0, 0.25)))
    pixels = cv2.LUT(pixels, curve.clip(0, 255).round().astype(np.uint8))
    if is_noisy:
        (height, width), (top, left) = pixels.shape[:2], rng.integers(128, size=2)
        grain = _GRAIN[top : top + height, left : left + width]
        pixels = cv2.addWeighted(pixels, 1, grain, 0.04 * white * rng.random(), 0, dtype=cv2.CV_8U)
    return pixels


def through_jpeg(rng: np.random.Generator, pixels: np.ndarray) -> np.ndarray:
    """Saves the pixels as a JPEG of some quality, and reads them back."""
    _, encoded = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(35, 95))])
    return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR))
