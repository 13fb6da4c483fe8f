"""Runs the papers' experiments, and writes DIR/report.html and DIR/tables.md. The same command resumes.

facealign reproduce --data 300w --workdir DIR [--only cfss|srd] [--merl_rav DIR --aflw2000 DIR]
facealign reproduce --data bioid --workdir DIR --only bioid
"""

from collections.abc import Iterator
from pathlib import Path

from absl import flags

from facealign_jax.cli.main import parse
from facealign_jax.evaluation.cfss_paper import cfss_sections
from facealign_jax.evaluation.lab import Lab, WildData, read_wild_data
from facealign_jax.evaluation.report import Section, write_report
from facealign_jax.evaluation.srd_paper import bioid_section, srd_sections
from facealign_jax.photos.detectors import load_detector

FLAGS = flags.FlagValues()
flags.DEFINE_string("data", None, "300-W as iBUG distributes it, or BioID.", FLAGS)
flags.DEFINE_string("workdir", None, "The folder for the runs and the report.", FLAGS)
flags.DEFINE_enum("only", None, ["cfss", "srd", "bioid"], "One paper's experiments, or BioID's.", FLAGS)
flags.DEFINE_integer("seeds", 3, "How often the models of the main claims are trained.", 1, 100, FLAGS)
flags.DEFINE_string("merl_rav", None, "MERL-RAV's training faces. Default: merl_rav beside the data.", FLAGS)
flags.DEFINE_string("aflw2000", None, "Its test faces. Default: aflw2000/test beside the data.", FLAGS)
flags.DEFINE_string("detector", "default", "For BioID: default, yunet, or a detector's file.", FLAGS)


def run(arguments: list[str]) -> int:
    parse(FLAGS, arguments, required=("data", "workdir"))
    data, workdir = Path(FLAGS.data), Path(FLAGS.workdir)
    if FLAGS.only == "bioid":
        write_report([bioid_section(data, workdir, load_detector(FLAGS.detector))], workdir)
    else:
        write_report(list(_sections(Lab(data, workdir, FLAGS.seeds))), workdir)
    print(f"wrote {workdir / 'report.html'}")
    return 0


def _sections(lab: Lab) -> Iterator[Section]:
    wild = None if FLAGS.only == "cfss" else _wild_data(lab.data)  # first, so that a wrong path costs no time
    boxes = "the CFSS authors' boxes" if lab.has_authors_boxes else "the data's own boxes"
    yield Section(
        "Reproduction of CFSS and SRD",
        f"{len(lab.training)} training faces of 300-W, and {len(lab.test.faces)} test faces in {boxes}. The NME "
        "is in percent of the inter-pupil distance, unless a section says otherwise. Every model has its :paper "
        f"config, and the main ones are averaged over {lab.seeds} training seeds. A claim is undecided unless "
        "its paired bootstrap interval and every seed's gain lie on one side of the line.",
    )
    if FLAGS.only != "srd":
        yield from cfss_sections(lab)
    if FLAGS.only != "cfss":
        yield from srd_sections(lab, wild)


def _wild_data(data: Path) -> WildData | None:
    """Reads the folders that are named, or else those beside the data, if both are there."""
    training = Path(FLAGS.merl_rav or data.resolve().parent / "merl_rav")
    test = Path(FLAGS.aflw2000 or data.resolve().parent / "aflw2000/test")
    if FLAGS.merl_rav or FLAGS.aflw2000 or (training.exists() and test.exists()):
        return read_wild_data(training, test)
    return None
