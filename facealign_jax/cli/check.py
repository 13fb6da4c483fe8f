"""Checks an accelerator: each model against its outputs on the CPU, its speed, and a short run of each method.

  facealign check [--platform gpu|tpu|cpu] [--models sdm,cfss] [--methods sdm,learned] [--batch 256]

On a CPU it takes the accelerator's branches, which are slower there. It exits with 1 if anything fails.
"""

import contextlib
import logging

import jax
from absl import flags

from facealign_jax.cli.main import define_plugin, parse
from facealign_jax.cli.process import choose_platform, require_platform
from facealign_jax.core.errors import InputError, attempt
from facealign_jax.core.platforms import as_accelerator, is_accelerator
from facealign_jax.evaluation.hardware import check_prediction, check_training, make_portraits, predict_on_cpu
from facealign_jax.model.files import DETECTOR, bundled_names, load
from facealign_jax.model.prediction import Model

FLAGS = flags.FlagValues()
define_plugin(FLAGS, __name__)
flags.DEFINE_enum("platform", None, ["gpu", "tpu", "cpu"], "Fail unless JAX runs on this.", FLAGS)
flags.DEFINE_list("models", [*bundled_names(), DETECTOR], "The models to compare and time.", FLAGS)
flags.DEFINE_list("methods", ["sdm", "srd", "osrd", "cfss", "learned"], "The methods to train.", FLAGS)
flags.DEFINE_integer("batch", None, "Faces in a batch. Default: 256, and 8 on a CPU.", 8, 4096, FLAGS)

# The face is 92 px wide. The mean shape's NME on these faces is 13.
_MOST_PIXELS, _MOST_CONFIDENCE, _MOST_NME = 0.5, 0.05, 5


def run(arguments: list[str]) -> int:
    parse(FLAGS, arguments)
    if FLAGS.platform:
        choose_platform(FLAGS.platform)
        require_platform(FLAGS.platform)
    aligner, loaded = load("learned_fast"), {name: load(name) for name in FLAGS.models}
    models = {name: model if isinstance(model, Model) else (aligner, model) for name, model in loaded.items()}
    batch = FLAGS.batch or (256 if is_accelerator() else 8)
    logging.getLogger("facealign_jax").handlers[0].setLevel(logging.WARNING)
    print(f"JAX {jax.__version__} on {jax.device_count()} x {jax.devices()[0].device_kind}")
    faces, verdicts = make_portraits(aligner), []
    expected = {name: predict_on_cpu(model, faces) for name, model in models.items()}

    def report(name: str, figures: str, passed: bool) -> None:
        verdicts.append(passed)
        print(f"{name:16}{figures}  {'ok' if passed else 'FAILED'}", flush=True)

    with contextlib.nullcontext() if is_accelerator() else as_accelerator():
        print(f"{'model':16}{'px from CPU':>14}{'confidence':>14}{'faces/s':>14}")
        for name, model in models.items():
            pixels, change, rate = check_prediction(model, faces, expected[name], batch)
            agrees = pixels <= _MOST_PIXELS and change <= _MOST_CONFIDENCE
            report(name, f"{pixels:14.3f}{change:14.4f}{rate:14.0f}", agrees)
        print(f"{'training':16}{'seconds':>14}{'NME':>14}")
        for method in FLAGS.methods:
            if isinstance(result := attempt(check_training, method, faces), InputError):
                report(method, str(result), False)
            else:
                report(method, "{:14.0f}{:14.2f}".format(*result), result[1] <= _MOST_NME)
    return int(not all(verdicts))
