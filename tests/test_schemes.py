import json

import numpy as np
import pytest
from helpers import distance, final_error, write_pts

import facealign_jax as fa
from facealign_jax.core.geometry.matching import find_mirror
from facealign_jax.core.geometry.schemes import BUILT_IN, Scheme, scheme_for
from facealign_jax.data.faces import read_faces
from facealign_jax.data.sidecars import choose_scheme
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


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "described"), [("osrd", False), ("sdm", True), ("srd", True), ("cfss", True), ("learned", True)]
)
def test_five_points_train(name, described, toy_faces, tmp_path):
    (data := tmp_path / "data").mkdir()
    for face in read_faces(toy_faces, "train"):
        (data / face.name).symlink_to(face.still.path)
        write_pts((data / face.name).with_suffix(".pts"), face.points[[36, 45, 30, 48, 54]])
    (tmp_path / "five.json").write_text(json.dumps(FIVE))
    config = load_config(f"{name}:smoke", {"data.copies": 6, "augment.loose_boxes": 0.1})
    scheme_file = tmp_path / "five.json" if described else None
    model = train(config, data, tmp_path, scheme_file=scheme_file, cross_validation=0)
    assert ("of the face size" in (tmp_path / "train.log").read_text()) == (not described)
    assert list(model.scheme.mirror) == FIVE["mirror"] and final_error(tmp_path) < 6
    face = read_faces(data, "test")[0]
    assert distance(fa.align(face.still.path, model)[0].points, face.points) < 3


def views(shape, rng, missing=0.0):
    """Twenty noisy copies, each with a size, place and roll of its own, and all a little tilted."""
    points = (shape + rng.normal(0, 0.006, (20, *shape.shape))) @ [1, 1j]
    points = points * np.exp(rng.normal(5, 0.3, (20, 1)) + 1j * rng.normal(0.1, 0.1, (20, 1))) + 300
    points[rng.random(points.shape) < missing] = np.nan + np.nan * 1j
    return np.stack([points.real, points.imag], axis=-1)


@pytest.mark.parametrize("missing", [0, 0.2])
@pytest.mark.parametrize("seed", range(4))
def test_mirror_pairs_are_found_in_any_order_of_the_points(seed, missing):
    rng = np.random.default_rng(seed)
    order = rng.permutation(68)
    found = find_mirror(views(np.asarray(fa.load("sdm").mean_shape)[order], rng, missing))
    assert order[list(found)].tolist() == np.array(BUILT_IN[68].mirror)[order].tolist()


@pytest.mark.parametrize("kept", [[0, 36, 45, 30, 48, 54], [*range(9), *range(17, 68)]])
def test_a_scheme_with_points_on_one_side_alone_has_no_mirror(kept):
    assert find_mirror(views(np.asarray(fa.load("sdm").mean_shape)[kept], np.random.default_rng(0))) == ()


def test_real_pairs_are_found_with_points_missing_even_on_closed_lips(shared):
    shapes = np.stack([face.points for face in read_faces(shared / "london/train", "train")])
    mirror = find_mirror(shapes)
    assert mirror[:2] == (1, 0) and mirror[94:104] == (98, 97, 96, 95, 94, 103, 102, 101, 100, 99)
    shapes[np.random.default_rng(0).random(shapes.shape[:2]) < 0.2] = np.nan
    assert find_mirror(shapes) == mirror
