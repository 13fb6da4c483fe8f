"""Scores a model's points, confidence, occlusion and head pose on the test faces of a data set.

facealign evaluate --model M --data PATH [--boxes boxes.csv] [--report DIR]
"""

from pathlib import Path

from absl import flags

from facealign_jax.cli.main import define_plugin, parse
from facealign_jax.data.faces import read_faces
from facealign_jax.evaluation.scores import format_table, score, write_scores
from facealign_jax.model.files import load_aligner

FLAGS = flags.FlagValues()
define_plugin(FLAGS, __name__)
flags.DEFINE_string("model", "default", "A bundled model's name, or a model file.", FLAGS)
flags.DEFINE_string("data", None, "300-W, another annotated folder, or a list file.", FLAGS)
flags.DEFINE_string("boxes", None, "A CSV file of image,x0,y0,x1,y1. Default: the data's own boxes.", FLAGS)
flags.DEFINE_string("report", None, "A folder for metrics.json and the CED plot, ced.png.", FLAGS)


def run(arguments: list[str]) -> int:
    parse(FLAGS, arguments, required=("data",))
    model = load_aligner(FLAGS.model)
    faces = read_faces(Path(FLAGS.data), "test", Path(FLAGS.boxes) if FLAGS.boxes else None)
    scores = score(model, faces)
    print(format_table(scores))
    if FLAGS.report:
        write_scores(scores, Path(FLAGS.report))
    return 0
