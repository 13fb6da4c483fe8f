"""CSV files with a line of column names, as box files and point lists are."""

import csv
from collections.abc import Sequence
from pathlib import Path

from facealign_jax.errors import InputError


def csv_rows(path: Path) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """The column names in lower case, and each further row that isn't blank, with its line number."""
    try:
        with path.open(newline="", encoding="utf-8-sig") as file:
            reader = csv.reader(file, skipinitialspace=True)
            rows = [
                (reader.line_num, [cell.strip() for cell in row]) for row in reader if "".join(row).strip()
            ]
    except (UnicodeDecodeError, csv.Error) as error:
        raise InputError(f"{path}: not a CSV file in UTF-8; save it as one") from error
    return [name.lower() for name in rows[0][1]] if rows else [], rows[1:]


def row_values(header: list[str], cells: list[str], columns: Sequence[str], where: str) -> list[str]:
    if any(cells[len(header) :]):
        raise InputError(f"{where}: {len(cells)} values under {len(header)} column names")
    by_name = dict(zip(header, cells, strict=False))
    return [by_name.get(column, "") for column in columns]
