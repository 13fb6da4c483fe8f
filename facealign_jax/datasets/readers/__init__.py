"""One module a format. Each yields an `Annotation` a face, or an `InputError` in place of a bad one."""

import collections
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from facealign_jax.datasets.readers import coco, dlib_xml, helen, plain_csv, pts, wflw
from facealign_jax.datasets.readers.annotation import Annotation, Entries
from facealign_jax.errors import InputError, attempt
from facealign_jax.files import visible_files

_LISTS: dict[str, Callable[[Path], Entries]] = {
    ".xml": dlib_xml.read,
    ".json": coco.read,
    ".txt": wflw.read,
    ".csv": plain_csv.read,
}
# Words that hold "test" or "train" by chance. Any other match counts, so that `helentest` isn't trained on.
_FALSE_FRIENDS = re.compile("latest|contest|protest|constrain")


def read_annotations(path: Path, purpose: str = "") -> Entries:
    """The faces in a list file or a folder. Among a folder's lists, `purpose` picks those named for it."""
    if path.is_file():
        yield from _read_list(path)
    elif not path.is_dir():
        raise InputError(f"{path}: no such data folder or file")
    elif files := visible_files(path, ".pts"):
        yield from pts.read(path, files)
    elif files := [file for file in visible_files(path, ".txt") if helen.recognises(file)]:
        yield from helen.read(path, files)
    else:
        for file in _lists_for(path, purpose):
            yield from _read_list(file)


def _read_list(file: Path) -> Iterator[Annotation | InputError]:
    if file.suffix.lower() not in _LISTS:
        raise InputError(f"{file}: give a folder, or a list in one of {', '.join(_LISTS)}")
    entries = attempt(lambda: list(_LISTS[file.suffix.lower()](file)))
    yield from [entries] if isinstance(entries, InputError) else entries


def _lists_for(folder: Path, purpose: str) -> list[Path]:
    by_purpose = collections.defaultdict(list)
    for file in visible_files(folder, *_LISTS):
        is_note = file.suffix.lower() == ".txt" and not wflw.recognises(file)
        if not is_note and not file.name.lower().endswith("boxes.csv"):
            name = _FALSE_FRIENDS.sub("", str(file.relative_to(folder)).lower())
            by_purpose["test" if "test" in name else "train" if "train" in name else ""].append(file)
    if not purpose:
        return [file for files in by_purpose.values() for file in files]
    # A lone test list is never trained on unless it is named outright.
    files = by_purpose[purpose] or by_purpose[""]
    if len(files) > 1:
        raise InputError(
            f"{folder}: has several lists, such as {files[0].name} and {files[1].name}; name one"
        )
    return files
