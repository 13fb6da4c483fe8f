"""What every format's reader gives, and what they share: checking points and names, and finding images."""

import collections
import functools
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from facealign_jax.core.errors import InputError
from facealign_jax.core.geometry.similarity import as_complex, fit_known
from facealign_jax.data.folders import caseless
from facealign_jax.data.images import image_files
from facealign_jax.data.stills import Still

Label = tuple[str | int, ...]

# A name is a stray if at most so many faces have it, and those are at most this share of the faces.
_STRAY_FACES, _STRAY_SHARE = 2, 0.15
# In deviations of a shape's points: two names that no face has together, and that lie this near, are one point.
_SAME_PLACE = 0.15
_COMPARED_FACES = 50


class Annotation(NamedTuple):
    """One face as its file has it, in 0-based pixels.

    Attributes:
        points: NaN where a point is missing.
        where: The file and line, for messages.
        image_size: The width and height that the annotating tool saw, if the format says.
        covered: Which points something covers, if the file says.
        names: The points' names, if the file has any.
    """

    still: Still
    points: np.ndarray
    where: str
    box: np.ndarray | None = None
    image_size: tuple[float, float] | None = None
    covered: np.ndarray | None = None
    names: tuple[str, ...] = ()


Entries = Iterator[Annotation | InputError]

# As both x and y, these stand for a missing point, as all numbers up to 0 do.
_PLACEHOLDERS = (9999, 99999, 999999)


def checked_points(values: Any, where: object) -> np.ndarray:
    """`[points, 2]` from x and y in turn. NaN marks a missing point, and so do (0, 0), (−1, −1) and their like."""
    try:
        points = np.array(values, np.float64).reshape(-1, 2)
    except (TypeError, ValueError):
        raise InputError(f"{where}: the points must be numbers, an x and a y each") from None
    if len(halves := np.flatnonzero(np.isnan(points).sum(1) == 1)):
        raise InputError(f"{where}: point {halves[0]} has only one of its x and y")
    x, y = points.T
    points[(x == y) & np.isfinite(x) & ((x <= 0) | np.isin(x, _PLACEHOLDERS))] = np.nan
    known = points[~np.isnan(points[:, 0])]
    if len(points) < 3 or np.any(np.abs(known) > 1e6):
        raise InputError(f"{where}: needs at least three finite points, in pixels")
    if len(known) == len(points) and np.any(np.ptp(known, axis=0) < 1):
        raise InputError(f"{where}: the points must span an area, in pixels")
    return points


def stated_size(width: Any, height: Any) -> tuple[float, float] | None:
    """An image's size as a list gives it. Tools that don't know it write 0 or nothing."""
    try:
        size = float(width), float(height)
    except (TypeError, ValueError):
        return None
    return size if min(size) > 0 else None


def find_image(listing: Path, name: str, where: object, *folders: str) -> Path:
    """A listed image: beside the list, or in one of the `folders` beside it or up to two levels above."""
    name = name.strip().replace("\\", "/")
    places = [".", *(f"{'../' * level}{folder}" for folder in folders for level in range(3))]
    for place in places:
        if found := files_named(name, [listing.parent / place]):
            return found[0]
    raise InputError(f"{where}: no image {name!r} beside the list")


def files_named(name: str, folders: Iterable[Path]) -> list[Path]:
    """The file of this name in each of the folders that has one."""
    paths = (os.path.normpath(folder / name) for folder in folders)
    return [Path(path) for path in paths if os.path.isfile(path)]


class ImagesByName:
    """The images in a folder or, if it has none, in its parent: HELEN and BioID ship theirs apart."""

    def __init__(self, folder: Path) -> None:
        self._images = image_files(folder) or image_files(Path(os.path.normpath(folder / "..")))
        self._folders = {image.parent for image in self._images}

    def find(self, annotation: Path, *names: str) -> Path | None:
        """The image with the first of these names, in any case, and with or without its extension.

        It lies beside the annotation or, if no image does, anywhere.
        """
        folder = annotation.parent if annotation.parent in self._folders else None
        for name in names:
            found = self._index.get((folder, caseless(name)), [])
            found = [i for i in found if i.name == name] or [i for i in found if i.stem == name] or found
            if len(found) > 1:
                raise InputError(f"{annotation}: may belong to {found[0]} or to {found[1]}; rename one")
            if found:
                return found[0]
        return None

    @functools.cached_property
    def _index(self) -> dict[tuple[Path | None, str], list[Path]]:
        index = collections.defaultdict(list)
        for image in self._images:
            for folder in (image.parent, None):
                for name in (image.stem, image.name):
                    index[folder, caseless(name)].append(image)
        return index


def natural_order(name: str) -> Label:
    """A point's name as text and numbers in turn, so that 2 is 02 and sorts before 10."""
    pieces = re.split(r"(\d+)", name.strip())
    return tuple(int(piece) if index % 2 else piece for index, piece in enumerate(pieces))


def as_text(label: Label) -> str:
    return "".join(map(str, label))


def bare(name: str) -> str:
    """The name without what people type in several ways: case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", caseless(name))


def usual_spellings(faces: Sequence[Iterable[Label]]) -> dict[Label, Label]:
    """For each label, the commonest with the same `bare` name, unless a face has both."""
    counts = collections.Counter(label for face in faces for label in face)
    keys = {label: bare(as_text(label)) for label in counts}
    distinct = {key for face in faces for key, n in collections.Counter(map(keys.get, face)).items() if n > 1}
    usual = {keys[label]: label for label in sorted(counts, key=lambda label: (counts[label], label))}
    return {label: label if key in distinct else usual[key] for label, key in keys.items()}


def without_strays(entries: Iterable[Annotation | InputError]) -> list[Annotation | InputError]:
    """Turns each face with a name that seems a slip into an error, and takes that name from the others."""
    entries = list(entries)
    if not (faces := [entry for entry in entries if isinstance(entry, Annotation)]):
        return entries
    shapes, names = np.stack([face.points for face in faces]), faces[0].names
    causes = _stray_points(shapes, names)
    kept = [point for point in range(len(names)) if point not in causes]

    def checked(face: Annotation) -> Annotation | InputError:
        if own := [cause for point, cause in causes.items() if np.isfinite(face.points[point, 0])]:
            return InputError(f"{face.where}: {own[0]}")
        return face._replace(points=face.points[kept], names=tuple(names[point] for point in kept))

    return [checked(entry) if isinstance(entry, Annotation) else entry for entry in entries]


def _stray_points(shapes: np.ndarray, names: Sequence[str]) -> dict[int, str]:
    """By its index, what is wrong with each point whose name seems a slip."""
    known = np.isfinite(shapes[..., 0])
    counts, causes = known.sum(0), {}
    for point in np.flatnonzero(
        (counts > 0) & (counts <= min(_STRAY_FACES, _STRAY_SHARE * len(shapes)))
    ).tolist():
        cause = f"only {counts[point]} of {len(shapes)} faces have a point {names[point]!r}"
        causes[point] = f"{cause}; correct its name, or remove it"
    for point, other in zip(*np.nonzero(np.triu(known.T.astype(float) @ known == 0, 1)), strict=True):
        rare, usual = sorted((point, other), key=counts.__getitem__)
        if counts[rare] and _gap_between(shapes, rare, usual) < _SAME_PLACE:
            causes[rare] = f"its {names[rare]!r} is where other faces have {names[usual]!r}; use one name"
    return causes


def _gap_between(shapes: np.ndarray, first: int, second: int) -> float:
    """How far apart two points typically lie, when a face that has one is laid on a face that has the other."""
    gaps, points = [], as_complex(shapes)
    with_first, with_second = (points[np.isfinite(points[:, point])] for point in (first, second))
    for own, other in zip(itertools.cycle(with_first), with_second[:_COMPARED_FACES]):
        if np.isfinite(own + other).sum() >= 2:
            factor, shift = fit_known(own, other)
            gaps.append(abs(factor * own[first] + shift - other[second]) / (np.nanstd(other) + 1e-9))
    return float(np.median(gaps)) if gaps else np.inf
