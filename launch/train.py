"""The launcher for accelerators: `facealign train`, which first checks that it got the hardware it expects.

  python launch/train.py --platform gpu|tpu|cpu --config NAME --data PATH --workdir DIR [--config.key=value]

JAX otherwise falls back on the CPU with a warning, and a queued job would spend its allocation there.
Every other flag is `facealign train`'s.
"""

import sys

import jax
from absl import flags

from facealign_jax.cli.main import main

FLAGS = flags.FlagValues()
flags.DEFINE_enum("platform", "gpu", ["gpu", "tpu", "cpu"], "The hardware to train on.", FLAGS)

if __name__ == "__main__":
    try:
        program, *arguments = FLAGS(sys.argv, known_only=True)
    except flags.Error as error:
        sys.exit(f"facealign: {error}")
    jax.config.update("jax_platforms", {"gpu": "cuda,cpu", "tpu": "tpu,cpu", "cpu": "cpu"}[FLAGS.platform])
    main([program, "train", *arguments])
