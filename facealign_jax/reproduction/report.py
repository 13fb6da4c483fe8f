"""The report: one HTML file that holds its own plots, and its tables again as Markdown."""

import base64
import dataclasses
import html
import io
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from facealign_jax.files import replacing

_STYLE = """body { font-family: sans-serif; max-width: 70em; margin: 2em auto }
table { border-collapse: collapse } td, th { border: 1px solid #ccc; padding: 0.3em 0.7em }
img { max-width: 100% }"""


@dataclasses.dataclass(frozen=True)
class Section:
    """The first of the table's rows is its header. Numbers are shown with two decimals."""

    title: str
    text: str
    table: Sequence[Sequence[object]] = ()
    figure: Figure | None = None

    def rows(self) -> list[list[str]]:
        return [[cell if isinstance(cell, str) else f"{cell:.2f}" for cell in row] for row in self.table]


def write_report(sections: list[Section], folder: Path) -> None:
    page = f'<!doctype html><meta charset="utf-8"><title>Reproduction</title><style>{_STYLE}</style>\n'
    with replacing(folder / "report.html") as file:
        file.write((page + "\n".join(map(_html, sections))).encode())
    with replacing(folder / "tables.md") as file:
        file.write("\n".join(_markdown(section) for section in sections if section.table).encode())


def _html(section: Section) -> str:
    parts = [f"<h2>{html.escape(section.title)}</h2><p>{html.escape(section.text)}</p><table>"]
    for index, row in enumerate(section.rows()):
        tag = "td" if index else "th"
        parts += ["<tr>", *(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row), "</tr>"]
    parts.append("</table>")
    if section.figure:
        section.figure.savefig(picture := io.BytesIO(), format="png", dpi=100)
        parts.append(
            f'<img alt="" src="data:image/png;base64,{base64.b64encode(picture.getvalue()).decode()}">'
        )
    return "".join(parts)


def _markdown(section: Section) -> str:
    header, *rows = section.rows()
    lines = (f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))
    return f"### {section.title}\n\n{section.text}\n\n{''.join(lines)}"
