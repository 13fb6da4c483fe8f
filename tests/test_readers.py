"""Every annotation format, in the forms that people save."""

import json

import numpy as np
import pytest
from helpers import write_pts
from numpy.testing import assert_allclose
from PIL import Image

from facealign_jax import InputError
from facealign_jax.data.faces import read_faces

POINTS = np.random.default_rng(0).integers(10, 60, (98, 2)) + 0.5
NAME = "é 1.jpg"


def numbers(points, separator):
    return separator.join(map(str, np.ravel(points)))


def as_xml(points=POINTS, size=""):
    # As text, 10 sorts before 2.
    parts = "".join(
        f"<part name='{i}' x='{points[i, 0]}' y='{points[i, 1]}'/>\n"
        for i in sorted(range(len(points)), key=str)
    )
    box = f"<box top='8' left='5' width='61' height='51'>\n{parts}</box>"
    return f"<dataset><images>\n<image file='{NAME}' {size}>{box}</image>\n</images></dataset>\n"


def as_coco(points=POINTS, seen=2, **size):
    keypoints = np.c_[points, np.broadcast_to(seen, len(points))].ravel().tolist()
    rows = [
        {"image_id": 7, "keypoints": keypoints, "bbox": [5, 8, 60, 50]},
        {"image_id": 7, "keypoints": [0, 0, 0]},
    ]
    return json.dumps({"images": [{"id": 7, "file_name": NAME, **size}], "annotations": rows}, indent=1)


def as_csv(points=POINTS):
    header = ",".join(f"x{i},y{i}" for i in range(len(points)))
    return f"image,{header}\n{NAME},{numbers(points, ',')}\n"


def as_labelme(*faces):
    """The labels are drawn out of order, and the rectangle from its lower corner. Pixels' corners are whole."""
    shapes = []
    for group, points in enumerate(faces or [POINTS]):
        shapes += [
            {
                "label": "face",
                "points": [[65.5, 58.5], [5.5, 8.5]],
                "shape_type": "rectangle",
                "group_id": group,
            }
        ]
        shapes += [
            {
                "label": f"p{i}",
                "points": [(points[i] + 0.5).tolist()],
                "shape_type": "point",
                "group_id": group,
            }
            for i in sorted(range(len(points)), key=str)
        ]
    return json.dumps({"shapes": shapes, "imagePath": f"..\\{NAME}", "imageWidth": 100, "imageHeight": 70})


FORMATS = {
    "annotation/a.json": as_labelme(),
    "b.csv": as_csv().replace(",", ";").replace(".5", ",5").replace(";x", ";X_").replace(";y", ";Y_"),
    "c.tsv": "Study 2\n\n" + as_csv().replace(",", "\t").replace("\tx", "\tx0").replace("\ty", "\ty0"),
    "a.xml": as_xml(),
    "a.json": as_coco(),
    "a.csv": as_csv(),
    "wflw.txt": f"{numbers(POINTS, ' ')} 5 8 65 58 0 0 0 0 0 1 {NAME}\n",
    "annotation/1.txt": "é 1\n" + "".join(f"{x} , {y}\n" for x, y in POINTS),
    "é 1.PTS": "".join(f"{x + 1} {y + 1}\n" for x, y in POINTS),
}


@pytest.fixture
def folder(tmp_path):
    Image.new("L", (100, 70)).save(tmp_path / NAME)
    (tmp_path / "annotation").mkdir()
    (tmp_path / "README.txt").write_text("Faces from 2014, 2015.\n")
    return tmp_path


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_face(name, encoding, folder):
    text = FORMATS[name]
    (folder / name).write_bytes(
        (text if encoding == "utf-8" else f"{text}\n".replace("\n", "\r\n")).encode(encoding)
    )
    (face,) = read_faces(folder, "train")
    assert face.still.path == folder / NAME
    assert_allclose(face.points, POINTS)
    has_box = name in ("a.xml", "a.json", "wflw.txt", "annotation/a.json")
    assert_allclose(face.box, [5, 8, 65, 58] if has_box else [*POINTS.min(0), *POINTS.max(0)])


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.xml", as_xml()[:-30], "not XML"),
        ("a.xml", as_xml().replace("name='2'", "name='03'"), "two parts have the same name"),
        ("a.xml", as_xml().replace(NAME, "gone.jpg"), "no image 'gone.jpg'"),
        ("a.json", as_coco()[:-30], "not a COCO keypoints file"),
        ("a.json", as_coco(width=200, height=140), "is for an image of 200 x 140, but .* is 100 x 70"),
        ("a.json", as_coco(width=70, height=100), "is for an image of 70 x 100"),
        ("a.xml", as_xml(size="width='50' height='35'"), "is for an image of 50 x 35"),
        (
            "a.json",
            as_coco().replace('"images": [', '"images": [{"id": 7, "file_name": "b.jpg"},'),
            "share the id",
        ),
        ("a.json", as_coco()[:-1] + ', "categories": [{"keypoints": ["left_knee"]}]}', "body joints"),
        ("a.json", as_labelme()[:-30], "not a labelme file"),
        ("a.json", as_coco().replace('"image_id": 7', '"image_id": 8'), "listed image_id"),
        ("a.csv", f"image,x0,y0,x1,y1\n{NAME},1,1,9,9", "boxes and not points"),
        ("a.csv", as_csv().replace(".5", ",5"), "line 2"),
        ("a.csv", as_csv()[:-20], "line 2"),
        ("a.csv", as_csv(POINTS / 100), "in pixels"),
        ("a.txt", FORMATS["wflw.txt"][10:], "line 1: a WFLW line"),
        ("a.txt", FORMATS["annotation/1.txt"] + "3 ; 4", "line 100"),
    ],
    ids=range(17),
)
def test_a_bad_list_says_why(name, text, cause, folder):
    (folder / name).write_text(text)
    with pytest.raises(InputError, match=cause):
        read_faces(folder / name if name == "a.txt" else folder, "train")


def test_cocos_flags_tell_occlusion_only_if_some_point_is_visible(folder):
    flags = np.r_[0, 1, 1, np.full(95, 2)]
    (folder / "a.json").write_text(as_coco(seen=flags))
    assert np.flatnonzero(read_faces(folder, "train")[0].covered).tolist() == [1, 2]
    (folder / "a.json").write_text(as_coco(seen=np.minimum(flags, 1)))
    assert read_faces(folder, "train")[0].covered is None


@pytest.mark.parametrize(
    ("table", "pose", "view"),
    [
        (f"image,view,yaw,pitch,roll\n{NAME},Profile,-80.5,3,4\n", [-80.5, 3, 4], "profile"),
        (f"Roll;Pitch;Yaw;File\n4;3;-80,5;./{NAME}\n", [-80.5, 3, 4], ""),
        (f"image,view,yaw,pitch,roll\n{NAME},$x$,,3,4\n", None, ""),
        (f"image,yaw,pitch,roll\n{NAME},1,2,3\n{NAME},4,5,6\n", None, ""),
        ("a table of something else\n", None, ""),
    ],
)
def test_a_face_gets_its_pose_from_pose_csv(table, pose, view, folder):
    (folder / "a.json").write_text(as_coco())
    (folder / "pose.csv").write_text(table)
    (face,) = read_faces(folder, "test")
    assert (face.pose if pose is None else face.pose.tolist(), face.subset) == (pose, view)


@pytest.mark.parametrize(
    ("row", "cause"), [(f"{NAME},900,0,0", "line 2: .* degrees"), ("b.jpg,0,0,0", "none of its")]
)
def test_a_bad_pose_csv_says_why(row, cause, folder):
    (folder / "a.json").write_text(as_coco())
    (folder / "pose.csv").write_text(f"image,yaw,pitch,roll\n{row}\n")
    with pytest.raises(InputError, match=cause):
        read_faces(folder, "test")


@pytest.mark.parametrize(("purpose", "too_few"), [("train", 48), ("test", 32)])
def test_a_face_needs_half_of_its_points_or_a_third_to_be_scored(purpose, too_few, folder):
    (folder / "a.json").write_text(as_coco(seen=np.arange(98) != 4))
    (face,) = read_faces(folder, purpose)
    assert np.flatnonzero(np.isnan(face.points[:, 0])).tolist() == [4]
    (folder / "a.json").write_text(as_coco(seen=np.arange(98) < too_few))
    with pytest.raises(InputError, match=f"no {purpose} faces"):
        read_faces(folder, purpose)


def test_the_latest_list_is_not_a_test_list(folder):
    (folder / "latest_train.xml").write_text(as_xml(POINTS + 1))
    (folder / "helenTest.xml").write_text(as_xml())
    assert [read_faces(folder, use)[0].points[0, 0] - POINTS[0, 0] for use in ("train", "test")] == [1, 0]


def test_a_folders_test_list_is_not_trained_on(folder):
    (folder / "testing.xml").write_text(as_xml())
    with pytest.raises(InputError, match="no train faces"):
        read_faces(folder, "train")
    (folder / "training.xml").write_text(as_xml(POINTS + 1))
    assert [read_faces(folder, use)[0].points[0, 0] - POINTS[0, 0] for use in ("train", "test")] == [1, 0]


def test_each_of_an_images_faces_gets_its_own_box(folder):
    write_pts(folder / "é 1.pts", POINTS)
    write_pts(folder / "é 1_2.pts", POINTS + np.array([40, 0]))
    (folder / "boxes.csv").write_text(f"image,x0,y0,x1,y1\n{NAME},50,10,99,60\n{NAME},10,10,60,60\n")
    first, second = read_faces(folder, "train")
    assert (first.box[0], second.box[0], first.photo) == (10, 50, second.photo)


@pytest.mark.parametrize("on_stored_pixels", [False, True])
@pytest.mark.parametrize("name", ["a.json", "a.csv"])
@pytest.mark.parametrize(("orientation", "turns"), [(6, 1), (3, 2), (8, 3)])
def test_annotations_on_a_turned_photo(orientation, turns, name, on_stored_pixels, portrait_points, tmp_path):
    shown = portrait_points.round().astype(int)
    places = np.rot90(np.arange(600 * 512).reshape(600, 512), turns)
    stored = np.array([np.argwhere(places == 512 * y + x)[0, ::-1] for x, y in shown])
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.new("L", places.shape[::-1]).save(tmp_path / NAME, exif=exif)
    points, (height, width) = (stored, places.shape) if on_stored_pixels else (shown, (600, 512))
    text = as_csv(points) if name == "a.csv" else as_coco(points, width=width, height=height)
    (tmp_path / name).write_text(text)
    assert_allclose(read_faces(tmp_path, "test")[0].points, shown)


@pytest.mark.parametrize(
    ("path", "faces", "points"),
    [("dlib_xml", 25, 68), ("coco/cofw", 2, 29), ("coco/wflw/test_wflw.json", 4, 98), ("wflw", 4, 98)],
)
def test_reads_the_real_samples(path, faces, points, shared):
    read = read_faces(shared / "formats" / path, "test")
    assert np.shape([face.points for face in read]) == (faces, points, 2)
    for face in read:
        assert np.all(np.abs(face.box[:2] - face.points.min(0)) < 0.5 * np.ptp(face.points, axis=0))


def test_inspect_names_every_bad_line_and_draws_the_rest(cli, folder):
    (folder / "cut.jpg").write_bytes((folder / NAME).read_bytes()[:200])
    good = as_csv().splitlines()[1]
    rows = [good.replace(NAME, "gone.jpg"), good.replace(".5", "x", 1), good.replace(NAME, "cut.jpg")]
    (folder / "a.csv").write_text(as_csv() + "\n".join([*rows, as_csv(POINTS + 500).splitlines()[1]]))
    status, out, err = cli("inspect", folder / "a.csv", "--sheet", folder / "sheet.png")
    assert status == 1 and "1 good faces of 98 points" in out and "not mirror" in out
    for line, cause in zip(err, ("line 3", "line 4", "cut.jpg", "line 6"), strict=True):
        assert cause in line
    assert np.asarray(Image.open(folder / "sheet.png")).any()
    assert "name a new" in cli("inspect", folder, "--sheet", folder / NAME)[2][0]


def test_photos_named_by_year_and_number_are_not_taken_for_one(shared):
    assert len({face.photo for face in read_faces(shared / "formats/dlib_xml", "train")}) == 4


def test_na_is_a_missing_point(folder):
    header, row = as_csv().splitlines()
    (folder / "a.csv").write_text(f"{header}\n{row.rsplit(',', 4)[0]},NA,NA,,\n")
    assert np.flatnonzero(np.isnan(read_faces(folder, "test")[0].points[:, 0])).tolist() == [96, 97]


@pytest.mark.parametrize(
    ("listing", "images"),
    [
        ("annotations/person_keypoints_val2017.json", "val2017"),
        ("annotations/coco_wholebody_val_v1.0.json", "images/val2017"),
        ("annotations/person_keypoints_default.json", "images/default"),
        ("faces.json", "pictures"),
    ],
)
def test_coco_as_it_is_distributed(listing, images, tmp_path):
    for place in {images, "train2017"} if "val" in images else {images}:
        (tmp_path / place).mkdir(parents=True)
        Image.new("L", (100, 70)).save(tmp_path / place / NAME)
    (tmp_path / "annotations").mkdir()
    (tmp_path / "annotations/captions_val2017.json").write_text('{"images": [], "annotations": []}')
    content = json.loads(as_coco(width=0, height=0))
    content["annotations"][0]["bbox"] = [0, 0, 0, 0]
    (tmp_path / listing).write_text(json.dumps(content))
    (face,) = read_faces(tmp_path, "test")
    assert face.still.path == tmp_path / images / NAME
    assert_allclose(face.box, [*POINTS.min(0), *POINTS.max(0)])


def test_whole_body_gives_the_face_and_not_the_joints(folder):
    content = json.loads(as_coco(POINTS[:17]))
    content["annotations"][0] |= {"face_kpts": np.c_[POINTS[30:], [1] * 68].ravel().tolist()}
    content["annotations"][0] |= {"face_box": [9, 9, 50, 40], "face_valid": True}
    content["annotations"][1] |= {"face_kpts": [5, 5, 1] * 68, "face_valid": False}
    (folder / "a.json").write_text(json.dumps(content))
    (face,) = read_faces(folder, "train")
    assert_allclose(face.points, POINTS[30:])
    assert_allclose(face.box, [9, 9, 59, 49])


def test_wflw_from_its_root(folder):
    (folder / "WFLW_images").mkdir()
    (folder / NAME).rename(folder / "WFLW_images" / NAME)
    for name, count in {
        "list_98pt_rect_attr_train_test/list_98pt_rect_attr_train.txt": 3,
        "list_98pt_rect_attr_train_test/list_98pt_rect_attr_test.txt": 2,
        "list_98pt_test/list_98pt_test_blur.txt": 1,
    }.items():
        (path := folder / "WFLW_annotations" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(FORMATS["wflw.txt"] * count)
    assert [len(read_faces(folder, use)) for use in ("train", "test")] == [3, 2]


@pytest.mark.parametrize("place", [".", "annotation"])
def test_bioids_lower_case_names(place, folder):
    Image.new("L", (100, 70)).save(folder / "BioID_0000.pgm")
    write_pts(folder / place / "bioid_0000.pts", POINTS)
    assert read_faces(folder / place, "train")[0].still.path == folder / "BioID_0000.pgm"


def test_a_pts_file_that_fits_two_images_is_refused(folder):
    Image.new("L", (100, 70)).save(folder / "é 1.png")
    write_pts(folder / "é 1.pts", POINTS)
    with pytest.raises(InputError, match=r"may belong to .*jpg or to .*png"):
        read_faces(folder, "train")


def test_labelme_groups_are_faces_and_absent_labels_are_missing(folder):
    (folder / "annotation/a.json").write_text(as_labelme(POINTS, POINTS[:97] + 1))
    first, second = read_faces(folder, "test")
    assert_allclose(first.points, POINTS)
    assert_allclose(second.points, [*(POINTS[:97] + 1), [np.nan] * 2])
