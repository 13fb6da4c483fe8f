"""Reading annotations that are text."""

import locale
import re
from pathlib import Path
from typing import NamedTuple

from facealign_jax.errors import InputError


class Text(NamedTuple):
    """A file's content. `code_page` is the encoding that it was taken to have, if that is not Unicode."""

    content: str
    code_page: str | None


def read_text(path: Path, limit: int = -1) -> Text:
    """Decodes up to `limit` bytes as Unicode, else in this system's code page, else in Windows-1252."""
    from bs4 import UnicodeDammit  # slow to import, and `predict` seldom needs it

    with path.open("rb") as file:
        data = file.read(limit)
    # Statistical detectors misread a few accented names among numbers, even in UTF-8.
    text = UnicodeDammit(data, user_encodings=["utf-8", locale.getencoding(), "cp1252", "latin-1"])
    if "\0" in (content := text.unicode_markup or ""):
        raise InputError(f"{path}: not text; save it in UTF-8")
    encoding = text.original_encoding or "utf-8"
    return Text(content, None if encoding.startswith("utf") else encoding)


def text_lines(path: Path) -> list[tuple[int, str]]:
    """The numbered lines that aren't blank."""
    content = read_text(path).content
    check_last_number(content, path)
    return [(number, line.strip()) for number, line in enumerate(content.splitlines(), 1) if line.strip()]


def check_last_number(content: str, path: Path) -> None:
    """Refuses text that stops in a number with fewer decimals than all those before it have."""
    if not re.search(r"\d\.?\Z", content[-2:]):
        return
    *others, last = re.findall(r"(?<![\w.:])(?<!: )\d+(?:\.(\d*))?(?![\w.])", content[-400:])[-9:] or [""]
    if len(others) >= 4 and len(set(map(len, others))) == 1 and len(last) < len(others[0]):
        raise InputError(
            f"{path}: seems cut off in its last number; if it is whole, end it with a line break"
        )
