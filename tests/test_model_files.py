import dataclasses
import json
import pickle

import chex
import jax
import numpy as np
import pytest
import safetensors
import safetensors.numpy
from helpers import ROOT

import facealign_jax as fa
from facealign_jax import pytrees
from facealign_jax.files import replacing
from facealign_jax.model_files import bundled_names
from facealign_jax.training.config_files import load_config

BUNDLED = ROOT / "facealign_jax/model_files/bundled"
MEGABYTES = {"sdm": 7, "cfss": 7, "srd": 5, "osrd": 5, "cfss_practical": 4, "learned": 7, "learned_fast": 2}


@pytest.mark.parametrize("name", bundled_names())
def test_a_bundled_model_is_small_and_comes_from_its_config(name):
    path = BUNDLED / f"{name}.safetensors"
    assert path.stat().st_size <= MEGABYTES[name] * 10**6
    with safetensors.safe_open(path, "numpy") as file:
        metadata = file.metadata()
    assert metadata["format_version"] == "1"
    assert json.loads(metadata["scheme"])["size"] == 68
    assert json.loads(metadata["config"]) == fa.load(name).config == json.loads(load_config(name).to_json())


@pytest.mark.parametrize("name", bundled_names())
def test_saving_a_loaded_model_loses_nothing(name, tmp_path):
    model = fa.load(name)
    fa.save(model, tmp_path / "copy.safetensors")
    copy = fa.load(tmp_path / "copy.safetensors")
    assert jax.tree.structure(copy) == jax.tree.structure(model)
    chex.assert_trees_all_close(copy, model, rtol=1e-6)


def labelled(**metadata):
    return safetensors.numpy.save({"weights": np.zeros(3)}, metadata)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (0, "truncated"),
        (5, "truncated"),
        (300, "truncated"),
        (-1, "truncated"),
        (pickle.dumps({"weights": [1, 2, 3]}), "foreign"),
        (b"version https://git-lfs.github.com/spec/v1", "foreign"),
        (labelled(format="pt"), "foreign"),
        (labelled(format="facealign-jax", format_version="2"), "version 2 is newer"),
        (labelled(format="facealign-jax", format_version="1", structure="{"), "damaged"),
    ],
    ids=range(9),
)
def test_a_bad_file_says_why(content, cause, tmp_path):
    whole = (BUNDLED / "sdm.safetensors").read_bytes()
    (tmp_path / "bad").write_bytes(whole[:content] if isinstance(content, int) else content)
    with pytest.raises(fa.InputError, match=cause):
        fa.load(tmp_path / "bad")


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(fa.InputError, match=r"default, cfss.*sdm"):
        fa.load("cfs")


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(tmp_path / "file") as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"file": "old"}


def test_format_version_1_keeps_its_types_and_fields():
    """Files name these. Changing one needs a new version and a migration, and not a new list here."""
    released = json.loads((ROOT / "tests/format_1.json").read_text())
    current = {
        name: [field.name for field in dataclasses.fields(kind)] for name, kind in pytrees._TYPES.items()
    }
    assert {name: current.get(name) for name in released} == released
