"""The names that people type for points. A slip in one would add a landmark, and shift all after it."""

import collections
import re
from collections.abc import Iterable, Sequence

import numpy as np

from facealign_jax.datasets.readers.annotation import Annotation
from facealign_jax.errors import InputError
from facealign_jax.files import folded
from facealign_jax.geometry.similarity import fit_known

Label = tuple[str | int, ...]

# A name is a stray if at most so many faces have it, and those are at most this share of the faces.
_STRAY_FACES, _STRAY_SHARE = 2, 0.15
# In deviations of a shape's points: two names that no face has together, and that lie this near, are one point.
_SAME_PLACE = 0.15
_COMPARED_FACES = 50


def natural_order(name: str) -> Label:
    """A point's name as text and numbers in turn, so that 2 is 02 and sorts before 10."""
    pieces = re.split(r"(\d+)", name.strip())
    return tuple(int(piece) if index % 2 else piece for index, piece in enumerate(pieces))


def as_text(label: Label) -> str:
    return "".join(map(str, label))


def bare(name: str) -> str:
    """The name without what people type in several ways: case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", folded(name))


def usual_spellings(faces: Sequence[Iterable[Label]]) -> dict[Label, Label]:
    """For each label, the commonest with the same `bare` name, unless a face has both."""
    counts = collections.Counter(label for face in faces for label in face)
    keys = {label: bare(as_text(label)) for label in counts}
    distinct = {
        key for face in faces for key, count in collections.Counter(map(keys.get, face)).items() if count > 1
    }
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
        causes[point] = (
            f"only {counts[point]} of {len(shapes)} faces have a point {names[point]!r}; "
            "correct its name, or remove it"
        )
    for point, other in zip(*np.nonzero(np.triu(known.T.astype(float) @ known == 0, 1)), strict=True):
        rare, usual = sorted((point, other), key=counts.__getitem__)
        if counts[rare] and _gap_between(shapes, rare, usual) < _SAME_PLACE:
            causes[rare] = f"its {names[rare]!r} is where other faces have {names[usual]!r}; use one name"
    return causes


def _gap_between(shapes: np.ndarray, first: int, second: int) -> float:
    """How far apart two points typically lie, when a face that has one is laid on a face that has the other."""
    gaps = []
    with_first, with_second = (shapes[np.isfinite(shapes[:, point, 0])] for point in (first, second))
    for index, other in enumerate(with_second[:_COMPARED_FACES]):
        own = with_first[index % len(with_first)]
        if (both := np.isfinite((own + other)[:, 0])).sum() >= 2:
            factor, shift = fit_known(own[both], other[both])
            gap = factor * (own[first] @ [1, 1j]) + shift - other[second] @ [1, 1j]
            gaps.append(abs(gap) / (np.nanstd(other @ [1, 1j]) + 1e-9))
    return float(np.median(gaps)) if gaps else np.inf
