"""A CSV file of `image,x0,y0,x1,y1,...`, a face a row. An empty cell is a missing point."""

import re
from pathlib import Path

from facealign_jax.datasets.csv_files import csv_rows, row_values
from facealign_jax.datasets.readers.annotation import Annotation, Entries, checked_points, find_image
from facealign_jax.errors import InputError, attempt


def read(listing: Path) -> Entries:
    header, rows = csv_rows(listing)
    numbers = sorted({int(name[1:]) for name in header if re.fullmatch(r"[xy]\d+", name)})
    columns = ["image", *(f"{axis}{number}" for number in numbers for axis in "xy")]
    if len(numbers) == 2:
        raise InputError(f"{listing}: its columns stop at x1 and y1, so these are boxes and not points")
    if not numbers or any(header.count(name) != 1 for name in columns):
        raise InputError(
            f"{listing}: the first line must name the columns image,x0,y0,x1,y1,..., with commas"
        )

    def annotation(cells: list[str], where: str) -> Annotation:
        if len(cells) <= max(map(header.index, columns)):
            raise InputError(f"{where}: {len(cells)} values under {len(header)} column names")
        name, *values = row_values(header, cells, columns, where)
        points = checked_points([value or "nan" for value in values], where)
        return Annotation(find_image(listing, name, where), points, where)

    return (attempt(annotation, cells, f"{listing}, line {line}") for line, cells in rows)
