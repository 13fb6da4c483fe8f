"""Choosing the annotations of a data set that serve a purpose, without guessing."""

import logging
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, NamedTuple

from facealign_jax.datasets.readers import Source, find_sources
from facealign_jax.datasets.readers.annotation import Annotation
from facealign_jax.datasets.splits import split_of
from facealign_jax.errors import InputError, raise_first
from facealign_jax.files import relative_name

Purpose = Literal["train", "validation", "test"]

# Evaluation takes validation faces only where there are no test faces.
_SPLITS_FOR = {"train": ("train",), "validation": ("validation",), "test": ("test", "validation")}

log = logging.getLogger(__name__)


class Part(NamedTuple):
    """The faces of one source that are in one split. If names give them none, `split` is empty."""

    source: Source
    split: str

    def __str__(self) -> str:
        source = self.source
        if source.is_list or len(source.files) == 1:
            return str(source.files[0])
        folders = _folders(source)
        more = f" and {len(folders) - 4} more folders" if len(folders) > 4 else ""
        return (
            f"{len(source.files)} {source.files[0].suffix} files in {', '.join(map(str, folders[:4]))}{more}"
        )


def find_parts(path: Path) -> list[Part]:
    """All the annotations at a path. Files that are named outright serve any purpose, unless they divide."""
    sources = find_sources(path)
    parts = [part for source in sources for part in _divided(source)] if not path.is_file() else []
    return parts if path.is_dir() or len(parts) > 1 else [Part(source, "") for source in sources]


def select(path: Path, purpose: Purpose) -> tuple[Part, list[Annotation]]:
    """The one part that is for this purpose, and its faces. Raises `InputError` if there is none or several."""
    parts = find_parts(path)
    splits = {part.split for part in parts}
    split = next((split for split in _SPLITS_FOR[purpose] if split in splits), "")
    chosen = [part for part in parts if part.split == split]
    if not parts:
        raise InputError(f"{path}: no {purpose} faces: expected a list, or .pts or labelme files")
    if not split and any(splits):
        raise InputError(
            f"{path}: no {purpose} faces by their names; to use others, name {_choices(map(_narrowed, parts))}"
        )
    # Folders named for a split may hold predictions, beside a list that has the truth about their images.
    if split and not chosen[0].source.is_list:
        chosen += [part for part in parts if part.source.is_list and not part.split]
    if len(chosen) > 1:
        raise InputError(
            f"{path}: has several sets of annotations; name {_choices(p.source for p in chosen)}"
        )
    for part in parts:
        if split and not part.split:
            log.warning("left out %s, as no name there says train, val or test", part)

    annotations = raise_first(chosen[0].source.read())
    if not (path.is_file() or split):
        annotations = _by_image_folder(chosen[0].source.root, purpose, annotations)
    return chosen[0], annotations


def _divided(source: Source) -> list[Part]:
    """Divides files by their folders' names. A file's own counts if it is a list, or if all name a split."""
    paths = {file: file.relative_to(source.root).with_suffix("").parts for file in source.files}
    splits = {file: split_of(names if source.is_list else names[:-1], file) for file, names in paths.items()}
    if not any(splits.values()):
        by_own_name = {file: split_of(names[-1:], file) for file, names in paths.items()}
        splits = by_own_name if all(by_own_name.values()) else splits
    return [
        Part(source._replace(files=[file for file in source.files if splits[file] == split]), split)
        for split in dict.fromkeys(splits.values())
    ]


def _by_image_folder(root: Path, purpose: Purpose, annotations: list[Annotation]) -> list[Annotation]:
    """Divides annotations by their images' folders, for when their own names say nothing."""
    folders = {face.still.path.parent for face in annotations}
    inside = {folder: Path(relative_name(folder, root)) for folder in sorted(folders)}
    names = {
        f: "" if path.is_absolute() or ".." in path.parts else path.as_posix() for f, path in inside.items()
    }
    splits = {folder: split_of(name.split("/"), folder) for folder, name in names.items()}
    if not any(splits.values()):
        hinted = [
            [folder for folder, name in names.items() if word in name.lower()] for word in ("train", "test")
        ]
        if all(hinted) and hinted[0] != hinted[1]:
            raise InputError(f"{root}: may be divided into {hinted[0][0]} and {hinted[1][0]}; name one")
        return annotations
    split = next((split for split in _SPLITS_FOR[purpose] if split in splits.values()), None)
    for folder in folders:
        if not splits[folder]:
            log.warning("left out the faces in %s, as no name there says train, val or test", folder)
    return [face for face in annotations if splits[face.still.path.parent] == split]


def _folders(source: Source) -> list[Path]:
    return list(dict.fromkeys(file.parent for file in source.files))


def _narrowed(part: Part) -> Source:
    """Its source, from the deepest folder that holds all its files."""
    return part.source._replace(root=Path(os.path.commonpath(_folders(part.source))))


def _choices(sources: Iterable[Source]) -> str:
    names = list(dict.fromkeys(source.argument for source in sources))
    return " or ".join(names[:8]) + (f" or one of {len(names) - 8} more" if len(names) > 8 else "")
