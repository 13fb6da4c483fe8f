"""Files and folders by their names: listing them, comparing names, and the names of a data set's splits."""

import os
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import platformdirs

from facealign_jax.core.errors import InputError

# Drawings and chips carry it in their metadata, which tells them from a user's own pictures.
SIGNATURE = "Made by facealign-jax"

_WORDS = {
    "train": re.compile("train(ing)?(set|data)?"),
    "validation": re.compile("val(id|idation)?(set|data)?"),
    "test": re.compile("test(ing)?(set|data)?"),
}
# Two of 300-W's folders don't say what they are for.
_FOLDERS_OF_300W = {"afw": "train", "ibug": "test"}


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


def caseless(name: str | Path) -> str:
    """The name as a file system that ignores case and Unicode's forms compares it."""
    return unicodedata.normalize("NFC", str(name)).casefold()


def shortened(name: str) -> str:
    """As much of the name as leaves room for an ending within the usual limit of 255 bytes."""
    return os.fsencode(name)[:200].decode(errors="ignore")


def user_cache() -> Path:
    """Where downloads and compiled programs are kept. It is safe to delete."""
    return platformdirs.user_cache_path("facealign-jax")


def splits_named(name: str) -> set[str]:
    """The splits that the words of a name stand for. Words end at digits, punctuation and capitals."""
    words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+", name)]
    return {split for split, pattern in _WORDS.items() if any(map(pattern.fullmatch, words))}


def split_of(names: Iterable[str], where: Path) -> str:
    """The split that a path's names give, or "" if none does. A name with several, as `train_test`, gives none."""
    each = (
        {_FOLDERS_OF_300W[name.lower()]} if name.lower() in _FOLDERS_OF_300W else splits_named(name)
        for name in names
    )
    found = sorted({split for splits in each if len(splits) == 1 for split in splits})
    if len(found) > 1:
        raise InputError(f"{where}: its path says both {found[0]} and {found[1]}; name the folder or list")
    return found[0] if found else ""
