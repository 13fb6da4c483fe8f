"""`facealign export`, in a process of its own, since the converter patches JAX."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import PORTRAIT, PORTRAIT_BOX, ROOT, distance, finish, start_command
from numpy.testing import assert_allclose

import facealign_jax as fa

slow = pytest.mark.slow


@pytest.fixture(scope="module")
def runtime():
    return pytest.importorskip("onnxruntime", reason="needs the extra `onnx`")


def exported(runtime, model, folder, *options):
    finish(start_command("export", "--model", model, "--out", folder / "model.onnx", *options))
    return runtime.InferenceSession(folder / "model.onnx")


def pictures(portrait, size):
    """Others than the command checks: mirrored, in the range from 0 to 1, dark, and black."""
    image = np.float32(cv2.resize(portrait[:512, ::-1], (size, size), interpolation=cv2.INTER_AREA))
    return image, image / 255, np.round(image / 20), 0 * image


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("learned_fast", 256),
        *(
            pytest.param(*case, marks=slow)
            for case in [("default", 640), ("transfer", 256), ("sdm", 256), ("osrd", 128)]
        ),
    ],
)
@pytest.mark.long
def test_onnx_runtime_agrees_with_predict(name, size, runtime, portrait, toy_faces, tmp_path, capfd):
    if name == "transfer":
        fa.train(data=toy_faces, workdir=tmp_path, init="default", cross_validation=0)
        name = tmp_path / "model.safetensors"
    session, model = exported(runtime, name, tmp_path, "--size", size), fa.load(name)
    assert "onnxruntime" not in capfd.readouterr().err  # it loads without a warning
    assert [(each.name, each.shape) for each in session.get_inputs()] == [
        ("image", [size, size, 3]),
        ("box", [4]),
    ]
    names, box = (
        [output.name for output in session.get_outputs()],
        (PORTRAIT_BOX - [15, 0, 15, 0]) * size / 512,
    )
    assert names == ["points", "confidence", "occlusion"][: 2 if name == "sdm" else 3]
    for image in pictures(portrait, size):
        for own in np.float32([box, box + size / 10, [5, 5, 5, 5], [np.nan] * 4]):
            expected = fa.predict(model, image, own)
            points, *others = session.run(None, {"image": image, "box": own})
            assert_allclose(points, expected.points, atol=0.05, rtol=0)
            for found, wanted in zip(others, expected[1:], strict=False):
                assert_allclose(found, wanted, atol=0.005)


@slow
def test_onnx_runtime_agrees_with_detect(runtime, portrait, tmp_path):
    session = exported(runtime, "detector", tmp_path, "--size", 320, "--max_faces", 6)
    for image in (*pictures(portrait, 320), np.rot90(pictures(portrait, 320)[0]).copy()):
        found = session.run(["boxes", "rolls", "scores"], {"image": image})
        for own, expected in zip(found, fa.detect(fa.load("detector"), image, 6), strict=True):
            assert_allclose(own, expected, atol=0.05, rtol=0)
    assert found[2][0] > 0.9


SPOILED = """
import sys, onnx
from facealign_jax.model import onnx as onnx_export
from facealign_jax.cli.main import main

def spoil(runtime, graph):
    model = onnx.load_from_string(graph)
    largest = max(model.graph.initializer, key=lambda tensor: tensor.ByteSize() * (tensor.data_type == 1))
    largest.CopyFrom(onnx.numpy_helper.from_array(1.5 * onnx.numpy_helper.to_array(largest), largest.name))
    return model.SerializeToString()

onnx_export._simplified = spoil
main(sys.argv)
"""


@slow
def test_a_graph_that_disagrees_is_refused_and_replaces_nothing(runtime, tmp_path):
    (out := tmp_path / "model.onnx").write_text("earlier")
    command = [sys.executable, "-c", SPOILED, "export", "--model", "learned_fast", "--out", out]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and "nothing was written" in done.stderr.splitlines()[-1]
    assert list(tmp_path.iterdir()) == [out] and out.read_text() == "earlier"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("--model", "cfss"), "cfss can't be exported"),
        (("--size", "8"), "from 64 to 2048"),
        (("--max_faces", "0"), "from 1 to 64"),
        (("--out", "model.safetensors"), "name a .onnx file"),
        ((), "needs the extra `onnx`"),
    ],
)
def test_what_cant_be_exported_gets_one_line(arguments, cause, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "jax2onnx", None)
    status, _, (line,) = cli("export", "--out", "model.onnx", *arguments)
    assert status == 1 and cause in line and not list(tmp_path.iterdir())


@slow
def test_the_examples_in_python_and_javascript_find_the_face(runtime, tmp_path):
    if not shutil.which("npm"):
        pytest.skip("needs Node.js and npm")
    page = (ROOT / "docs/export.md").read_text()
    shutil.copy(PORTRAIT, tmp_path / "photo.jpg")
    for kind, name in (("python", "align.py"), ("js", "align.mjs")):
        (tmp_path / name).write_text(re.search(rf"```{kind}\n(.*?)```", page, re.DOTALL)[1])
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    outputs = [
        subprocess.check_output(line.split(), cwd=tmp_path, env=environment, text=True)
        for block in re.findall(r"```sh\n(.*?)```", page, re.DOTALL)
        for line in block.splitlines()
        if not line.startswith("pip")
    ]
    shapes = [json.loads(output) for output in outputs if output.startswith("[")]
    assert len(shapes) == 2
    for shape in shapes:
        assert distance(np.reshape(shape, (68, 2)), fa.align(PORTRAIT)[0].points) < 2
