"""Times models against dlib's 68-point shape predictor on one core, each in a loop of its own.

  facealign benchmark --data PATH [--models sdm,cfss] [--faces 300] [--plot FILE.png]

It needs the `benchmark` extra, and adds MediaPipe's Face Mesh if that is installed.
docs/results.md explains the columns.
"""

import logging
import os
from pathlib import Path

import jax
from absl import flags

from facealign_jax.cli.main import define_plugin, parse
from facealign_jax.core.errors import InputError
from facealign_jax.evaluation.speed import (
    core_rates,
    faces_to_time,
    load_dlib,
    load_mediapipe,
    measure,
    plot_speeds,
    race,
)
from facealign_jax.model.files import bundled_names, load_aligner

FLAGS = flags.FlagValues()
define_plugin(FLAGS, __name__)
flags.DEFINE_string("data", None, "300-W, whose test faces are used.", FLAGS)
flags.DEFINE_list("models", bundled_names(), "Bundled names or model files.", FLAGS)
flags.DEFINE_integer("faces", None, "Use only so many faces, evenly spread.", 1, None, FLAGS)
flags.DEFINE_string("plot", None, "A new .png file for NME against time.", FLAGS)

_COLUMNS = ("ms", "dlib ms", "ratio", "NME", "dlib NME", "batched/s", "compile s", "MFLOP", "MB", "floor ms")

log = logging.getLogger(__name__)


def run(arguments: list[str]) -> int:
    parse(FLAGS, arguments, required=("data", "models"))
    if FLAGS.plot and Path(FLAGS.plot).exists():
        raise InputError(f"{FLAGS.plot}: exists, and won't be overwritten")
    _use_one_core()
    dlib, faces, speeds = load_dlib(), faces_to_time(Path(FLAGS.data), FLAGS.faces), {}
    print(f"{len(faces.images)} faces on {jax.devices()[0].device_kind}; NME in % of inter-pupil distance")
    print("one core does {:.0f} GFLOPS and reads {:.0f} GB/s".format(*core_rates()))
    print(f"{'model':16}", *(f"{column:>10}" for column in _COLUMNS))
    for name in FLAGS.models:
        speeds[name], costs = measure(load_aligner(name), dlib, faces)
        _print_row(name, *speeds[name], *costs)
    if mediapipe := load_mediapipe():
        _print_row("MediaPipe", *race(mediapipe, dlib, faces)[:3])
    if FLAGS.plot:
        plot_speeds(speeds, Path(FLAGS.plot))
    return 0


def _print_row(name: str, *figures: float) -> None:
    print(f"{name:16}", *(f"{figure:10.2f}" for figure in figures), flush=True)


def _use_one_core() -> None:
    """Pins the process to one core. It must come before JAX starts, whose threads inherit that."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    else:
        log.warning("this system can't pin a process, so JAX may use several cores")
    jax.config.update("jax_enable_compilation_cache", False)
