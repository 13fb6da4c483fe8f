import os
import shutil
import subprocess
import sys
import zipfile

import pytest
from helpers import PORTRAIT, PORTRAIT_BOX, ROOT, rows

from facealign_jax.model.files import bundled_names


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    source = shutil.copytree(
        ROOT, folder / "source", ignore=shutil.ignore_patterns(".*", "build", "runs", "*.egg-info")
    )
    subprocess.run(
        [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", folder, source], check=True
    )
    return next(folder.glob("*.whl"))


@pytest.mark.slow
def test_the_wheel_is_small_and_works_from_another_folder(wheel, toy_faces, tmp_path):
    assert wheel.stat().st_size <= 40e6
    zipfile.ZipFile(wheel).extractall(tmp_path)
    assert (tmp_path / "facealign_jax/py.typed").exists()
    (tmp_path / "b.csv").write_text(f"image,x0,y0,x1,y1\n{PORTRAIT},{','.join(map(str, PORTRAIT_BOX))}")

    def facealign(*arguments):  # `-m` looks in the current folder first
        return subprocess.check_output([sys.executable, "-m", "facealign_jax", *arguments], cwd=tmp_path)

    for name in bundled_names():
        assert rows(facealign("predict", "--model", name, "--boxes", "b.csv"))[0]["confidence"] > 0.5
    facealign("train", "--config", "sdm:smoke", "--data", toy_faces, "--workdir", "run")
    assert (tmp_path / "run/model.safetensors").exists()


def test_the_metadata_lists_every_package():
    packages = [path.parent.relative_to(ROOT) for path in ROOT.glob("facealign_jax/**/__init__.py")]
    listed = (ROOT / "setup.cfg").read_text().split()
    assert [package for package in packages if str(package).replace(os.sep, ".") not in listed] == []
