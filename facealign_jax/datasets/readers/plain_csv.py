"""A table of `image,x0,y0,...` or `image,nose_x,nose_y,...`, a face a row. An empty cell is a missing point."""

import re
from pathlib import Path

from facealign_jax.datasets.boxes import box_columns, point_numbers, row_box
from facealign_jax.datasets.readers.annotation import Annotation, Entries, checked_points
from facealign_jax.datasets.readers.image_search import find_image
from facealign_jax.datasets.readers.point_names import natural_order
from facealign_jax.datasets.tables import TABLE_SUFFIXES, Row, read_columns, read_table
from facealign_jax.errors import InputError, attempt


def recognises(file: Path) -> bool:
    """Whether it is a table of points in the image, and not of boxes or of 3D shapes."""
    columns = read_columns(file) if file.suffix.lower() in (*TABLE_SUFFIXES, ".txt") else []
    if len(point_numbers(columns)) > 2:
        return "z1" not in columns
    # A detector's box file may have its points too.
    return len(_named_points(columns)) > 2 and file.name != "boxes.csv"


def read(listing: Path) -> Entries:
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
            is_box = re.fullmatch(r"x\d*|.*box.*|.*(xmin|xmax|minx|maxx)\d*", column) or any(
                f"{before}{side}{after}" in present for side in ("w", "width")
            )
            if f"{before}y{after}" in present and not is_box:
                pairs[before + after] = column, f"{before}y{after}"
    if len({natural_order(name)[::2] for name in pairs}) == 1:
        return {name: pairs[name] for name in sorted(pairs, key=natural_order)}
    return pairs
