import json
import os
import subprocess
import sys
from pathlib import Path

import jax
import matplotlib.cbook
import numpy as np

# Most tests spend their time compiling, and these flags make that several times quicker.
QUICK_EMITTERS = "--xla_cpu_use_fusion_emitters=false" if jax.__version_info__ < (0, 11) else ""
UNOPTIMISED = f"--xla_backend_optimization_level=0 {QUICK_EMITTERS}"

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared/data"
PORTRAIT = Path(matplotlib.cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))
PORTRAIT_BOX = np.float32([172, 150, 355, 335])
# Read off the picture by a model, and good to a few pixels.
PORTRAIT_PUPILS = np.float32([[222, 192], [305, 188]])


def write_pts(path, points):
    lines = "".join(f"{x + 1:.3f} {y + 1:.3f}\n" for x, y in points)
    path.write_text(f"version: 1\nn_points:  {len(points)}\n{{\n{lines}}}\n")


def distance(points, others):
    return float(np.linalg.norm(np.asarray(points) - np.asarray(others), axis=-1).mean())


def pupils(points):
    return np.reshape(points[36:48], (2, 6, 2)).mean(1)


def rows(json_lines):
    return [json.loads(line) for line in json_lines.splitlines()]


def start_command(*arguments, devices=2, optimised=False):
    """The command line in a process of its own. If `optimised`, it compiles for longer and runs faster."""
    return subprocess.Popen(
        [sys.executable, "-m", "facealign_jax", *map(str, arguments)],
        env=os.environ
        | {"JAX_NUM_CPU_DEVICES": str(devices)}
        | ({"XLA_FLAGS": QUICK_EMITTERS} if optimised else {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(*processes):
    try:
        for process in processes:
            _, errors = process.communicate(timeout=600)
            assert process.returncode == 0, errors
    finally:
        for process in processes:
            process.kill()


def final_error(workdir, name="validation"):
    return list(json.loads((workdir / "errors.json").read_text()).values())[-1][name]
