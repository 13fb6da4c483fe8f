"""Trains a model on every device, and leaves DIR/model.safetensors. The same command resumes.

facealign train --data PATH [--data PATH ...] --workdir DIR --init MODEL
facealign train --data PATH [--data PATH ...] --workdir DIR --config NAME|FILE.py[:variant] [--config.key=value]
"""

from absl import flags

from facealign_jax.cli.main import define_plugin, parse
from facealign_jax.cli.process import choose_platform, forget_programs, join_hosts, require_platform
from facealign_jax.training.config_files import choose_config, override
from facealign_jax.training.run import train

FLAGS = flags.FlagValues()
flags.DEFINE_string("config", None, "NAME[:variant], FILE.py[:variant] or a run's config.json.", FLAGS)
flags.DEFINE_string("init", None, "A model to start from, such as `default`. It needs no --config.", FLAGS)
flags.DEFINE_multi_string("data", None, "300-W, another annotated folder, or a list file.", FLAGS)
flags.DEFINE_string("workdir", None, "The folder for the model, log and checkpoints.", FLAGS)
flags.DEFINE_multi_string("validation", None, "Faces that only validate, calibrate and fit the pose.", FLAGS)
flags.DEFINE_integer(
    "cross_validation", None, "Trials, or 0. Default: 3 to 5 for few photos.", 0, None, FLAGS
)
flags.DEFINE_multi_string("backgrounds", None, "Face-free images. Default: `backgrounds` by the data.", FLAGS)
flags.DEFINE_string("cache", None, "The folder for crops and scratch files. Default: in the workdir.", FLAGS)
flags.DEFINE_string("scheme", None, "A JSON file that describes the landmarks.", FLAGS)
flags.DEFINE_bool("check_labels", True, "Refuse labels that don't follow the faces in their photos.", FLAGS)
flags.DEFINE_float("device_memory", None, "Megabytes of samples to keep on each device.", 0, None, FLAGS)
flags.DEFINE_enum("platform", None, ["gpu", "tpu", "cpu"], "Fail unless training runs on this.", FLAGS)
flags.DEFINE_bool("cluster", False, "Take the process numbers from the TPU pod or Slurm job.", FLAGS)
flags.DEFINE_string("coordinator", None, "HOST:PORT of process 0, to train on several hosts.", FLAGS)
flags.DEFINE_integer("processes", None, "With --coordinator, the number of processes.", 1, None, FLAGS)
flags.DEFINE_integer("process", None, "With --coordinator, this process's index.", 0, None, FLAGS)
define_plugin(FLAGS, __name__)


def run(arguments: list[str]) -> int:
    overrides = parse(FLAGS, arguments, required=("data", "workdir"), known_only=True)
    config = choose_config(FLAGS.config, FLAGS.init is not None)
    parse(flags.FlagValues(), override(config, overrides))
    if FLAGS.platform:
        choose_platform(FLAGS.platform)
    join_hosts(FLAGS.cluster, FLAGS.coordinator, FLAGS.processes, FLAGS.process)
    if FLAGS.coordinator:
        forget_programs()
    if FLAGS.platform:
        require_platform(FLAGS.platform)
    names = "data workdir backgrounds cache device_memory validation init cross_validation check_labels"
    train(config, scheme_file=FLAGS.scheme, **{name: getattr(FLAGS, name) for name in names.split()})
    return 0
