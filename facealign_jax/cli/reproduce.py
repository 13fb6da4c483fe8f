"""Runs the papers' experiments, and writes DIR/report.html and DIR/tables.md. The same command resumes.

facealign reproduce --data 300w --workdir DIR [--only cfss|srd]
facealign reproduce --data bioid --workdir DIR --only bioid
"""

from collections.abc import Iterator
from pathlib import Path

from absl import flags

from facealign_jax.cli.arguments import parse
from facealign_jax.photos.detectors import load_detector
from facealign_jax.reproduction import bioid, cfss_paper, feature_curves, srd_paper
from facealign_jax.reproduction.lab import Lab
from facealign_jax.reproduction.report import Section, write_report

FLAGS = flags.FlagValues()
flags.DEFINE_string("data", None, "300-W as iBUG distributes it, or BioID.", FLAGS)
flags.DEFINE_string("workdir", None, "The folder for the runs and the report.", FLAGS)
flags.DEFINE_enum("only", None, ["cfss", "srd", "bioid"], "One paper's experiments, or BioID's.", FLAGS)
flags.DEFINE_string("detector", "yunet", "For BioID: yunet, haar, or YuNet's .onnx file.", FLAGS)


def run(arguments: list[str]) -> int:
    parse(FLAGS, arguments, required=("data", "workdir"))
    data, workdir = Path(FLAGS.data), Path(FLAGS.workdir)
    if FLAGS.only == "bioid":
        write_report([bioid.section(data, workdir, load_detector(FLAGS.detector))], workdir)
    else:
        write_report(list(_sections(Lab(data, workdir))), workdir)
    print(f"wrote {workdir / 'report.html'}")
    return 0


def _sections(lab: Lab) -> Iterator[Section]:
    yield Section(
        "Reproduction of CFSS and SRD",
        f"{len(lab.training)} training and {len(lab.test)} test faces of 300-W, in the data's own boxes. "
        "The NME is in percent of the inter-pupil distance. Every model has its :paper config. A claim held "
        "if its paired bootstrap interval is wholly on its side, and is not shown if that spans the line.",
    )
    if FLAGS.only != "srd":
        yield from cfss_paper.sections(lab)
        yield feature_curves.section(lab)
    if FLAGS.only != "cfss":
        yield from srd_paper.sections(lab)
