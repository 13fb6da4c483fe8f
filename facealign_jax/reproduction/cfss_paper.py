"""The CFSS paper's Tables 1 and 2, its Figure 3, and the ablations of its section 4.3."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from facealign_jax.datasets.dataset import Subset
from facealign_jax.geometry.layouts import IBUG_68
from facealign_jax.geometry.metrics import cumulative_errors
from facealign_jax.methods.cascade import stage_settings
from facealign_jax.methods.model import Model
from facealign_jax.reproduction.comparisons import CLAIM_COLUMNS, claim, final
from facealign_jax.reproduction.lab import Lab, Run
from facealign_jax.reproduction.report import Section
from facealign_jax.training.config_files import load_config

SDM = Run("sdm", "sdm:paper", repeated=True)
CFSS = Run("cfss", "cfss:paper", repeated=True)
PRACTICAL = Run("practical", "cfss_practical:paper", repeated=True)
NEIGHBOURHOOD = Run("neighbourhood", PRACTICAL.config, {"sampling": "neighbourhood"})

_INNER = list(IBUG_68.inner)
_TABLE_1 = {
    "SDM": (SDM, (5.67, 4.47, 5.50, 4.25, 5.57, 15.40, 7.50)),
    "CFSS": (CFSS, (4.87, 3.78, 4.63, 3.47, 4.73, 9.98, 5.76)),
    "CFSS-Practical": (PRACTICAL, (4.90, 3.80, 4.72, 3.50, 4.79, 10.92, 5.99)),
}


def sections(lab: Lab) -> Iterator[Section]:
    yield from (_table_1(lab), _table_2(lab), _claims(lab), _curves(lab))


def alone(lab: Lab, run: Run, folder: str) -> Run:
    """Trains on LFPW or HELEN only. Eq. 2's penalty stays, which is more for each of the fewer faces."""
    faces = [face for face in lab.training if f"{folder}/" in face.name.lower()]
    ridges = tuple(
        round(own * len(lab.training) / len(faces), 3) for own in load_config(run.config).stages.ridge
    )
    return Run(f"{run.name}_{folder}", run.config, {"stages.ridge": ridges}, Subset(lab.data, faces))


def hybrid_sdm() -> Run:
    """Has SIFT in the last stage, and BRIEF in the others."""
    stages = len(stage_settings(load_config(SDM.config)))
    return Run("sdm_hybrid", SDM.config, {"stages.feature": ("brief",) * (stages - 1) + ("sift",)})


def voting(run: Run) -> Run:
    return Run(f"{run.name}_voting", run.config, {**run.overrides, "start": "voting"})


def _one_vote(model: Model) -> Model:
    return _with(model, votes=1)


def _mean_weighting(model: Model) -> Model:
    return _with(model, stages=tuple(dataclasses.replace(own, iterations=0) for own in model.aligner.stages))


def _with(model: Model, **changes: Any) -> Model:
    return dataclasses.replace(model, aligner=dataclasses.replace(model.aligner, **changes))


def _beside(ours: list[np.ndarray], paper: tuple[float, ...]) -> list[str]:
    return [f"{errors.mean():.2f} ({theirs:.2f})" for errors, theirs in zip(ours, paper, strict=True)]


def _table_1(lab: Lab) -> Section:
    table = [["", "LFPW 68", "LFPW 49", "HELEN 68", "HELEN 49", "Common", "Challenging", "Full"]]
    for label, (run, paper) in _TABLE_1.items():
        ours = []
        for folder in ("lfpw", "helen"):
            own = lab.errors(alone(lab, run, folder))[:, lab.test.subset(folder), -1]
            ours += [own, own[..., _INNER]]
        full = final(lab.errors(run))
        ours += [full[:, lab.test.subset("common")], full[:, lab.test.subset("challenging")], full]
        table.append([label, *_beside(ours, paper)])
    text = (
        "The paper's figures are in brackets. As there, the LFPW and HELEN columns are of models that were "
        "trained on that set alone, here with one seed."
    )
    return Section("CFSS, Table 1", text, table)


def _table_2(lab: Lab) -> Section:
    def row(label: str, sdm: Run, cfss: Run, paper: tuple[float, ...]) -> list[str]:
        starts = lab.errors(voting(sdm), change=_one_vote), lab.errors(voting(sdm)), lab.errors(sdm)
        drawn = lab.errors(cfss, result="drawn")
        return [
            label,
            *_beside([*map(final, starts), drawn[:, :, 1], drawn[:, :, 2], final(lab.errors(cfss))], paper),
        ]

    header = [
        "Features",
        "SDM, random start",
        "SDM, voting",
        "SDM, mean start",
        "Stage 1",
        "Stage 2",
        "Stage 3",
    ]
    return Section(
        "CFSS, Table 2",
        "The full set. After stages 1 and 2 the error is that of the candidates drawn for the next stage.",
        [
            header,
            row("SIFT", SDM, CFSS, (10.68, 8.17, 7.50, 13.68, 8.18, 5.76)),
            row("Hybrid", hybrid_sdm(), PRACTICAL, (15.36, 11.62, 10.20, 18.68, 11.43, 5.99)),
        ],
    )


def _claims(lab: Lab) -> Section:
    cfss, practical = final(lab.errors(CFSS)), final(lab.errors(PRACTICAL))
    mean_weighting = final(lab.errors(PRACTICAL, change=_mean_weighting))
    rows = [
        claim("CFSS beats SDM from the mean shape", cfss, final(lab.errors(SDM))),
        claim("CFSS beats SDM with voting", cfss, final(lab.errors(voting(SDM)))),
        claim("With hybrid features, CFSS beats SDM", practical, final(lab.errors(hybrid_sdm()))),
        claim("CFSS-Practical is within 4% of CFSS", practical, cfss, -4),
        claim("The posterior beats a neighbourhood", practical, final(lab.errors(NEIGHBOURHOOD))),
        claim("The dominant set beats mean weighting", practical, mean_weighting),
    ]
    return Section("CFSS, claims", "The full set. The last two are section 4.3's.", [CLAIM_COLUMNS, *rows])


def _curves(lab: Lab) -> Section:
    figure, thresholds = Figure(figsize=(13, 4), layout="constrained"), np.linspace(0, 20, 401)
    panels = [("common", _INNER), ("common", range(68)), ("challenging", range(68))]
    for axes, (subset, points) in zip(figure.subplots(1, 3), panels, strict=True):
        for label, (run, _) in _TABLE_1.items():
            by_face = final(lab.errors(run)[:, lab.test.subset(subset)][..., list(points)])
            axes.plot(thresholds, cumulative_errors(by_face.ravel(), thresholds), label=label)
        axes.set(title=f"{subset}, {len(points)} points", xlabel="NME", ylabel="share of faces")
        axes.legend(loc="lower right")
    return Section("CFSS, Figure 3", "Cumulative error distributions.", figure=figure)
