import os
from pathlib import Path

import cv2
import jax
import numpy as np
import pytest
from helpers import PORTRAIT, PORTRAIT_BOX, SHARED, UNOPTIMISED, write_pts

import facealign_jax as fa
from facealign_jax.cli.main import run
from facealign_jax.cli.process import silence_opencv
from facealign_jax.data.images import read_image

os.environ["XLA_FLAGS"] = UNOPTIMISED
silence_opencv()  # as `main` does, which the `cli` fixture passes by
jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_numpy_rank_promotion", "raise")


@pytest.fixture(scope="session", autouse=True)
def isolated(pytestconfig):
    """No test, or program that one starts, touches the user's cache or the network.

    All workers, commands and later runs share one compile cache, which `pytest --cache-clear` empties.
    """
    cache = pytestconfig.cache.mkdir("user")
    os.environ.update(XDG_CACHE_HOME=str(cache), HF_ENDPOINT="http://127.0.0.1:1", no_proxy="127.0.0.1")
    jax.config.update("jax_compilation_cache_dir", str(cache / "facealign-jax/compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.02)


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("needs the research data in ../shared/data, which can't be distributed")
    return SHARED


@pytest.fixture(scope="session")
def portrait():
    return read_image(PORTRAIT, colour=True)


@pytest.fixture(scope="session")
def portrait_points(portrait):
    return fa.align(portrait, "sdm", boxes=[PORTRAIT_BOX])[0].points


@pytest.fixture(scope="session")
def scene(portrait):
    """The face is 92 px wide."""
    return cv2.resize(portrait[:440], None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


@pytest.fixture(scope="session")
def yunet(shared):
    return next((shared / "detector").glob("*.onnx"))


@pytest.fixture(params=["default", "yunet"])
def detector(request):
    return "default" if request.param == "default" else request.getfixturevalue("yunet")


@pytest.fixture(scope="session")
def toy_faces(tmp_path_factory, portrait, portrait_points):
    """23 sheared copies of the portrait with their points, in a plain folder."""
    folder, rng = tmp_path_factory.mktemp("toy") / "faces", np.random.default_rng(0)
    folder.mkdir()
    for index in range(23):
        linear = 0.5 * np.eye(2) + rng.normal(0, 0.035, (2, 2))
        shift = 100 - linear @ portrait_points.mean(0)
        cv2.imwrite(
            str(folder / f"face{index}.png"), cv2.warpAffine(portrait, np.c_[linear, shift], (200, 200))
        )
        write_pts(folder / f"face{index}.pts", portrait_points @ linear.T + shift)
    return folder


@pytest.fixture
def cli(capfd):
    """Runs the command line in this process, and gives its status, output and error lines."""

    def call(*arguments: str | Path):
        status = run([str(argument) for argument in arguments])
        out, err = capfd.readouterr()
        return status, out, err.splitlines()

    return call
