"""Finding the annotations at a path, and choosing those that serve a purpose, without guessing."""

import logging
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Literal, NamedTuple

from facealign_jax.core.errors import InputError, attempt, raise_first
from facealign_jax.data.annotations import Annotation, Entries
from facealign_jax.data.boxes import point_numbers
from facealign_jax.data.folders import list_folder, relative_name, split_of
from facealign_jax.data.tables import TABLE_SUFFIXES, read_columns, read_text
from facealign_jax.data.text_formats import (
    is_helen,
    is_point_table,
    is_pts,
    is_wflw,
    read_helen,
    read_point_table,
    read_pts_files,
    read_wflw,
)
from facealign_jax.data.tool_formats import (
    foreign_format,
    is_coco,
    is_dlib_xml,
    is_labelme,
    read_coco,
    read_dlib_xml,
    read_labelme,
)


class Reader(NamedTuple):
    """A format. It `read`s a list of many images, or all the loose files below a folder that have its `suffix`."""

    recognises: Callable[[Path], bool]
    read: Callable[..., Entries]
    suffix: str = ""


_PTS, _LABELME = Reader(is_pts, read_pts_files, ".pts"), Reader(is_labelme, read_labelme, ".json")
_HELEN, _TABLE = Reader(is_helen, read_helen, ".txt"), Reader(is_point_table, read_point_table)
_LOOSE = (_PTS, _LABELME, _HELEN)
_LISTS = {
    ".xml": Reader(is_dlib_xml, read_dlib_xml),
    ".json": Reader(is_coco, read_coco),
    ".txt": Reader(is_wflw, read_wflw),
    **dict.fromkeys(TABLE_SUFFIXES, _TABLE),
}
Purpose = Literal["train", "validation", "test"]

# Evaluation takes validation faces only where there are no test faces.
_SPLITS_FOR = {"train": ("train",), "validation": ("validation",), "test": ("test", "validation")}

log = logging.getLogger(__name__)


class AnnotationFiles(NamedTuple):
    """One list file, or all the loose files of one format below the folder `root`."""

    reader: Reader
    root: Path
    files: list[Path]

    @property
    def is_list(self) -> bool:
        return self.reader not in _LOOSE

    @property
    def argument(self) -> str:
        """What names it outright on the command line."""
        return str(self.files[0]) if self.is_list else f"'{self.root / ('*' + self.reader.suffix)}'"

    def read(self) -> list[Annotation | InputError]:
        arguments = self.files if self.is_list else (self.root, self.files)
        entries = attempt(lambda: list(self.reader.read(*arguments)))
        return [entries] if isinstance(entries, InputError) else entries


def find_annotation_files(path: Path) -> list[AnnotationFiles]:
    """The annotations in a folder, the file that is named, or the loose files of a pattern such as `DIR/*.pts`."""
    if path.is_file():
        if cause := foreign_format(path):
            raise InputError(f"{path}: {cause}")
        reader = _reader_of(path) or _LISTS.get(path.suffix.lower())
        if reader is None:
            raise InputError(f"{path}: give a folder, or a list in one of {', '.join(_LISTS)}")
        return [AnnotationFiles(reader, path.parent, [path])]
    root = path.parent if path.stem == "*" else path
    if not root.is_dir():
        raise InputError(f"{path}: no such data folder or file")
    files: dict[Reader, list[Path]] = {}
    others: dict[str, Path] = {}  # the first file of each other tool's format
    for file in (listed := list_folder(root).files):
        if cause := foreign_format(file):
            others.setdefault(cause, file)
        elif reader := _reader_of(file):
            files.setdefault(reader, []).append(file)
    for cause, file in others.items():
        if not files:
            raise InputError(f"{file}: {cause}")
        log.warning("left out %s, as %s", file, cause)
    unknown = [file for file in listed if file.suffix.lower() in (".xml", ".json", *TABLE_SUFFIXES)]
    if not files and len(unknown) == 1:  # reading it will say what is wrong with it
        files[_LISTS[unknown[0].suffix.lower()]] = unknown
    for file in set(unknown).difference(others.values(), *files.values()):
        if attempt(_may_hold_points, file) is True:
            log.warning("left out %s, as its columns aren't image,x0,y0,... or image,nose_x,nose_y,...", file)
    loose = [AnnotationFiles(reader, root, files.pop(reader)) for reader in _LOOSE if reader in files]
    if root != path:
        return [group for group in loose if group.reader.suffix == path.suffix.lower()]
    return loose + [AnnotationFiles(reader, root, [file]) for reader in files for file in files[reader]]


def _reader_of(file: Path) -> Reader | None:
    """Picks a reader by the content, so that notes, logs and box files are not taken for annotations."""
    readers = (_PTS, _LABELME, *dict.fromkeys(_LISTS.values()), _HELEN)
    return next((reader for reader in readers if attempt(reader.recognises, file) is True), None)


def _may_hold_points(file: Path) -> bool:
    """Whether it is a table with many numbers in a row, and none of the kinds that lie beside annotations."""
    if file.suffix.lower() not in TABLE_SUFFIXES or file.stem in ("boxes", "pose"):
        return False
    if isinstance(columns := attempt(read_columns, file), list) and point_numbers(columns):
        return False  # boxes or 3D shapes
    return bool(re.search(r"\d([,;|\t ]+-?\d+(\.\d+)?){5}", read_text(file, 4000).content))


class Part(NamedTuple):
    """The faces of some annotation files that are in one split. If names give them none, `split` is empty."""

    group: AnnotationFiles
    split: str

    def __str__(self) -> str:
        group = self.group
        if group.is_list or len(group.files) == 1:
            return str(group.files[0])
        folders = _folders(group)
        more = f" and {len(folders) - 4} more folders" if len(folders) > 4 else ""
        return f"{len(group.files)} {group.files[0].suffix} files in {', '.join(map(str, folders[:4]))}{more}"


def find_parts(path: Path) -> list[Part]:
    """All the annotations at a path. Files that are named outright serve any purpose, unless they divide."""
    groups = find_annotation_files(path)
    parts = [part for group in groups for part in _divided(group)] if not path.is_file() else []
    return parts if path.is_dir() or len(parts) > 1 else [Part(group, "") for group in groups]


def select(path: Path, purpose: Purpose) -> tuple[Part, list[Annotation]]:
    """The one part that is for this purpose, and its faces. Raises `InputError` if there is none or several."""
    parts = find_parts(path)
    splits = {part.split for part in parts}
    split = next((split for split in _SPLITS_FOR[purpose] if split in splits), "")
    chosen = [part for part in parts if part.split == split]
    if not parts:
        raise InputError(f"{path}: no {purpose} faces: expected a list, or .pts or labelme files")
    if not split and any(splits):
        choices = _choices(map(_narrowed, parts))
        raise InputError(f"{path}: no {purpose} faces by their names; to use others, name {choices}")
    # Folders named for a split may hold predictions, beside a list that has the truth about their images.
    if split and not chosen[0].group.is_list:
        chosen += [part for part in parts if part.group.is_list and not part.split]
    if len(chosen) > 1:
        raise InputError(f"{path}: has several sets of annotations; name {_choices(p.group for p in chosen)}")
    for part in parts:
        if split and not part.split:
            log.warning("left out %s, as no name there says train, val or test", part)

    annotations = raise_first(chosen[0].group.read())
    if not (path.is_file() or split):
        annotations = _by_image_folder(chosen[0].group.root, purpose, annotations)
    return chosen[0], annotations


def _divided(group: AnnotationFiles) -> list[Part]:
    """Divides files by their folders' names. A file's own counts if it is a list, or if all name a split."""
    paths = {file: file.relative_to(group.root).with_suffix("").parts for file in group.files}
    splits = {file: split_of(names if group.is_list else names[:-1], file) for file, names in paths.items()}
    if not any(splits.values()):
        by_own_name = {file: split_of(names[-1:], file) for file, names in paths.items()}
        splits = by_own_name if all(by_own_name.values()) else splits
    return [
        Part(group._replace(files=[file for file in group.files if splits[file] == split]), split)
        for split in dict.fromkeys(splits.values())
    ]


def _by_image_folder(root: Path, purpose: Purpose, annotations: list[Annotation]) -> list[Annotation]:
    """Divides annotations by their images' folders, for when their own names say nothing."""
    folders = {face.still.path.parent for face in annotations}
    inside = {folder: Path(relative_name(folder, root)) for folder in sorted(folders)}
    names = {f: "" if own.is_absolute() or ".." in own.parts else own.as_posix() for f, own in inside.items()}
    splits = {folder: split_of(name.split("/"), folder) for folder, name in names.items()}
    if not any(splits.values()):
        hinted = [[f for f, name in names.items() if word in name.lower()] for word in ("train", "test")]
        if all(hinted) and hinted[0] != hinted[1]:
            raise InputError(f"{root}: may be divided into {hinted[0][0]} and {hinted[1][0]}; name one")
        return annotations
    split = next((split for split in _SPLITS_FOR[purpose] if split in splits.values()), None)
    for folder in folders:
        if not splits[folder]:
            log.warning("left out the faces in %s, as no name there says train, val or test", folder)
    return [face for face in annotations if splits[face.still.path.parent] == split]


def _folders(group: AnnotationFiles) -> list[Path]:
    return list(dict.fromkeys(file.parent for file in group.files))


def _narrowed(part: Part) -> AnnotationFiles:
    """Its files, from the deepest folder that holds them all."""
    return part.group._replace(root=Path(os.path.commonpath(_folders(part.group))))


def _choices(groups: Iterable[AnnotationFiles]) -> str:
    names = list(dict.fromkeys(group.argument for group in groups))
    return " or ".join(names[:8]) + (f" or one of {len(names) - 8} more" if len(names) > 8 else "")
