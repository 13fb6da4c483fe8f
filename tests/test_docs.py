"""The notebooks and the docs' examples run, and the docs point at things that exist."""

import importlib
import re
import shutil
import subprocess
import sys

import nbclient
import nbformat
import pytest
from helpers import PORTRAIT, ROOT, write_video

from facealign_jax.training.config_files import load_config, named_configs

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_is_stored_clean_and_runs(path, tmp_path):
    notebook = nbformat.read(path, 4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    nbclient.NotebookClient(notebook, timeout=400, resources={"metadata": {"path": tmp_path}}).execute()
    assert any(
        "image/png" in output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])
    )


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text()], ids=lambda page: page.stem
)
def test_a_pages_examples_run_in_order(page, scene, tmp_path):
    shutil.copy(PORTRAIT, tmp_path / "photo.jpg")
    write_video(tmp_path / "clip.mp4", [scene] * 2)
    program = "".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_map_of_the_equations_names_real_functions():
    names = re.findall(r"`([a-z_.]+):([\w.]+)`", (ROOT / "docs/architecture.md").read_text())
    assert len(names) > 20
    for module, name in names:
        found = importlib.import_module(f"facealign_jax.{module}")
        for part in name.split("."):
            found = getattr(found, part)


def test_every_config_key_is_explained():
    page = (ROOT / "docs/configs.md").read_text()
    for name in named_configs():
        config = load_config(name).to_dict() | {"polish": None}
        keys = [key for top, value in config.items() for key in (value if isinstance(value, dict) else [top])]
        assert [key for key in keys if not re.search(rf"`(\w+\.)?{key}`", page)] == []
