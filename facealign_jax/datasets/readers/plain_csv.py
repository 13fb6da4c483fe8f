"""A table of `image,x0,y0,x1,y1,...`, a face a row. An empty cell or `NA` is a missing point."""

from pathlib import Path

from facealign_jax.datasets.boxes import box_columns, point_numbers, row_box
from facealign_jax.datasets.readers.annotation import Annotation, Entries, checked_points
from facealign_jax.datasets.readers.image_search import find_image
from facealign_jax.datasets.tables import TABLE_SUFFIXES, Row, read_columns, read_table
from facealign_jax.errors import InputError, attempt


def recognises(file: Path) -> bool:
    """Whether it is a table of points in the image, and not of boxes or of 3D shapes."""
    columns = read_columns(file) if file.suffix.lower() in (*TABLE_SUFFIXES, ".txt") else []
    return len(point_numbers(columns)) > 2 and "z1" not in columns


def read(listing: Path) -> Entries:
    table = read_table(listing)
    columns = [f"{axis}{number}" for number in point_numbers(table.columns) for axis in "xy"]
    box = box_columns(table)
    if box and len(columns) < 6:
        raise InputError(f"{listing}: its columns stop at {box[-1]}, so these are boxes and not points")
    if not (columns and table.has(*columns)):
        raise InputError(f"{listing}: the header must name the columns image,x0,y0,x1,y1,...")

    def annotation(row: Row) -> Annotation:
        points = checked_points(table.numbers(row, columns), row.where)
        still = table.still(row, find_image(listing, table.image_name(row), row.where))
        has_box = box and any(table.texts(row, box))
        return Annotation(still, points, row.where, row_box(table, row, box) if has_box else None)

    return (attempt(annotation, row) for row in table.rows)
