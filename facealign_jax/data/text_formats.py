"""Annotations in lines of text: iBUG's `.pts` files, HELEN's, WFLW's lists, and tables of points."""

import re
from pathlib import Path

import numpy as np

from facealign_jax.core.errors import InputError, attempt
from facealign_jax.data.annotations import (
    Annotation,
    Entries,
    ImagesByName,
    checked_points,
    find_image,
    natural_order,
)
from facealign_jax.data.boxes import box_columns, checked_box, point_numbers, row_box
from facealign_jax.data.stills import Still
from facealign_jax.data.tables import TABLE_SUFFIXES, Row, read_columns, read_table, read_text, text_lines

_HELEN_POINT = re.compile(r"([-+.\deE]+|nan)\s*,\s*([-+.\deE]+|nan)", re.IGNORECASE)

_WFLW_COORDINATES = 2 * 98
_WFLW_NUMBERS = _WFLW_COORDINATES + 4 + 6


def is_pts(file: Path) -> bool:
    return file.suffix.lower() == ".pts"


def read_pts_files(folder: Path, files: list[Path]) -> Entries:
    """`a.pts` belongs to `a.jpg`, as do `a.jpg.pts` and, for further faces, `a.face2.pts` or `a_2.pts`."""
    images, folders = ImagesByName(folder), dict[Path, Path]()

    def still(file: Path) -> Still:
        if image := images.find(file, file.stem, re.sub(r"(?<=.)(\.face|_)\d+$", "", file.stem)):
            return Still(image)
        page = re.fullmatch(r"(.+)\.frame(\d+)(\.face\d+)?", file.stem)
        if page and (image := images.find(file, page[1])):
            return Still(image, int(page[2]))
        raise InputError(f"{file}: no image of the same name beside it")

    def annotation(file: Path) -> Annotation:
        found = still(file)
        if (other := folders.setdefault(found.path, file.parent)) != file.parent:  # one may hold predictions
            raise InputError(f"{file}: {found.path.name} has .pts files in {other} too; move one set away")
        return Annotation(found, read_pts(file), str(file))

    return (attempt(annotation, file) for file in files)


def read_pts(path: Path) -> np.ndarray:
    """0-based `[points, 2]`. The header and both braces may be missing."""
    points, declared, lines = [], None, text_lines(path)
    for number, line in lines:
        if header := re.match(r"(version|n_points)\s*:\s*(\d*)", line, re.IGNORECASE):
            declared = int(header[2]) if header[1].lower() == "n_points" and header[2] else declared
        elif values := line.strip("{} \t").split():
            try:
                x, y = map(float, values)
            except ValueError:
                raise InputError(f"{path}, line {number}: expected `x y`, not {line[:40]!r}") from None
            points.append((x, y))
    if declared not in (None, len(points)):
        raise InputError(f"{path}: the header says {declared} points, but there are {len(points)}")
    if any("{" in line for _, line in lines) and "}" not in lines[-1][1]:
        raise InputError(f"{path}: seems cut off, as it lacks its closing brace")
    return checked_points(points, path) - 1


def format_pts(points: np.ndarray) -> str:
    lines = "".join(f"{x + 1:.3f} {y + 1:.3f}\n" for x, y in points.tolist())
    return f"version: 1\nn_points: {len(points)}\n{{\n{lines}}}\n"


def is_helen(file: Path) -> bool:
    lines = read_text(file, 1000).content.splitlines() if file.suffix.lower() == ".txt" else []
    return any(_HELEN_POINT.fullmatch(line.strip()) for line in lines)


def read_helen(folder: Path, files: list[Path]) -> Entries:
    images = ImagesByName(folder)

    def annotation(file: Path) -> Annotation:
        (first, name), *lines = text_lines(file)
        if not (image := images.find(file, name)):
            raise InputError(f"{file}, line {first}: no image named {name[:80]!r}")
        points = []
        for number, line in lines:
            if not (point := _HELEN_POINT.fullmatch(line)):
                raise InputError(f"{file}, line {number}: expected `x , y`, not {line[:40]!r}")
            points.append(point.groups())
        return Annotation(Still(image), checked_points(points, file), str(file))

    return (attempt(annotation, file) for file in files)


def is_wflw(file: Path) -> bool:
    # That folder repeats the test list, and parts of it by attribute.
    if file.suffix.lower() != ".txt" or file.parent.name == "list_98pt_test":
        return False
    return bool(re.match(r"\s*([-.\d]+[ \t]+){20}", read_text(file, 1000).content))


def read_wflw(listing: Path) -> Entries:
    def annotation(line: str, where: str) -> Annotation:
        *numbers, name = line.split(maxsplit=_WFLW_NUMBERS)
        if len(numbers) != _WFLW_NUMBERS:
            cause = f"a WFLW line has {_WFLW_NUMBERS} numbers and a path, not {len(numbers)}"
            raise InputError(f"{where}: {cause}")
        points, box = numbers[:_WFLW_COORDINATES], numbers[_WFLW_COORDINATES : _WFLW_COORDINATES + 4]
        image = Still(find_image(listing, name, where, "WFLW_images"))
        return Annotation(image, checked_points(points, where), where, checked_box(box, where))

    return (attempt(annotation, line, f"{listing}, line {number}") for number, line in text_lines(listing))


def is_point_table(file: Path) -> bool:
    """Whether it is a table of points in the image, and not of boxes or of 3D shapes."""
    columns = read_columns(file) if file.suffix.lower() in (*TABLE_SUFFIXES, ".txt") else []
    if len(point_numbers(columns)) > 2:
        return "z1" not in columns
    # A detector's box file may have its points too.
    return len(_named_points(columns)) > 2 and file.name != "boxes.csv"


def read_point_table(listing: Path) -> Entries:
    table = read_table(listing)
    columns = [f"{axis}{number}" for number in point_numbers(table.columns) for axis in "xy"]
    box, named = box_columns(table), _named_points(table.columns) if len(columns) < 6 else {}
    columns = [column for pair in named.values() for column in pair] if len(named) > 2 else columns
    if box and len(columns) < 6:
        raise InputError(f"{listing}: its columns stop at {box[-1]}, so these are boxes and not points")
    if not (columns and table.has(*columns)):
        raise InputError(
            f"{listing}: the header must name the columns image,x0,y0,x1,y1,... or image,nose_x,nose_y,..."
        )

    for name, column in zip(table.header, table.columns, strict=True):
        twin = column[:-1] + {"x": "y", "y": "x"}.get(column[-1:], "")
        if named and re.search(r"[\W_][xy]$", name, re.IGNORECASE) and not table.has(twin):
            raise InputError(f"{listing}: its column {name} lacks the other of x and y")

    def annotation(row: Row) -> Annotation:
        points = checked_points(table.numbers(row, columns), row.where)
        still = table.still(row, find_image(listing, table.image_name(row), row.where))
        has_box = box and any(table.texts(row, box))
        own_box = row_box(table, row, box) if has_box else None
        return Annotation(still, points, row.where, own_box, names=tuple(named))

    return (attempt(annotation, row) for row in table.rows)


def _named_points(columns: list[str]) -> dict[str, tuple[str, str]]:
    """The pairs of columns that differ in an x and a y, by the rest of their name, but for those of a box.

    They keep the table's order, unless their names differ only in a number.
    """
    pairs, present = {}, set(columns)
    for column in columns:
        for before, after in ((column[: x.start()], column[x.end() :]) for x in re.finditer("x", column)):
            has_width = any(f"{before}{side}{after}" in present for side in ("w", "width"))
            is_box = has_width or re.fullmatch(r"x\d*|.*box.*|.*(xmin|xmax|minx|maxx)\d*", column)
            if f"{before}y{after}" in present and not is_box:
                pairs[before + after] = column, f"{before}y{after}"
    if len({natural_order(name)[::2] for name in pairs}) == 1:
        return {name: pairs[name] for name in sorted(pairs, key=natural_order)}
    return pairs
