"""The rows that `predict` writes, one a face: as JSON lines, or as the CSV that training reads."""

import contextlib
import csv
import io
import json
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from facealign_jax.errors import InputError
from facealign_jax.files import replacing
from facealign_jax.photos.cutouts import Face

Row = dict[str, Any]


def face_row(source: Path, face: Face, frame: int | None) -> Row:
    row = {
        "image": str(source),
        "box": _rounded(face.box),
        "points": _rounded(face.points),
        "confidence": round(face.confidence, 4),
        "occlusion": _rounded(face.occlusion),
        "pose": _rounded(face.pose),
    }
    return row if frame is None else row | {"frame": frame, "track": face.track}


@contextlib.contextmanager
def writing_rows(path: Path | None, landmarks: int, for_video: bool) -> Iterator[Callable[[Row], None]]:
    """Gives a function that writes a row to the file, which appears when done, or to standard output."""
    with _open(path) as file:

        def write(line: str) -> None:
            file.write(line.encode(errors="surrogateescape"))
            file.flush()

        if path is None or path.suffix.lower() != ".csv":
            yield lambda row: write(f"{json.dumps(row)}\n")
            return
        extra = ["frame", "track"] if for_video else []
        write(
            _csv_line(["image", *(f"{axis}{index}" for index in range(landmarks) for axis in "xy"), *extra])
        )
        yield lambda row: write(
            _csv_line([_csv_path(row["image"], path), *np.ravel(row["points"]), *map(row.get, extra)])
        )


def _open(path: Path | None) -> contextlib.AbstractContextManager[BinaryIO]:
    if path is None:
        return contextlib.nullcontext(sys.stdout.buffer)
    if path.exists() and not path.is_file():  # a pipe or a device
        return path.open("wb")
    # Any other file may be someone's annotations, so only earlier JSON lines are replaced.
    if path.exists() and path.suffix.lower() != ".jsonl":
        raise InputError(f"{path}: exists, and won't be overwritten; name a .jsonl file or a new .csv file")
    if path.suffix.lower() not in ("", ".jsonl", ".json", ".csv"):
        raise InputError(f"{path}: name a .jsonl file or a new .csv file")
    return replacing(path.resolve())


def _csv_line(cells: list[Any]) -> str:
    line = io.StringIO()
    csv.writer(line).writerow(cells)
    return line.getvalue()


def _csv_path(image: str, table: Path) -> str:
    """Relative to the table, and never in a form that a spreadsheet would run as a formula."""
    name = Path(os.path.relpath(image, table.parent)).as_posix()
    return name if name[0].isalnum() or name[0] == "." else f"./{name}"


def _rounded(values: np.ndarray | None) -> list[Any] | None:
    return None if values is None else values.astype(float).round(3).tolist()
