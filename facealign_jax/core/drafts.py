"""Writing files so that a kill or a full disk never leaves a part of one."""

import contextlib
import os
import re
import secrets
import shutil
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


@contextlib.contextmanager
def draft_of(path: Path) -> Iterator[Path]:
    """A hidden path that takes the place and the mode of `path` once the block has ended without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # Not the process id, which may be the same on two hosts that share a folder.
    draft = path.with_name(f"{_draft_stem(path)}.{secrets.randbits(32)}.part{path.suffix[:12]}")
    try:
        create_like(draft, path)
        yield draft
        replace(path, draft)
    except OSError as error:
        if error.errno and error.filename in (None, str(draft)):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """As `draft_of`, opened for writing."""
    with draft_of(path) as draft, draft.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def create_like(path: Path, original: Path) -> None:
    """Makes a file that others can read only if they can read `original`, or if there is none."""
    path.touch(original.stat().st_mode & 0o777 | 0o600 if original.is_file() else 0o666)


def replace(path: Path, successor: Path) -> None:
    """Moves `successor` to `path`, with the mode and group of the file that was there."""
    with contextlib.suppress(OSError):  # there is none, or the file system has no modes
        shutil.copymode(path, successor)
        if hasattr(os, "chown"):
            os.chown(successor, -1, path.stat().st_gid)
    successor.replace(path)


def is_draft(path: Path) -> bool:
    return bool(re.fullmatch(r"\..+\.\d+\.part\.\w+", path.name))


def drafts_in(folder: Path) -> list[Path]:
    """What killed processes left unfinished, if nobody is writing there now."""
    return list(filter(is_draft, folder.glob(".*.part*")))


def remove_drafts_of(path: Path) -> None:
    """Removes what killed processes left of this file."""
    for draft in drafts_in(path.parent):
        if draft.name.rsplit(".", 3)[0] == _draft_stem(path):
            draft.unlink(missing_ok=True)


def _draft_stem(path: Path) -> str:
    """Starts a draft's name, short enough for any file system however long the file's own is."""
    return f".{path.stem}" if len(path.stem) <= 50 else f".{zlib.crc32(os.fsencode(path.stem)):x}"
