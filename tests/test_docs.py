"""The notebooks and the docs' examples run, and the docs point at things that exist."""

import importlib
import inspect
import re
import shutil
import subprocess
import sys

import nbclient
import nbformat
import numpy as np
import pytest
from cartoons import cartoons, write_cartoons
from facealign_jax.configs import named_configs
from helpers import PORTRAIT, ROOT, distance, rows, sharing_programs, write_video

import facealign_jax as fa
from facealign_jax.data.images import read_image
from facealign_jax.training.config_files import load_config

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize(
    "path",
    [
        pytest.param(path, id=path.stem, marks=pytest.mark.long if "align" in path.stem else pytest.mark.slow)
        for path in sorted(ROOT.glob("notebooks/*.ipynb"))
    ],
)
def test_a_notebook_is_stored_clean_and_runs(path, tmp_path):
    notebook = nbformat.read(path, 4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    nbclient.NotebookClient(notebook, timeout=400, resources={"metadata": {"path": tmp_path}}).execute()
    assert any(
        "image/png" in output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])
    )


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if "```python" in page.read_text() and page.stem != "export"],
    ids=lambda page: page.stem,
)
@pytest.mark.long
def test_a_pages_examples_run_in_order(page, scene, tmp_path):
    """The examples for ONNX Runtime are run in test_export.py."""
    shutil.copy(PORTRAIT, tmp_path / "photo.jpg")
    write_video(tmp_path / "clip.mp4", [scene] * 2)
    program = "".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
    command = [sys.executable, "-c", program]
    done = subprocess.run(command, cwd=tmp_path, env=sharing_programs(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


@pytest.mark.slow
def test_the_parts_that_a_config_file_adds_train_and_predict(tmp_path):
    page = (ROOT / "docs/extending.md").read_text()
    (tmp_path / "mine.py").write_text("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)))
    faces = write_cartoons(tmp_path / "faces")

    def facealign(*arguments):
        command = [sys.executable, "-m", "facealign_jax", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    runs = [
        facealign(*line.split()[1:])
        for line in re.search(r"```sh\n(.*?)```", page, re.DOTALL)[1].splitlines()
    ]
    assert [run.stderr for run in runs if run.returncode or "is no key" in run.stderr] == []
    assert float(re.search(r"NME, % of face size +(\S+)", runs[2].stdout)[1]) < 8
    assert distance([row["points"] for row in rows(runs[3].stdout)], cartoons(40)[1]) < 4
    refused = facealign("evaluate", "--model", "cascade/model.safetensors", "--data", faces)
    assert refused.returncode == 1 and "'damped' is not registered" in refused.stderr


def test_the_map_of_the_equations_names_real_functions():
    names = re.findall(r"`([a-z_.]+):([\w.]+)`", (ROOT / "docs/architecture.md").read_text())
    assert len(names) > 20
    for module, name in names:
        found = importlib.import_module(f"facealign_jax.{module}")
        for part in name.split("."):
            found = getattr(found, part)


def test_the_reference_has_every_public_name():
    page = (ROOT / "docs/api.md").read_text()
    modules = {name for name in fa.__all__ if inspect.ismodule(getattr(fa, name))}
    names = set(fa.__all__) - modules
    names |= {
        name for own in modules for name in re.findall(r" as (\w+)", inspect.getsource(getattr(fa, own)))
    }
    assert len(names) > 70 and [name for name in names if not re.search(rf"\b{name}\b", page)] == []


@pytest.mark.slow
def test_one_script_draws_all_the_pictures(tmp_path):
    subprocess.run([sys.executable, ROOT / "docs/figures.py", tmp_path], env=sharing_programs(), check=True)
    for path in (ROOT / "docs/images").iterdir():
        drawn, stored = (read_image(own).astype(int) for own in (tmp_path / path.name, path))
        assert drawn.shape == stored.shape and np.abs(drawn - stored).mean() < 8, path.name


def test_every_config_key_is_explained():
    page = (ROOT / "docs/configs.md").read_text()
    for name in named_configs():
        config = load_config(name).to_dict()
        keys = [key for top, value in config.items() for key in (value if isinstance(value, dict) else [top])]
        assert [key for key in keys if not re.search(rf"`(\w+\.)?{key}`", page)] == []


FORKED = """
import multiprocessing, facealign_jax as fa
model = fa.load()
def count(photo):
    return len(fa.align(photo, model))
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(*pool.map(count, ["photo.jpg"] * 4), sep="\\n")
"""


@pytest.mark.parametrize("kind", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
@pytest.mark.long
def test_a_pool_of_workers_aligns(kind, tmp_path):
    spawned = re.search(r"```py\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)[1]
    (tmp_path / "pool.py").write_text(FORKED if kind == "fork" else spawned)
    shutil.copy(PORTRAIT, tmp_path / "photo.jpg")
    assert (
        subprocess.check_output([sys.executable, "pool.py"], cwd=tmp_path, timeout=300).split() == [b"1"] * 4
    )
