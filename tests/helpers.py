import json
import os
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import av
import jax
import jax.experimental
import matplotlib.cbook
import numpy as np
import pytest

# Most tests spend their time compiling, and these flags make that several times quicker.
QUICK_EMITTERS = "--xla_cpu_use_fusion_emitters=false" if jax.__version_info__ < (0, 11) else ""
UNOPTIMISED = f"--xla_backend_optimization_level=0 {QUICK_EMITTERS}"
enable_x64 = (jax if jax.__version_info__ >= (0, 8) else jax.experimental).enable_x64

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared/data"
PORTRAIT = Path(matplotlib.cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))
PREDICT = ("predict", "--model", "sdm")
PORTRAIT_BOX = np.float32([172, 150, 355, 335])
# Read off the picture by a model, and good to a few pixels.
PORTRAIT_PUPILS = np.float32([[222, 192], [305, 188]])


def slow_but(quick, names, long=()):
    """The names as parameters. The `quick` ones run in `make test`, and the `long` ones in `make test-long`."""
    marks = dict.fromkeys(long, pytest.mark.long) | dict.fromkeys(quick, ())
    return [pytest.param(name, marks=marks.get(name, pytest.mark.slow)) for name in names]


def sharing_programs():
    """The environment in which a Python process uses the tests' compile cache, as the command line does."""
    cache = {"JAX_COMPILATION_CACHE_DIR": jax.config.jax_compilation_cache_dir}
    return os.environ | cache | {"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0.1"}


def write_pts(path, points):
    lines = "".join(f"{x + 1:.3f} {y + 1:.3f}\n" for x, y in points)
    path.write_text(f"version: 1\nn_points:  {len(points)}\n{{\n{lines}}}\n")


def write_video(path, frames, times=None, codec="libx264", sound=0, aspect=1, **options):
    """RGB frames at these times, or at 25 a second, with so many seconds of a tone that starts after the first."""
    with av.open(str(path), "w", options=options) as container:
        video = container.add_stream(codec, 25, {"crf": "16", "g": "10"}, bit_rate=4_000_000)
        settings = video.codec_context
        settings.height, settings.width = frames[0].shape[:2]
        settings.pix_fmt = "yuv444p" if settings.width % 2 else "yuv420p"
        settings.sample_aspect_ratio = Fraction(aspect)
        # FFmpeg 9 hangs on this tone at its default bit rate, which is more than AAC holds at 16 kHz.
        audio = container.add_stream("aac", 16_000, layout="mono", bit_rate=32_000) if sound else None
        for index, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            frame.pts, frame.time_base = round(25 * times[index]) if times else index, Fraction(1, 25)
            container.mux(video.encode(frame))
        container.mux(video.encode(None))
        if audio:
            seconds = np.arange(16_000 * sound, dtype="f4")[None] / 16_000
            tone = av.AudioFrame.from_ndarray(np.sin(2000 * seconds) * (seconds > 1) / 2, "fltp", "mono")
            tone.sample_rate, tone.pts = 16_000, 0
            container.mux(audio.encode(tone) + audio.encode(None))
    return path


def distance(points, others):
    return float(np.linalg.norm(np.asarray(points) - np.asarray(others), axis=-1).mean())


def pupils(points):
    return np.reshape(points[36:48], (2, 6, 2)).mean(1)


def rows(json_lines):
    return [json.loads(line) for line in json_lines.splitlines()]


def start_command(*arguments, devices=2, optimised=False, **environment):
    """The command line in a process of its own. If `optimised`, it compiles for longer and runs faster."""
    return subprocess.Popen(
        [sys.executable, "-m", "facealign_jax", *map(str, arguments)],
        env=os.environ
        | environment
        | {"JAX_NUM_CPU_DEVICES": str(devices)}
        | ({"XLA_FLAGS": QUICK_EMITTERS} if optimised else {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(*processes, timeout=600):
    try:
        for process in processes:
            _, errors = process.communicate(timeout=timeout)
            assert process.returncode == 0, errors
    finally:
        for process in processes:
            process.kill()


def final_error(workdir, name="validation"):
    return list(json.loads((workdir / "errors.json").read_text()).values())[-1][name]
