"""Text and tables as people and spreadsheets save them. A table has an image in each row."""

import csv
import dataclasses
import functools
import io
import locale
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from facealign_jax.core.errors import InputError
from facealign_jax.data.stills import Still

TABLE_SUFFIXES = (".csv", ".tsv")
# The first of these that a table has is its image column.
_IMAGE_COLUMNS = """image imagepath imagefile imagename imagefilename filepath path filename file imgpath imgname
img photo picture name imageid""".split()  # noqa: SIM905
# A column's name may hold one of the later ones, but hardly one of the earlier.
_DELIMITERS = "\t;|, "
_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "<na>")
# Its mark may set off decimals or thousands.
_TWO_WAYS = re.compile(r"[-+]?[1-9]\d?[.,]\d{3}")
_HEADER_BYTES = 64_000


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


class Row(NamedTuple):
    cells: list[str]
    where: str


@dataclasses.dataclass
class Table:
    """`columns` are the `header`'s names in lower case, without punctuation or leading zeros: `X_00` is `x0`."""

    path: Path
    columns: list[str]
    rows: list[Row]
    delimiter: str
    header: list[str]

    def has(self, *columns: str) -> bool:
        return set(columns) <= set(self.columns)

    def texts(self, row: Row, columns: Sequence[str]) -> list[str]:
        """The row's cells in these columns."""
        if twice := [column for column in columns if len(self._places[column]) > 1]:
            raise InputError(f"{self.path}: several columns are named {twice[0]}")
        places = [self._places[column][0] for column in columns]
        if any(row.cells[len(self.columns) :]) or len(row.cells) <= max(places):
            raise InputError(f"{row.where}: {len(row.cells)} values under {len(self.columns)} column names")
        return [row.cells[place] for place in places]

    def numbers(self, row: Row, columns: Sequence[str]) -> list[float]:
        """As `texts`, with NaN for a missing value."""
        return [self._number(text, row.where) for text in self.texts(row, columns)]

    def image_name(self, row: Row) -> str:
        (name,) = self.texts(row, [_image_column(self.columns)])
        if not name:
            raise InputError(f"{row.where}: names no image")
        return name.replace("\\", "/")

    def still(self, row: Row, image: Path) -> Still:
        """The page or frame of the image that the row's `frame` and `time` pick, as `predict` writes them."""
        frame, time = (self.texts(row, [name])[0] if self.has(name) else "" for name in ("frame", "time"))
        seconds = float(time.replace(",", ".")) if re.fullmatch(r"\d+([.,]\d+)?", time) else None
        return Still(image, int(frame) if frame.isdecimal() else None, seconds)

    @functools.cached_property
    def _places(self) -> dict[str, list[int]]:
        places: dict[str, list[int]] = {}
        for place, column in enumerate(self.columns):
            places.setdefault(column, []).append(place)
        return places

    @functools.cached_property
    def _decimal_marks(self) -> set[str]:
        """Those of the numbers that can be read in only one way."""
        cells = (cell for row in self.rows for cell in row.cells if not _TWO_WAYS.fullmatch(cell))
        return {found[1] for cell in cells if (found := re.fullmatch(r"[-+]?[\d.,]*([.,])\d+", cell))}

    def _number(self, text: str, where: str) -> float:
        if text.lower() in _MISSING:
            return math.nan
        mark, other = ",." if text.rfind(",") > text.rfind(".") else ".,"
        if _TWO_WAYS.fullmatch(text) and (mark == "," or self.delimiter != ","):
            # Semicolons go with decimal commas, so there even a point proves nothing.
            if not self._decimal_marks and (mark == "," or self.delimiter == ";"):
                raise InputError(
                    f"{where}: {text} may have decimals or thousands; save it without separators"
                )
            if self._decimal_marks == {other}:
                mark, other = other, mark
        try:
            return float(re.sub(rf"(?<=\d)[{other}'\s](?=\d{{3}}\b)", "", text).replace(mark, "."))
        except ValueError:
            raise InputError(f"{where}: {text[:40]!r} is not a number") from None


def read_table(path: Path) -> Table:
    """The table from its header on, which is the first line that names an image column and another."""
    content, code_page = read_text(path)
    check_last_number(content, path)
    lines = io.StringIO(content, newline="").readlines()
    start, dialect = _find_header(path, lines)
    header, *rows = _rows(path, lines, start, dialect, code_page)
    columns = list(map(_column_name, header.cells))
    # Tables that were joined end to end repeat their header.
    rows = [row for row in rows if row.cells != header.cells]
    return Table(path, columns, rows, dialect.delimiter, header.cells)


def read_columns(path: Path) -> list[str]:
    """The table's `columns`, without reading its rows."""
    lines = read_text(path, _HEADER_BYTES).content.splitlines()
    start, dialect = _find_header(path, lines)
    return list(map(_column_name, next(_rows(path, lines, start, dialect, None)).cells))


def _find_header(path: Path, lines: list[str]) -> tuple[int, type[csv.Dialect]]:
    """Its index, and the dialect. Only the header is sniffed, as decimal commas below it would mislead."""
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_DELIMITERS)
    headers = []
    for index, line in enumerate(lines[:100]):
        try:
            dialect = sniffer.sniff(line.strip("\r\n")[:2000], _DELIMITERS)
            columns = list(map(_column_name, next(csv.reader([line], dialect, skipinitialspace=True))))
        except csv.Error:
            continue
        if _image_column(columns) and len(set(columns) - {""}) > 1:
            # A title may have the word "image" too, but it has no column for a coordinate.
            is_title = not any(re.fullmatch(r"(b?box)?(x(\d+|min)?|left)|x\w+|\w+x\d*", c) for c in columns)
            headers.append((is_title, index, dialect))
    if not headers:
        raise InputError(f"{path}: a line must name the columns, as in image,x0,y0,x1,y1")
    return min(headers)[1:]


def _rows(
    path: Path, lines: list[str], start: int, dialect: type[csv.Dialect], code_page: str | None
) -> Iterator[Row]:
    """The rows from `lines[start]` on that aren't blank."""
    reader = csv.reader(lines[start:], dialect, doublequote=True, skipinitialspace=True, strict=True)
    while True:
        where = f"{path}, line {start + reader.line_num + 1}"
        try:
            cells = [cell.strip() for cell in next(reader)]
        except StopIteration:
            return
        except csv.Error as error:
            raise InputError(f"{where}: a quote is not closed, or text follows it ({error})") from error
        # A stray quote further down closes an open one, and the rows between become one cell.
        if any(
            re.search(r"[\r\n].*(\d[,;|\t] ?-?\d.*){3}", cell)
            for cell in cells
            if "\n" in cell or "\r" in cell
        ):
            raise InputError(f"{where}: a quote is not closed on this line, and takes in the next rows")
        if code_page and not "".join(cells).isascii():
            where += f" (its encoding was taken for {code_page}; if that is wrong, save it in UTF-8)"
        if any(cells):
            yield Row(cells, where)


def _column_name(cell: str) -> str:
    return re.sub(r"(?<!\d)0+(?=\d)", "", re.sub(r"[\W_]", "", cell.lower()))


def _image_column(columns: list[str]) -> str:
    return next((name for name in _IMAGE_COLUMNS if name in columns), "")
