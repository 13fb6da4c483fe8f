"""Where files go, and writing them so that a kill or a full disk never leaves a part of one."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import platformdirs


@contextlib.contextmanager
def draft_of(path: Path) -> Iterator[Path]:
    """A hidden path that takes the place of `path` once the block has ended without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # The extension stays last, since video writers choose their format by it.
    draft = path.with_name(f".{path.stem}.{os.getpid()}.part{path.suffix}")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """As `draft_of`, opened for writing."""
    with draft_of(path) as draft, draft.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def drafts_in(folder: Path) -> list[Path]:
    """What killed processes left unfinished, if nobody is writing there now."""
    return [path for path in folder.glob(".*.part*") if re.fullmatch(r"\..+\.\d+\.part\.\w+", path.name)]


def visible_files(folder: Path, *suffixes: str) -> list[Path]:
    """Those in a folder and below it, in order, without hidden ones such as macOS's `._` files."""
    found = (path for path in folder.rglob("*") if path.suffix.lower() in suffixes)
    shown = (
        path for path in found if not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )
    return sorted(path for path in shown if path.is_file())


def user_cache() -> Path:
    """Where downloads and compiled programs are kept. It is safe to delete."""
    return platformdirs.user_cache_path("facealign-jax")
