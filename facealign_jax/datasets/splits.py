"""The rule by which names divide a data set into training, validation and test faces."""

import re
from collections.abc import Iterable
from pathlib import Path

from facealign_jax.errors import InputError

_WORDS = {
    "train": re.compile("train(ing)?(set|data)?"),
    "validation": re.compile("val(id|idation)?(set|data)?"),
    "test": re.compile("test(ing)?(set|data)?"),
}
# Two of 300-W's folders don't say what they are for.
_FOLDERS_OF_300W = {"afw": "train", "ibug": "test"}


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
        raise InputError(
            f"{where}: its path says both {found[0]} and {found[1]}; name the folder or list to use"
        )
    return found[0] if found else ""
