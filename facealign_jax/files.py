"""Where files go, and writing them so that a kill or a full disk never leaves a part of one."""

import contextlib
import os
import re
import secrets
import shutil
import unicodedata
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import platformdirs

# Drawings and chips carry it in their metadata, which tells them from a user's own pictures.
SIGNATURE = "Made by facealign-jax"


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


class Listing(NamedTuple):
    """The `files` in a folder and below it, in order, and why each further entry is `left_out`."""

    files: list[Path]
    left_out: dict[Path, str]


def list_folder(folder: Path) -> Listing:
    """Lists all but hidden entries. It follows links, and enters each real folder once."""
    root, entered = folder.resolve(), set()
    files, left_out = [], {}

    def enter(place: Path) -> None:
        real = place.resolve()
        is_listed = real.is_relative_to(root) and "/." not in f"/{relative_name(real, root)}"
        if real in entered or (
            place != folder and place.is_symlink() and (is_listed or root.is_relative_to(real))
        ):
            left_out[place] = f"it leads to {real}, which would repeat files"
            return
        entered.add(real)
        try:
            entries = sorted(os.scandir(place), key=lambda entry: entry.name)
        except OSError as error:
            entries, left_out[place] = [], f"it can't be listed ({error.strerror})"
        for entry in entries:
            path = place / entry.name
            if entry.name.startswith("."):
                left_out[path] = "it is hidden"
            elif os.path.isdir(path):
                enter(path)
            elif os.path.isfile(path):
                files.append(path)
            else:
                left_out[path] = "it is a broken link, or no ordinary file"

    enter(folder)
    return Listing(files, left_out)


def visible_files(folder: Path, *suffixes: str) -> list[Path]:
    """Those of `list_folder` that have one of these extensions."""
    return [path for path in list_folder(folder).files if path.suffix.lower() in suffixes]


def relative_name(path: str | os.PathLike[str], folder: Path) -> str:
    """The way from `folder` to `path`, with slashes, or the whole path if they are on two Windows drives."""
    try:
        return Path(os.path.relpath(path, folder)).as_posix()
    except ValueError:
        return Path(os.path.abspath(path)).as_posix()


def folded(name: str | Path) -> str:
    """The name as a file system that ignores case and Unicode's forms compares it."""
    return unicodedata.normalize("NFC", str(name)).casefold()


def shortened(name: str) -> str:
    """As much of the name as leaves room for an ending within the usual limit of 255 bytes."""
    return os.fsencode(name)[:200].decode(errors="ignore")


def user_cache() -> Path:
    """Where downloads and compiled programs are kept. It is safe to delete."""
    return platformdirs.user_cache_path("facealign-jax")
