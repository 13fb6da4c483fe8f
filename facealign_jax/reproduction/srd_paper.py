"""The SRD paper's experiments: across views, under occlusion, and its claims about the settings."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from facealign_jax.datasets.poses import VIEWS
from facealign_jax.reproduction import srd_pictures, wild_sets
from facealign_jax.reproduction.comparisons import CLAIM_COLUMNS, claim, final, paired_gain
from facealign_jax.reproduction.lab import Lab, Run, WildData
from facealign_jax.reproduction.report import Section

SDM, SRD, OSRD = (Run(name, f"{name}:paper", repeated=True) for name in ("sdm", "srd", "osrd"))

_VARIATIONS: dict[str, dict[str, Any]] = {
    "plain": {},
    "joint": {"learning": "joint"},
    "hog": {"stages.feature": "hog"},
    "penalty_0.01": {"penalty": 0.01},
    "penalty_0.1": {"penalty": 0.1},
    "atoms_50": {"atoms": 50},
    "atoms_200": {"atoms": 200},
}
# About as many as the paper's LFPW has.
_VARIED_FACES = 1200
VARIATIONS = {
    name: Run(f"srd_{name}", SRD.config, overrides | {"data.max_faces": _VARIED_FACES})
    for name, overrides in _VARIATIONS.items()
}


def sections(lab: Lab, wild: WildData | None) -> Iterator[Section]:
    yield from (_overview(lab), _claims(lab))
    if wild is None:
        yield Section("SRD, across views and under real occluders", "Skipped, as MERL-RAV was not found.")
    else:
        yield from _on_wild_faces(lab, wild)
    yield srd_pictures.shape_atoms(lab.model(SRD))
    yield srd_pictures.patterns_in_use(lab.model(OSRD), lab.pasted.images.canvases[lab.test.subset("common")])


def wild_runs(wild: WildData) -> tuple[Run, ...]:
    """Gives SDM and SRD on faces of every view, and SRD and OSRD on faces without occluders."""
    views, clear = (
        wild.training._replace(faces=pick(wild.training.faces))
        for pick in (wild_sets.across_views, wild_sets.unoccluded)
    )
    return (
        *(run._replace(name=f"{run.name}_views", faces=views) for run in (SDM, SRD)),
        *(run._replace(name=f"{run.name}_unoccluded", faces=clear) for run in (SRD, OSRD)),
    )


def _overview(lab: Lab) -> Section:
    table: list[list[object]] = [["", "Stage 1", "Stage 2", "Stage 3", "Common", "Challenging", "Full"]]
    for run in (SDM, SRD, OSRD):
        errors = lab.errors(run)
        subsets = (final(errors)[:, lab.test.subset(name)].mean() for name in ("common", "challenging"))
        table.append([run.name.upper(), *errors.mean((0, 1, 3))[:3], *subsets, final(errors).mean()])
    text = "Features and augmentation are equal. The first stages' errors are those of the full set."
    return Section("SRD on 300-W", text, table)


def _claims(lab: Lab) -> Section:
    sdm, srd, osrd = (final(lab.errors(run)) for run in (SDM, SRD, OSRD))
    varied = {name: final(lab.errors(run)) for name, run in VARIATIONS.items()}
    plain, pasted = varied["plain"], [final(lab.errors(run, lab.pasted)) for run in (OSRD, SRD)]
    rows = [claim("SRD beats SDM", srd, sdm), claim("OSRD beats SRD", osrd, srd)]
    if (real := lab.really_occluded) is not None:
        rows.append(claim("OSRD beats SRD under real occluders", osrd[:, real], srd[:, real]))
    rows += [
        claim("OSRD beats SRD under pasted occluders", pasted[0], pasted[1]),
        claim("Stage 3 is within 5% of the last", final(lab.errors(SRD)[:, :, :3]), srd, -5),
        claim("Four steps beat two", plain, varied["joint"]),
        claim("HOG is within 5% of SIFT", varied["hog"], plain, -5),
        claim("λ = 0.01 is within 5% of 0.05", varied["penalty_0.01"], plain, -5),
        claim("λ = 0.1 is within 5% of 0.05", varied["penalty_0.1"], plain, -5),
        claim("100 atoms beat 50", plain, varied["atoms_50"]),
        claim("200 atoms beat 100", varied["atoms_200"], plain),
    ]
    text = (
        "Where the paper gives no number, 5% stands for converged, comparable or stable. The last six rows' "
        f"models were trained on {_VARIED_FACES} faces."
    )
    return Section("SRD, claims on 300-W", text, [CLAIM_COLUMNS, *rows])


def _on_wild_faces(lab: Lab, wild: WildData) -> Iterator[Section]:
    runs = wild_runs(wild)
    sdm, srd, clear_srd, clear_osrd = (lab.errors(run, wild.test) for run in runs)
    table: list[list[object]] = [["View", "Test faces", "SDM", "SRD", "SRD's gain, % (95% interval)"]]
    for view in VIEWS:
        if (members := wild.test.subset(view)).sum() > 1:
            ours, theirs = final(srd)[:, members], final(sdm)[:, members]
            table.append(
                [view, str(members.sum()), theirs.mean(), ours.mean(), str(paired_gain(ours, theirs))]
            )
    half, full = wild_sets.VIEW_LIMITS
    yield Section(
        "SRD, across views",
        f"Trained on {_count(runs[0])} faces of MERL-RAV, a third each with a yaw under {half}°, up to {full}° "
        "and beyond, and tested on AFLW2000. The NME is in percent of the face's size.",
        table,
        srd_pictures.gains_by_landmark(srd, sdm, np.asarray(lab.model(SRD).mean_shape)),
    )
    occluded = wild_sets.are_occluded(wild.test.faces)
    yield Section(
        "SRD, claims on profiles and real occluders",
        "As in the paper, the models of the last row saw no occluded face. They were trained on "
        f"{_count(runs[-1])} faces of MERL-RAV with fewer than {wild_sets.COVERED_POINTS} covered points, and "
        f"tested on {occluded.sum()} of AFLW2000 with more. The NME is in percent of the face's size.",
        [
            CLAIM_COLUMNS,
            claim("SRD beats SDM across views", final(srd), final(sdm)),
            claim("SRD is 10% better than SDM across views", final(srd), final(sdm), 10),
            claim(
                "OSRD beats SRD under real occluders",
                final(clear_osrd)[:, occluded],
                final(clear_srd)[:, occluded],
            ),
        ],
    )


def _count(run: Run) -> int:
    return len(run.faces.faces) if run.faces else 0
