"""The launcher for accelerators: `facealign train`, which first checks that it got the hardware it expects.

  python launch/train.py --platform gpu|tpu|cpu --config NAME --data PATH --workdir DIR [--config.key=value]

JAX otherwise falls back on the CPU with a warning, and a queued job would spend its allocation there.
Every other flag is `facealign train`'s.
"""

import sys

from facealign_jax.cli.main import main

if __name__ == "__main__":
    main([sys.argv[0], "train", "--platform=gpu", *sys.argv[1:]])  # a later --platform wins
