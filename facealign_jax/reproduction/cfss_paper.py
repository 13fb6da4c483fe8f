"""The CFSS paper's Tables 1 and 2, its Figure 3, and the ablations of its section 4.3."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from facealign_jax.geometry.layouts import IBUG_68
from facealign_jax.geometry.metrics import cumulative_errors
from facealign_jax.methods.model import Model
from facealign_jax.reproduction.comparisons import CLAIM_COLUMNS, claim, final
from facealign_jax.reproduction.lab import Lab
from facealign_jax.reproduction.report import Section

_HYBRID = {"stages.feature": ("brief", "brief", "brief", "brief", "sift")}
_INNER = list(IBUG_68.inner)

Errors = dict[str, np.ndarray]


def sections(lab: Lab) -> Iterator[Section]:
    errors = {name: lab.errors(name, model) for name, model in _models(lab)}
    yield from (_table_1(lab, errors), _table_2(errors), _claims(errors), _curves(lab, errors))


def _models(lab: Lab) -> Iterator[tuple[str, Model]]:
    yield "cfss", lab.model("cfss", "cfss:paper")
    lfpw = [face for face in lab.training if "lfpw/" in face.name.lower()]
    yield "cfss_lfpw", lab.model("cfss_lfpw", "cfss:paper", faces=lfpw)
    yield "practical", (practical := lab.model("practical", "cfss_practical:paper"))
    yield "neighbourhood", lab.model("neighbourhood", "cfss_practical:paper", {"sampling": "neighbourhood"})
    # These two ablations change nothing in training.
    equal = tuple(dataclasses.replace(stage, iterations=0) for stage in practical.aligner.stages)
    yield "mean_weighting", _with(practical, stages=equal)
    for name, features in (("sdm", {}), ("sdm_hybrid", _HYBRID)):
        yield name, lab.model(name, "sdm:paper", features)
        yield (
            f"{name}_voting",
            (voting := lab.model(f"{name}_voting", "sdm:paper", features | {"start": "voting"})),
        )
        yield f"{name}_random", _with(voting, votes=1)


def _with(model: Model, **changes: Any) -> Model:
    return dataclasses.replace(model, aligner=dataclasses.replace(model.aligner, **changes))


def _table_1(lab: Lab, errors: Errors) -> Section:
    def row(label: str, name: str, paper: tuple[float | None, ...]) -> list[str]:
        last = errors[name][:, -1]
        ours = [last[lab.subset(s)][:, points] for s in ("lfpw", "helen") for points in (slice(None), _INNER)]
        ours += [last[lab.subset("common")], last[lab.subset("challenging")], last]
        cells = zip(ours, paper, strict=False)
        return [label, *(f"{e.mean():.2f} ({p:.2f})" for e, p in cells), *[""] * (len(ours) - len(paper))]

    return Section(
        "CFSS, Table 1",
        "The paper's figures are in brackets. It trains on LFPW alone and on HELEN alone for those columns; "
        "here only the last row does.",
        [
            ["", "LFPW 68", "LFPW 49", "HELEN 68", "HELEN 49", "Common", "Challenging", "Full"],
            row("SDM", "sdm", (5.67, 4.47, 5.50, 4.25, 5.57, 15.40, 7.50)),
            row("CFSS", "cfss", (4.87, 3.78, 4.63, 3.47, 4.73, 9.98, 5.76)),
            row("CFSS-Practical", "practical", (4.90, 3.80, 4.72, 3.50, 4.79, 10.92, 5.99)),
            row("CFSS on LFPW alone", "cfss_lfpw", (4.87, 3.78)),
        ],
    )


def _table_2(errors: Errors) -> Section:
    def row(label: str, sdm: str, cfss: str, paper: tuple[float, ...]) -> list[str]:
        ours = [final(errors[sdm + start]).mean() for start in ("_random", "_voting", "")]
        ours += list(errors[cfss].mean((0, 2)))
        return [label, *(f"{error:.2f} ({theirs:.2f})" for error, theirs in zip(ours, paper, strict=True))]

    return Section(
        "CFSS, Table 2",
        "The full set. After stages 1 and 2 the paper scores the candidates that it draws, and this their centre.",
        [
            [
                "Features",
                "SDM, random start",
                "SDM, voting",
                "SDM, mean start",
                "Stage 1",
                "Stage 2",
                "Stage 3",
            ],
            row("SIFT", "sdm", "cfss", (10.68, 8.17, 7.50, 13.68, 8.18, 5.76)),
            row("Hybrid", "sdm_hybrid", "practical", (15.36, 11.62, 10.20, 18.68, 11.43, 5.99)),
        ],
    )


def _claims(errors: Errors) -> Section:
    claims = [
        ("CFSS beats SDM from the mean shape", "cfss", "sdm", 0),
        ("CFSS beats SDM with voting", "cfss", "sdm_voting", 0),
        ("With hybrid features, CFSS beats SDM", "practical", "sdm_hybrid", 0),
        ("CFSS-Practical is within 4% of CFSS", "practical", "cfss", -4),
        ("The posterior beats a neighbourhood", "practical", "neighbourhood", 0),
        ("The dominant set beats mean weighting", "practical", "mean_weighting", 0),
    ]
    rows = [claim(text, final(errors[a]), final(errors[b]), margin) for text, a, b, margin in claims]
    return Section("CFSS, claims", "The full set. The last two are section 4.3's.", [CLAIM_COLUMNS, *rows])


def _curves(lab: Lab, errors: Errors) -> Section:
    figure, thresholds = Figure(figsize=(13, 4), layout="constrained"), np.linspace(0, 20, 401)
    panels = [("common", _INNER), ("common", range(68)), ("challenging", range(68))]
    for axes, (subset, points) in zip(figure.subplots(1, 3), panels, strict=True):
        for name in ("sdm", "cfss", "practical"):
            by_face = errors[name][lab.subset(subset), -1][:, list(points)].mean(1)
            axes.plot(thresholds, cumulative_errors(by_face, thresholds), label=name)
        axes.set(title=f"{subset}, {len(points)} points", xlabel="NME", ylabel="share of faces")
        axes.legend(loc="lower right")
    return Section("CFSS, Figure 3", "Cumulative error distributions.", figure=figure)
