"""Finds and aligns the faces in photos and videos, and writes one JSON object a face.

  facealign predict INPUT... [--model M] [--detector default|yunet|FILE] [--out FILE.jsonl] [--draw DIR]
  facealign predict --boxes boxes.csv [--model M] [--out FILE.jsonl] [--draw DIR]

An input is an image, a video, or a folder of them. After an interruption, the same command goes on.
"""

import dataclasses
import os
from pathlib import Path
from typing import Any

from absl import flags

from facealign_jax.cli.destination import check_replaceable, opening
from facealign_jax.cli.inputs import found_inputs, listed_inputs
from facealign_jax.cli.job import Job, JobOptions, Writer
from facealign_jax.cli.main import define_plugin, parse
from facealign_jax.cli.outputs import Csv, JsonLines, OutputNames
from facealign_jax.cli.process import exiting_on_signals
from facealign_jax.core.errors import InputError
from facealign_jax.core.geometry.chips import CHIP_PX, CONVENTIONS, MAX_CHIP_PX, chip_template, five_points
from facealign_jax.detector.detection import MIN_FACE
from facealign_jax.model.files import load_aligner
from facealign_jax.model.flat import fingerprint
from facealign_jax.photos.detectors import TiledDetector, load_detector

FLAGS = flags.FlagValues()
define_plugin(FLAGS, __name__)
flags.DEFINE_string("model", "default", "A bundled model's name, or a model file.", FLAGS)
flags.DEFINE_string("detector", "default", "default, yunet, or a trained detector's or YuNet's file.", FLAGS)
flags.DEFINE_string("boxes", None, "A CSV file of image,x0,y0,x1,y1, in place of inputs.", FLAGS)
flags.DEFINE_string("out", None, "A .jsonl or a new .csv file, in place of standard output.", FLAGS)
flags.DEFINE_string("draw", None, "A folder for copies of the inputs with their landmarks.", FLAGS)
flags.DEFINE_string("pts", None, "A folder for one .pts file a face.", FLAGS)
flags.DEFINE_string("crops", None, "A folder for one upright chip a face.", FLAGS)
flags.DEFINE_integer("crop_size", CHIP_PX, "The chips' side in pixels.", 1, MAX_CHIP_PX, FLAGS)
flags.DEFINE_enum("crop_convention", "scaled", CONVENTIONS, "How the chips' template fits their size.", FLAGS)
flags.DEFINE_float("min_face", MIN_FACE, "The smallest face, over the photo's long side.", 0.001, 1, FLAGS)
flags.DEFINE_float("min_confidence", 0, "Faces whose alignment has less confidence are dropped.", 0, 1, FLAGS)
flags.DEFINE_bool("smooth", True, "Steady the points in a video.", FLAGS)
flags.DEFINE_float("start", 0, "The time in a video to start at, in seconds.", 0, None, FLAGS)
flags.DEFINE_float("end", None, "The time in a video to stop before, in seconds.", 0, None, FLAGS)
flags.DEFINE_integer("every", 1, "Take one in this many of a video's frames.", 1, None, FLAGS)


def run(arguments: list[str]) -> int:
    paths = parse(FLAGS, arguments, inputs=True)
    if bool(paths) == bool(FLAGS.boxes):
        raise InputError("give either images, folders and videos, or --boxes; see --help")
    if FLAGS.end is not None and not FLAGS.start < FLAGS.end:
        raise InputError("--end must be after --start")
    if out := Path(FLAGS.out) if FLAGS.out else None:
        check_replaceable(out)
    values: dict[str, Any] = {field.name: FLAGS[field.name].value for field in dataclasses.fields(JobOptions)}
    folders = {name: Path(values[name]) if values[name] else None for name in ("draw", "pts", "crops")}
    values.update(folders)
    options = JobOptions(**values)
    written = [*filter(None, folders.values())]
    inputs = found_inputs(paths, written) if paths else listed_inputs(Path(FLAGS.boxes))

    # What would fail for every input is refused before any work.
    model = load_aligner(FLAGS.model)
    if options.crops:
        five_points(model.scheme)
        chip_template(options.crop_size, options.crop_convention)
    detector = load_detector(options.detector) if paths else None

    has_frames = any(each.kind != "photo" or each.still.frame is not None for each in inputs)
    row_format = Csv(out, model.scheme, has_frames) if out and out.suffix.lower() == ".csv" else JsonLines()
    weights = fingerprint((model, detector.weights if isinstance(detector, TiledDetector) else None))
    command = repr((os.getcwd(), paths, FLAGS.boxes, options, row_format.header, weights))
    with (
        exiting_on_signals() as check_signals,
        opening(out, row_format.header, command, [each.identity() for each in inputs]) as destination,
    ):
        names = OutputNames([each.still.path for each in inputs])
        writer = Writer(options, model.scheme, names, row_format, destination)
        Job(model, inputs, writer, check_signals).finish()
    return int(bool(writer.errors))
