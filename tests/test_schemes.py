import json

import numpy as np
import pytest
from helpers import distance, final_error, write_pts

import facealign_jax as fa
from facealign_jax.datasets.faces import read_faces
from facealign_jax.datasets.scheme_files import choose_scheme
from facealign_jax.geometry.layouts import BUILT_IN, scheme_for
from facealign_jax.geometry.schemes import Scheme
from facealign_jax.training.config_files import load_config
from facealign_jax.training.run import train

FIVE = {"mirror": [1, 0, 2, 4, 3], "eyes": [[0], [1]], "nose_tip": [2], "mouth_corners": [3, 4]}


@pytest.mark.parametrize(
    ("path", "inner"),
    [
        ("bioid", False),
        ("bioid", True),
        ("formats/coco/cofw", False),
        ("formats/wflw", False),
        ("occluded", True),
    ],
)
def test_real_data_follows_its_built_in_scheme_and_no_shuffle_of_it_does(path, inner, shared):
    shapes = np.stack([face.points for face in read_faces(shared / path, "test")])
    shapes = shapes[:, list(BUILT_IN[shapes.shape[1]].inner)] if inner else shapes
    scheme, rng = scheme_for(shapes), np.random.default_rng(0)
    assert scheme == BUILT_IN[shapes.shape[1]]
    assert [scheme.mirror[other] for other in scheme.mirror] == list(range(scheme.size))
    assert np.all(shapes[:, scheme.eyes[0][0], 0] < shapes[:, scheme.eyes[1][0], 0])
    for _ in range(20):
        assert scheme_for(rng.permutation(shapes[:50], axis=1)) == Scheme(scheme.size)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"mirror": [1, 2, 0, 4, 3]}, "in pairs"),
        ({"mirror": [1, 0]}, "every point once"),
        ({"eyes": [[0], [5]]}, "from 0 to 4"),
        ({"eyes": [0, 1]}, "lists of point numbers"),
        ({"eyes": [[0]]}, "a left and a right"),
        ({"size": 6}, "the faces have 5"),
        ({"mirrors": []}, "no key 'mirrors'"),
    ],
)
def test_a_bad_scheme_file_says_why(change, cause, tmp_path):
    (tmp_path / "five.json").write_text(json.dumps(FIVE | change))
    with pytest.raises(fa.InputError, match=cause):
        choose_scheme(np.zeros((1, 5, 2)), tmp_path / "five.json")


@pytest.mark.parametrize(
    ("name", "described"),
    [
        ("osrd", False),
        *(pytest.param(name, True, marks=pytest.mark.slow) for name in ("sdm", "srd", "cfss", "learned")),
    ],
)
def test_five_points_train(name, described, toy_faces, tmp_path):
    (data := tmp_path / "data").mkdir()
    for face in read_faces(toy_faces, "train"):
        (data / face.name).symlink_to(face.still.path)
        write_pts((data / face.name).with_suffix(".pts"), face.points[[36, 45, 30, 48, 54]])
    (tmp_path / "five.json").write_text(json.dumps(FIVE))
    config = load_config(f"{name}:smoke", {"data.copies": 6, "augment.loose_boxes": 0.1})
    model = fa.load(train(config, data, tmp_path, scheme_file=tmp_path / "five.json" if described else None))
    log = (tmp_path / "train.log").read_text()
    assert ("not mirrored" in log, "of the face size" in log) == (not described, not described)
    assert bool(model.scheme.mirror) == described and final_error(tmp_path) < 6
    face = read_faces(data, "test")[0]
    assert distance(fa.align(face.still.path, model, boxes=[face.box])[0].points, face.points) < 3
