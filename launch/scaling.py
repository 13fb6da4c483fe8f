"""Measures how training's time and peak memory grow with the number of faces.

  python launch/scaling.py --config NAME --data PATH [--faces 2000] [--factor 10]

It trains from nothing twice: on `faces` faces, and on `factor` times as many, which are links to the
data's images under new names. They are decoded, cached and augmented each by itself, as other faces would be.
"""

import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from absl import app, flags

from facealign_jax.data.faces import AnnotatedFace, read_faces

CONFIG = flags.DEFINE_string("config", "cfss:smoke", "The config to train.")
DATA = flags.DEFINE_string("data", None, "The data set to take faces from.", required=True)
FACES = flags.DEFINE_integer("faces", 2000, "The number of faces in the smaller run.", lower_bound=10)
FACTOR = flags.DEFINE_integer("factor", 10, "How many times more the larger run has.", lower_bound=2)


def measure(faces: list[AnnotatedFace], count: int) -> tuple[float, float]:
    """The seconds and the peak resident gigabytes of one run, with no cache of any kind to start from."""
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch, "data")
        data.mkdir()
        for index, face in zip(range(count), itertools.cycle(faces)):
            image = Path(str(face.still)).resolve()
            (data / f"face{index}{image.suffix}").symlink_to(image)
            (data / f"face{index}.pts").symlink_to(image.with_suffix(".pts"))
        command = [sys.executable, "-m", "facealign_jax", "train", f"--config={CONFIG.value}"]
        command += [f"--data={data}", f"--workdir={scratch}/run", "--config.data.max_faces=0"]
        started = time.perf_counter()
        process = subprocess.Popen(
            command, env=os.environ | {"JAX_COMPILATION_CACHE_DIR": f"{scratch}/compiled"}
        )
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit("training failed")
        return time.perf_counter() - started, usage.ru_maxrss * (
            1 if sys.platform == "darwin" else 1024
        ) / 1e9


def main(_: list[str]) -> None:
    faces = read_faces(Path(DATA.value), "train")
    small, large = (measure(faces, count) for count in (FACES.value, FACES.value * FACTOR.value))
    print(f"{FACES.value} faces: {small[0]:.0f} s, {small[1]:.2f} GB")
    print(f"{FACES.value * FACTOR.value} faces: {large[0]:.0f} s, {large[1]:.2f} GB")
    print(f"growth: time {large[0] / small[0]:.1f}-fold, memory {large[1] / small[1]:.2f}-fold")


if __name__ == "__main__":
    app.run(main)
