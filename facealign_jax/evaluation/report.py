"""The reproduction's report: paired comparisons of NMEs, in one HTML file with its plots, and as Markdown."""

import base64
import dataclasses
import html
import io
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.stats
from matplotlib.figure import Figure

from facealign_jax.core.drafts import replacing

CLAIM_COLUMNS = ("Claim", "NME", "Against", "Gain, % (95% interval)", "Each seed's gain", "Verdict")

_RESAMPLES = 2000

_STYLE = """body { font-family: sans-serif; max-width: 70em; margin: 2em auto }
table { border-collapse: collapse } td, th { border: 1px solid #ccc; padding: 0.3em 0.7em }
img { max-width: 100% }"""


class Gain(NamedTuple):
    """By how many percent the mean error is lower, and its 95% paired bootstrap interval."""

    percent: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.percent:+.1f} ({self.low:+.1f} to {self.high:+.1f})"


def paired_gain(errors: np.ndarray, baseline: np.ndarray) -> Gain:
    """Resamples the faces, whose errors are first averaged over the seeds."""
    means = errors.mean(0), baseline.mean(0)
    found = scipy.stats.bootstrap(
        means, _gain, n_resamples=_RESAMPLES, paired=True, method="percentile", random_state=0
    )
    return Gain(float(_gain(*means)), *map(float, found.confidence_interval))


def claim_row(text: str, errors: np.ndarray, baseline: np.ndarray, at_least: float = 0) -> tuple[str, ...]:
    """Makes a table row that says whether `errors` gain `at_least` so many percent on `baseline`.

    Only the seeds that both have count. A verdict needs the interval and every seed on one side of that line.
    """
    errors, baseline = errors[: len(baseline)], baseline[: len(errors)]
    gain, by_seed = paired_gain(errors, baseline), _gain(errors, baseline)
    verdict = "undecided"
    if min(gain.low, *by_seed) > at_least:
        verdict = "reproduced"
    elif max(gain.high, *by_seed) < at_least:
        verdict = "not reproduced here"
    seeds = ", ".join(f"{own:+.1f}" for own in by_seed)
    return text, f"{errors.mean():.2f}", f"{baseline.mean():.2f}", str(gain), seeds, verdict


def final(errors: np.ndarray) -> np.ndarray:
    """Gives each seed's NME of each face after the last stage, from `Lab.errors`."""
    return np.nanmean(errors[:, :, -1], axis=-1)


def _gain(errors: np.ndarray, baseline: np.ndarray, axis: int = -1) -> np.ndarray:
    return 100 * (1 - errors.mean(axis) / baseline.mean(axis))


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
        encoded = base64.b64encode(picture.getvalue()).decode()
        parts.append(f'<img alt="" src="data:image/png;base64,{encoded}">')
    return "".join(parts)


def _markdown(section: Section) -> str:
    header, *rows = section.rows()
    lines = (f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))
    return f"### {section.title}\n\n{section.text}\n\n{''.join(lines)}"
