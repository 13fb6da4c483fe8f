import dataclasses
import json
import pickle
import re
import shutil
import zipfile

import chex
import jax
import numpy as np
import pytest
import safetensors
import safetensors.numpy
from helpers import ROOT
from ml_collections import ConfigDict

import facealign_jax as fa
from facealign_jax.core.drafts import replacing
from facealign_jax.core.pytrees import as_tuples
from facealign_jax.model import files
from facealign_jax.model.files import bundled_names
from facealign_jax.model.flat import flatten
from facealign_jax.training.config_files import load_config, with_all_keys

BUNDLED = ROOT / "facealign_jax/model/bundled"
WEIGHTS = "aligner.stages.0.regressor.weights"
MEGABYTES = {"sdm": 7, "cfss": 7, "srd": 5, "osrd": 5, "cfss_practical": 4, "learned": 7, "learned_fast": 2}
MEGABYTES["detector"] = 2


@pytest.mark.parametrize("name", [*bundled_names(), "detector"])
def test_a_bundled_model_is_small_and_comes_from_its_config(name):
    path = BUNDLED / f"{name}.safetensors"
    assert path.stat().st_size <= MEGABYTES[name] * 10**6
    with safetensors.safe_open(path, "numpy") as file:
        metadata = file.metadata()
    assert json.loads(metadata["config"]) == fa.load(name).config
    assert with_all_keys(ConfigDict(as_tuples(fa.load(name).config))) == load_config(name)


@pytest.mark.parametrize("name", [*bundled_names(), "detector"])
def test_saving_a_loaded_model_loses_nothing(name, tmp_path):
    model = fa.load(name)
    fa.save(model, tmp_path / "copy.safetensors")
    copy = fa.load(tmp_path / "copy.safetensors")
    assert jax.tree.structure(copy) == jax.tree.structure(model)
    chex.assert_trees_all_close(copy, model, rtol=1e-6)


def test_full_precision_keeps_every_bit_that_rounding_loses(tmp_path):
    model = jax.tree.map(lambda leaf: np.asarray(leaf) + np.float32(1e-4), fa.load("cfss_practical"))
    for full_precision in (False, True):
        fa.save(model, tmp_path / "copy", full_precision=full_precision)
        assert jax.tree.all(jax.tree.map(np.array_equal, fa.load(tmp_path / "copy"), model)) == full_precision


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
        (labelled(format="facealign-jax", format_version="7"), "version 7 is newer"),
        (labelled(format="facealign-jax", format_version="2"), "damaged"),
        (labelled(format="facealign-jax", format_version="1", structure="{"), "damaged"),
    ],
    ids=range(10),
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


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "model.safetensors"
    fa.save(fa.load("cfss_practical"), path)
    return path


def test_a_file_is_a_config_and_arrays_by_path(saved):
    with safetensors.safe_open(saved, "numpy") as file:
        metadata, names = file.metadata(), file.keys()
    assert metadata["format_version"] == "6" and json.loads(metadata["config"])["method"] == "cfss"
    assert "aligner.stages.0.regressors.0.squeeze" in names
    assert not re.search(r"Stage|Encoder|Linear", json.dumps(metadata))


@pytest.mark.parametrize("filler", [b"\0", b"\x7f", b"\xff"])
@pytest.mark.parametrize("share", [0.3, 0.6, 0.999])
def test_overwritten_weights_are_refused(saved, share, filler, tmp_path):
    content = bytearray(saved.read_bytes())
    start = int(share * len(content))
    content[start : start + 64] = 64 * filler
    (tmp_path / "bad").write_bytes(content)
    with pytest.raises(fa.InputError, match="checksum"):
        fa.load(tmp_path / "bad")


def test_a_changed_setting_is_refused(saved, tmp_path):
    (tmp_path / "bad").write_bytes(saved.read_bytes().replace(b'face_px\\": 40', b'face_px\\": 48'))
    with pytest.raises(fa.InputError, match="checksum"):
        fa.load(tmp_path / "bad")


@pytest.fixture
def format_1(tmp_path):
    """The tensors and metadata of a model of format 1, with one matrix in 8 bits as large ones were."""
    path = zipfile.ZipFile(ROOT / "tests/data/format_1.zip").extract("sdm/model.safetensors", tmp_path)
    with safetensors.safe_open(path, "numpy") as file:
        metadata, tensors = file.metadata(), safetensors.numpy.load_file(path)
    scale = tensors[f"{WEIGHTS}:scale"] = np.abs(tensors[WEIGHTS]).max(0, keepdims=True) / 127
    return tensors | {WEIGHTS: np.round(tensors[WEIGHTS] / scale).astype(np.int8)}, metadata


def test_rounded_weights_of_format_1_are_scaled_back(format_1, tmp_path):
    safetensors.numpy.save_file(format_1[0], tmp_path / "rounded", format_1[1])
    rounded, whole = (fa.load(tmp_path / name) for name in ("rounded", "sdm/model.safetensors"))
    chex.assert_trees_all_close(rounded, whole, atol=format_1[0][f"{WEIGHTS}:scale"].max())


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("name", ["mean_shape", f"{WEIGHTS}:scale"])
def test_weights_that_arent_finite_are_refused_in_format_1(name, value, format_1, tmp_path):
    tensors, metadata = format_1
    safetensors.numpy.save_file(
        tensors | {name: tensors[name] + np.float32(value)}, tmp_path / "bad", metadata
    )
    with pytest.raises(fa.InputError, match="aren't finite"):
        fa.load(tmp_path / "bad")


def test_weights_that_arent_finite_are_neither_saved_nor_loaded(tmp_path, monkeypatch):
    model = fa.load("learned_fast")
    broken = dataclasses.replace(model, mean_shape=model.mean_shape * np.nan)
    with pytest.raises(fa.InputError, match="aren't finite"):
        fa.save(broken, tmp_path / "bad")
    with monkeypatch.context() as patch:
        patch.setattr(files, "_require_finite", lambda *_: None)
        fa.save(broken, tmp_path / "bad")
    with pytest.raises(fa.InputError, match="aren't finite"):
        fa.load(tmp_path / "bad")


def test_a_users_class_of_the_same_name_changes_nothing():
    for _ in range(2):

        @fa.extend.record
        class Step:
            size: int

    assert not isinstance(fa.load("learned_fast").aligner.stages[0].steps[0], Step)


def test_loading_never_runs_code_that_a_file_names(tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    monkeypatch.syspath_prepend(tmp_path)
    flat = flatten(fa.load("sdm"))
    for path in ("aligner.registered_as", "aligner.stages.0.encoder.extractor.feature"):
        files.write_flat(tmp_path / "model", flat | {path: "planted"})
        with pytest.raises(fa.InputError, match="'planted' is not registered"):
            fa.load(tmp_path / "model")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", bundled_names())
def test_a_bundled_file_is_the_same_model_by_its_name_its_path_and_a_copy(name, tmp_path):
    for path in (
        BUNDLED / f"{name}.safetensors",
        shutil.copy(BUNDLED / f"{name}.safetensors", tmp_path / "a"),
    ):
        assert fa.load(path).pose_map is not None
        chex.assert_trees_all_equal(fa.load(path), fa.load(name))
