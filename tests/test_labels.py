"""Labels as people get them wrong. Each set gives the clean one's faces, or is refused with its cause."""

import dataclasses
import json
import shutil

import numpy as np
import pytest
from helpers import PORTRAIT, distance, write_pts
from numpy.testing import assert_allclose
from PIL import Image

import facealign_jax as fa
from facealign_jax.core.geometry.boxes import BoxMap
from facealign_jax.data.faces import gather_faces, gather_validation, read_faces
from facealign_jax.data.sidecars import choose_scheme
from facealign_jax.training.box_kinds import choose_box_kind, detections
from facealign_jax.training.corpus import kept_apart, shuffled_photos
from facealign_jax.training.label_checks import faces_to_leave_out, find_faults, wrongly_labelled
from facealign_jax.training.sightings import named_after, place_labels, sight

FIVE, MIRROR = [36, 45, 30, 48, 54], [1, 0, 2, 4, 3]
NAMES = ["left_eye", "right_eye", "nose", "left_mouth", "right_mouth"]
MEAN_SHAPE = np.asarray(fa.load().mean_shape)


@pytest.fixture(scope="module")
def whole(toy_faces):
    return sight(fa.load(), read_faces(toy_faces, "train")[:20])


def relabelled(sightings, label, **fields):
    """The same photos, with the labels that `label(index, points)` makes."""
    return [
        each._replace(
            face=dataclasses.replace(each.face, points=label(index, each.face.points.copy()), **fields)
        )
        for index, each in enumerate(sightings)
    ]


@pytest.fixture(scope="module")
def sightings(whole):
    return relabelled(whole, lambda _, points: points[FIVE])


@pytest.fixture(scope="module")
def faces(sightings):
    return [each.face for each in sightings]


def write_table(path, faces, columns=None, label=lambda _, points: points):
    columns = columns or [f"{axis}{index}" for index in range(5) for axis in "xy"]
    lines = [
        ",".join(map(str, [f.still.path, *label(i, f.points.copy()).ravel()])) for i, f in enumerate(faces)
    ]
    path.write_text("\n".join([",".join(["image", *columns]), *lines, ""]))
    return path


def points_of(faces):
    return np.stack([face.points for face in faces])


@pytest.mark.parametrize(
    ("label", "cause", "wrong"),
    [
        (lambda _, p: p * [1, -1] + [0, 200], "y runs upward", range(20)),
        (lambda _, p: p[:, ::-1], "x and y are exchanged", range(20)),
        (lambda _, p: 2 * p, "photos of 2 times the size", range(20)),
        (lambda i, p: p * [1, -1] + [0, 200] if i % 3 == 0 else p, "y runs upward", range(0, 20, 3)),
        (lambda i, p: p[MIRROR] if i < 8 else p, "left and right are exchanged", range(8)),
        (lambda i, p: p[[1, 0, 2, 3, 4]] if i < 5 else p, "left and right are exchanged", range(5)),
        (lambda i, p: p[[0, 1, 3, 2, 4]] if i < 5 else p, "another order", range(5)),
        (lambda i, p: np.r_[p[:4], [[1, 2]]] if i < 6 else p, "point 4 (from 0) is far", range(6)),
    ],
)
def test_wrong_labels_are_named_with_their_cause_and_refused(label, cause, wrong, sightings):
    faults = find_faults(MEAN_SHAPE, own := relabelled(sightings, label))
    assert list(faults) == list(wrong) and all(cause in fault.cause for fault in faults.values())
    with pytest.raises(fa.InputError, match=rf"{len(wrong)} of the 20 .*face0\.pts"):
        faces_to_leave_out(MEAN_SHAPE, own, is_strict=True)


@pytest.mark.parametrize("seed", range(4))
def test_rough_labels_of_any_points_are_sound(seed, whole):
    rng = np.random.default_rng(seed)
    kept, offsets = rng.permutation(68)[: 3 + 4 * seed], rng.normal(0, 8, (3 + 4 * seed, 2))
    own = relabelled(whole, lambda _, points: points[kept] + offsets + rng.normal(0, 2, offsets.shape))
    assert find_faults(MEAN_SHAPE, own) == {}


def test_a_single_slip_is_left_out_and_labels_of_something_else_stop_only_a_transfer(sightings):
    own = relabelled(sightings, lambda i, points: points[MIRROR] if i == 3 else points)
    assert faces_to_leave_out(MEAN_SHAPE, own, is_strict=False) == {id(own[3].face)}
    rng = np.random.default_rng(0)
    elsewhere = relabelled(sightings, lambda _, points: points / 3 + rng.uniform(0, 130, 2))
    assert faces_to_leave_out(MEAN_SHAPE, elsewhere, is_strict=False) == set()
    with pytest.raises(fa.InputError, match="are wrong"):
        faces_to_leave_out(MEAN_SHAPE, elsewhere, is_strict=True)


def test_slips_in_the_sample_have_all_the_faces_checked(sightings):
    own = relabelled(sightings, lambda i, points: points[MIRROR] if i in (3, 17) else points)
    wrong = wrongly_labelled(fa.load(), [each.face for each in own], own[:10], is_strict=False)
    assert wrong == {id(own[3].face), id(own[17].face)}


@pytest.mark.parametrize("method", [("--init", "default"), ("--config", "sdm:smoke")])
def test_training_and_inspect_refuse_wrong_labels(method, faces, cli, tmp_path):
    table = write_table(
        tmp_path / "a.csv", faces[:8], label=lambda i, points: points[MIRROR] if i % 2 else points
    )
    status, _, err = cli("train", *method, "--data", table, "--workdir", tmp_path / "run")
    assert status == 1 and "left and right are exchanged" in err[-1] and "a.csv, line" in err[-1]
    assert not (tmp_path / "run").exists()
    status, out, err = cli("inspect", table, "--sheet", tmp_path / "sheet.png")
    assert (status, len(err)) == (1, 4) and "4 good faces" in out


@pytest.mark.parametrize("placeholder", [0, -1, -999, 9999])
def test_a_placeholder_is_a_missing_point(placeholder, faces, tmp_path):
    gaps = (np.arange(100) % 7 == 0).reshape(20, 5, 1)
    table = write_table(
        tmp_path / "a.csv", faces, label=lambda i, points: np.where(gaps[i], placeholder, points)
    )
    assert_allclose(points_of(read_faces(table, "train")), np.where(gaps, np.nan, points_of(faces)))


@pytest.mark.parametrize(
    "column",
    ["{name}_{axis}", "part_{index}_{axis}", "original_{index}_{axis}", "{axis}.{name}", "lmk {axis}{index}"],
)
def test_named_columns_are_read_and_never_passed_over(column, faces, tmp_path):
    columns = [column.format(name=name, index=i, axis=axis) for i, name in enumerate(NAMES) for axis in "xy"]
    write_table(tmp_path / "new.csv", faces, columns)
    assert_allclose(points_of(read_faces(tmp_path, "train")), points_of(faces))
    write_table(tmp_path / "old.csv", faces)
    with pytest.raises(fa.InputError, match=r"several sets .*new\.csv"):
        read_faces(tmp_path, "train")


def test_named_columns_go_by_their_numbers_and_a_box_is_no_point(tmp_path):
    cells = {
        f"part_{i}_{axis}": 100 + i * (1 + (axis == "y") * i)
        for i in sorted(range(12), key=str)
        for axis in "xy"
    }
    cells |= {
        "face_x": 5,
        "face_y": 6,
        "face_w": 9,
        "face_h": 9,
        "xmin": 9,
        "ymin": 8,
        "xmax": 200,
        "ymax": 300,
    }
    (tmp_path / "a.csv").write_text(
        f"image,{','.join(cells)}\n{PORTRAIT},{','.join(map(str, cells.values()))}\n"
    )
    (face,) = read_faces(tmp_path, "train")
    assert face.points[:, 0].tolist() == list(range(100, 112)) and face.box.tolist() == [9, 8, 200, 300]


def test_a_named_column_without_its_twin_is_refused(faces, tmp_path):
    columns = [f"{name}_{axis}" for name in NAMES for axis in "xy"]
    with pytest.raises(fa.InputError, match="right_mouth_x lacks"):
        read_faces(write_table(tmp_path / "a.csv", faces, [*columns[:-1], "right_muoth_y"]), "train")


def test_sets_with_the_same_names_in_another_order_agree(faces, tmp_path):
    first = write_table(tmp_path / "a.csv", faces, [f"{name}_{axis}" for name in NAMES for axis in "xy"])
    columns = [f"{name}_{axis}" for name in NAMES[::-1] for axis in "xy"]
    second = write_table(tmp_path / "b.csv", faces, columns, lambda _, points: points[::-1])
    both = gather_faces([first, second], "train")[0]
    for other in (both[20:], gather_validation(second, both)):
        assert_allclose(points_of(other), points_of(faces))


def test_a_table_of_numbers_that_isnt_read_is_named(faces, cli, tmp_path):
    write_table(tmp_path / "old.csv", faces[:3])
    write_table(tmp_path / "new.csv", faces, list("abcdefghij"))
    assert "new.csv" in cli("inspect", tmp_path, "--sheet", tmp_path / "sheet.png")[2][0]


def write_labelme(folder, faces, rename):
    for index, face in enumerate(faces):
        shapes = [
            {"label": rename(index, name), "points": [point], "shape_type": "point"}
            for name, point in zip(NAMES, (face.points + 0.5).tolist(), strict=True)
        ]
        (folder / f"{index:02}.json").write_text(
            json.dumps({"imagePath": str(face.still.path), "shapes": shapes})
        )
    return folder


@pytest.mark.parametrize("typed", ["Left_eye", "left eye", "LEFT-EYE "])
def test_names_may_differ_in_case_and_punctuation(typed, faces, tmp_path):
    write_labelme(tmp_path, faces, lambda index, name: typed if (index, name) == (3, "left_eye") else name)
    assert_allclose(points_of(read_faces(tmp_path, "train")), points_of(faces)[:, np.argsort(NAMES)])


@pytest.mark.parametrize("slips", [[3], range(3, 13)])
def test_another_name_for_a_point_is_refused(slips, faces, tmp_path):
    write_labelme(tmp_path, faces, lambda index, name: "a tip" if name == "nose" and index in slips else name)
    with pytest.raises(fa.InputError, match=r"03\.json: its 'a tip' is where other faces have 'nose'"):
        read_faces(tmp_path, "train")


@pytest.mark.parametrize(
    ("name", "content", "kind"),
    [
        ("annotations.xml", '<?xml version="1.0"?>\n<annotations>\n  <version>1.1</version>', "CVAT"),
        (
            "a.json",
            '[{"annotations": [{"result": [{"value": {"keypointlabels": ["nose"]}}]}]}]',
            "Label Studio",
        ),
        ("a.txt", "0 0.5 0.5 0.25 1" + " 0.412 0.433 2" * 3 + "\n", "YOLO-pose"),
        ("a.txt", "0 0.5 0.5 0.25 0.3" + " 0.412 0.433 2" * 68, "YOLO-pose"),
        ("CollectedData_A.csv", "scorer,A,A\nbodyparts,nose,nose\ncoords,x,y\na.png,1,2\n", "DeepLabCut"),
        ("a.TPS", "LM=3\r\n1 2\r\n3 4\r\n5 7\r\nIMAGE=a.png\r\n", "TPS"),
    ],
)
def test_another_tools_format_is_named_with_what_to_give(name, content, kind, tmp_path):
    (tmp_path / name).write_text(content)
    for path in (tmp_path, tmp_path / name):
        with pytest.raises(fa.InputError, match=rf"{name}: it is .*{kind}.*(COCO|image,)"):
            read_faces(path, "train")


def test_a_stated_mirror_is_kept_or_else_refused(whole, tmp_path):
    def scheme(kept, mirror):
        (tmp_path / "scheme.json").write_text(json.dumps({"mirror": mirror}))
        own, model = relabelled(whole, lambda _, points: points[kept]), fa.load()
        stated = choose_scheme(points_of([each.face for each in own]), tmp_path / "scheme.json")
        return named_after(model, stated, place_labels(model, own))

    # The last three points lean to one side, which a search for pairs would not pass.
    assert scheme([36, 45, 30, 49, 59, 60], [1, 0, 2, 3, 4, 5]).mirror == (1, 0, 2, 3, 4, 5)
    with pytest.raises(fa.InputError, match="not at its place on the other side"):
        scheme([36, 37, 38, 39], [3, 2, 1, 0])


def test_copies_of_a_photo_stay_together_and_validation_photos_are_not_trained_on(toy_faces, tmp_path):
    folder = shutil.copytree(toy_faces, tmp_path / "faces")
    faces = read_faces(folder, "train")
    shutil.copy(folder / "face0.png", folder / "same bytes.png")
    write_pts(folder / "same bytes.pts", faces[0].points + 1)
    Image.open(folder / "face1.png").save(folder / "same pixels.bmp")
    shutil.copy(folder / "face1.pts", folder / "same pixels.pts")
    groups = [
        {face.name for face in own} for own in shuffled_photos(kept_apart(read_faces(folder, "train"), []))
    ]
    assert {"face0.png", "same bytes.png"} in groups and {"face1.png", "same pixels.bmp"} in groups
    assert len(groups) == 23

    # The first is a copy under another name, and the second another photo under a training photo's name.
    validation = [
        dataclasses.replace(faces[0], photo="other"),
        dataclasses.replace(faces[5], photo="face2.png"),
    ]
    assert [face.name for face in kept_apart(faces[:4], validation)] == [face.name for face in faces[1:4]]
    with pytest.raises(fa.InputError, match="every training photo"):
        kept_apart(faces, faces)


@pytest.mark.parametrize(("growth", "mapped"), [(1, False), (0.6, True), (1.8, True)])
def test_boxes_of_another_kind_give_a_map_from_the_detectors(growth, mapped, whole):
    change = BoxMap(0.0, 0.2 * mapped, growth)
    own = [relabelled([each], lambda _, p: p, box=change(each.detected[0].box, 0.0))[0] for each in whole]
    kind, _ = choose_box_kind([each.face for each in own], detections(own, MEAN_SHAPE), None)
    assert (kind.box_map is not None) == mapped
    if mapped:
        assert_allclose(dataclasses.astuple(kind.box_map), dataclasses.astuple(change), atol=0.02)
        assert_allclose(
            change(np.array([-1.0, -1, 1, 1]), 90.0), growth * np.array([-1, -1, 1, 1]) + [-0.4, 0, -0.4, 0]
        )


@pytest.mark.parametrize(
    "margin", [None, pytest.param(8, marks=pytest.mark.slow), pytest.param(70, marks=pytest.mark.slow)]
)
@pytest.mark.long
def test_a_model_of_five_inner_points_works_in_the_detectors_boxes(
    margin, faces, portrait, portrait_points, tmp_path
):
    shapes = points_of(faces)
    boxes = margin and np.c_[shapes.min(1) - margin, shapes.max(1) + margin]
    data = fa.Dataset([face.still.path for face in faces], shapes, boxes)
    fa.train(fa.load_config("sdm:smoke", {"data.copies": 12}), data, tmp_path, cross_validation=0)
    model = fa.load(tmp_path / "model.safetensors")
    (face,) = fa.align(portrait, model)
    assert distance(face.points, portrait_points[FIVE]) < 4 and (model.box_map is None) == (margin is None)
    if margin:
        found = fa.detect_and_predict(model, fa.load("detector"), portrait, max_faces=1)
        assert distance(found.points[0], portrait_points[FIVE]) < 4


@pytest.mark.parametrize(
    ("name", "cause"),
    [("wrong_frame.csv", "y runs upward"), ("sides_swapped.csv", "left and right are exchanged")],
)
@pytest.mark.long
def test_the_labels_that_went_wrong_are_refused(name, cause, shared):
    with pytest.raises(fa.InputError, match=cause):
        fa.train(data=shared / "hard_inputs/labels" / name, init="default")


def test_the_labels_that_went_wrong_are_put_right(shared):
    clean, named, zeros, typo = (
        read_faces(shared / "hard_inputs/labels" / name, "train")
        for name in ("clean.csv", "named_columns.csv", "zeros_for_missing.csv", "one_typo")
    )
    assert_allclose(points_of(named), points_of(clean))
    assert np.isnan(points_of(zeros)).any() and np.nanmax(np.abs(points_of(zeros) - points_of(clean))) == 0
    assert_allclose(points_of(typo), points_of(clean)[:, [5, 0, 6, 3, 2, 1, 7, 4]] - 0.5, atol=0.11)
