"""One module a format. Each yields an `Annotation` a face, or an `InputError` in place of a bad one."""

from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from facealign_jax.datasets.readers import coco, dlib_xml, helen, labelme, plain_csv, pts, wflw
from facealign_jax.datasets.readers.annotation import Annotation
from facealign_jax.datasets.tables import TABLE_SUFFIXES
from facealign_jax.errors import InputError, attempt
from facealign_jax.files import list_folder

# Formats with a file for each face or image, and those that list many images in one file.
_LOOSE = {pts: ".pts", labelme: ".json", helen: ".txt"}
_LISTS = {".xml": dlib_xml, ".json": coco, ".txt": wflw} | dict.fromkeys(TABLE_SUFFIXES, plain_csv)


class Source(NamedTuple):
    """One list file, or all the loose files of one format below the folder `root`."""

    reader: ModuleType
    root: Path
    files: list[Path]

    @property
    def is_list(self) -> bool:
        return self.reader not in _LOOSE

    @property
    def argument(self) -> str:
        """What names it outright on the command line."""
        return str(self.files[0]) if self.is_list else f"'{self.root / ('*' + _LOOSE[self.reader])}'"

    def read(self) -> list[Annotation | InputError]:
        arguments = self.files if self.is_list else (self.root, self.files)
        entries = attempt(lambda: list(self.reader.read(*arguments)))
        return [entries] if isinstance(entries, InputError) else entries


def find_sources(path: Path) -> list[Source]:
    """The annotations in a folder, the file that is named, or the loose files of a pattern such as `DIR/*.pts`."""
    if path.is_file():
        reader = _reader_of(path) or _LISTS.get(path.suffix.lower())
        if reader is None:
            raise InputError(f"{path}: give a folder, or a list in one of {', '.join(_LISTS)}")
        return [Source(reader, path.parent, [path])]
    root = path.parent if path.stem == "*" else path
    if not root.is_dir():
        raise InputError(f"{path}: no such data folder or file")
    files: dict[ModuleType, list[Path]] = {}
    for file in (listed := list_folder(root).files):
        if reader := _reader_of(file):
            files.setdefault(reader, []).append(file)
    unknown = [file for file in listed if file.suffix.lower() in (".xml", ".json", *TABLE_SUFFIXES)]
    if not files and len(unknown) == 1:  # reading it will say what is wrong with it
        files[_LISTS[unknown[0].suffix.lower()]] = unknown
    loose = [Source(reader, root, files.pop(reader)) for reader in _LOOSE if reader in files]
    if root != path:
        return [source for source in loose if _LOOSE[source.reader] == path.suffix.lower()]
    return loose + [Source(reader, root, [file]) for reader, lists in files.items() for file in lists]


def _reader_of(file: Path) -> ModuleType | None:
    """Picks a reader by the content, so that notes, logs and box files are not taken for annotations."""
    readers = (pts, labelme, coco, dlib_xml, wflw, plain_csv, helen)
    return next((reader for reader in readers if attempt(reader.recognises, file) is True), None)
