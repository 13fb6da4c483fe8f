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
    """Refuses text that stops in a number that has clearly lost digits.

    Fewer decimals than the other numbers have prove nothing, unless those are padded with zeros.
    """
    if not re.search(r"\d\.?\Z", content[-2:]):
        return
    *others, last = re.findall(r"(?<![\w.:])(?<!: )\d+(?:\.\d*)?(?![\w.])", content[-2000:]) or [""]
    decimals = [number.partition(".")[2] for number in others]
    if len(others) < 4 or len(set(map(len, decimals[-8:]))) > 1:
        return
    if len(last.partition(".")[2]) >= len(decimals[-1]):
        return
    is_padded = any(each.endswith("0") and len(each) == len(decimals[-1]) for each in decimals)
    line_ends = re.findall(r"(\d+)\.\d+\s*[\r\n]", content[-20_000:])
    is_short = "." not in last and len(last) < min(map(len, line_ends), default=0)
    if is_padded or is_short or last.endswith("."):
        raise InputError(
            f"{path}: seems cut off in its last number; if it is whole, end it with a line break"
        )
