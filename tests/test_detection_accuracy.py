"""The detectors' figures in docs/results.md, through `facealign predict` with its defaults."""

import collections
import json
import re
import subprocess
import sys
import xml.etree.ElementTree as ET
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, SHARED, distance, finish, rows, start_command
from PIL import Image

import facealign_jax as fa
from facealign_jax.data.faces import read_faces
from facealign_jax.training.recipes.detector import _split, gather_detector_data


@pytest.fixture(params=["default", pytest.param("yunet", marks=pytest.mark.slow)])
def detector(request, yunet):
    return "default" if request.param == "default" else yunet


@pytest.fixture
def predict(detector, tmp_path):
    """Gives each photo's rows by its path, and leaves them all in `faces.jsonl`."""

    def run(*inputs):
        out, by_photo = tmp_path / "faces.jsonl", collections.defaultdict(list)
        finish(start_command("predict", *inputs, "--detector", detector, "--out", out, optimised=True))
        for row in rows(out.read_text()):
            by_photo[Path(row["image"])].append(row)
        return by_photo

    return run


@pytest.fixture
def check(detector):
    """Compares a figure with that in the documented row which starts so."""

    def compare(start, figure, tolerance):
        print(f"{start}: {figure:.2f}")
        cells = re.search(rf"^\| {start}.*?\|(.*)", (ROOT / "docs/results.md").read_text(), re.MULTILINE)[1]
        documented = cells.split("|")[detector != "default"].strip(" %")
        assert figure == pytest.approx(float(documented), abs=tolerance)

    return compare


def row_on(truth, candidates):
    """Gives the first row whose points are centred in the truth's extent, and are of about its size."""
    low, high = np.nanmin(truth, 0), np.nanmax(truth, 0)
    for row in candidates:
        centre, size = np.mean(row["points"], 0), np.ptp(row["points"], axis=0).max() / (high - low).max()
        if np.all((low < centre) & (centre < high)) and 0.5 < size < 1.5:
            return row
    return None


def percent_found(faces, found):
    return 100 * np.mean([row_on(face.points, found[face.still.path]) is not None for face in faces])


@pytest.mark.long
def test_news_photos(predict, check, shared, tmp_path):
    predict(shared / "fddb/test")
    scorer = [sys.executable, SHARED.parent / "score_wild.py", tmp_path / "faces.jsonl", shared / "fddb/test"]
    figures = json.loads(subprocess.check_output(scorer))
    check("FDDB's faces found", figures["found_%"], 0.5)
    check("False alarms per 100 of", figures["false_alarms_per_100_photos"], 0.8)


@pytest.mark.slow
def test_photos_without_faces(predict, check, shared):
    data = gather_detector_data(shared / "fddb/train", [shared / "no_faces", shared / "backgrounds"], None)
    photos = [photo.still.path for own in data.photos for photo in own]
    _, held_out = _split(photos, fa.load_config("detector"))
    paths = [path for path in held_out if "no_faces" in path.parts]
    assert len(paths) == 56
    check("Faces reported in 56", sum(map(len, predict(*paths).values())), 1)


@pytest.mark.slow
def test_group_photos(predict, check, shared):
    folder, count = shared / "formats/dlib_xml", 0
    found = predict(*folder.glob("*.jpg"))
    for photo in (photo for listing in folder.glob("*.xml") for photo in ET.parse(listing).iter("image")):
        for box in photo.iter("box"):
            left, top, width, height = (int(box.get(name)) for name in ("left", "top", "width", "height"))
            corners = np.array([[left, top], [left + width, top + height]])
            count += row_on(corners, found[folder / photo.get("file")]) is not None
    check("Of the 43 faces", count, 0)


@pytest.mark.slow
def test_300w_and_profiles(predict, check, shared):
    faces = read_faces(shared / "300w", "test")
    views = dict(line.split(",")[:2] for line in (shared / "aflw2000/test/pose.csv").read_text().splitlines())
    profiles = [
        face
        for face in read_faces(shared / "aflw2000/test", "test")
        if views[f"images/{face.still.path.name}"] == "profile"
    ]
    found = predict(*(face.still.path for face in faces + profiles))
    check("300-W's common", percent_found([face for face in faces if "ibug" not in face.name], found), 0.2)
    check("300-W's challenging", percent_found([face for face in faces if "ibug" in face.name], found), 0.8)
    check("AFLW2000's profiles", percent_found(profiles, found), 0.8)


@pytest.mark.slow
def test_turned_faces(predict, check, shared, tmp_path):
    truths = {}
    for index, face in enumerate(read_faces(shared / "300w", "test")):
        pixels, points = face.still.read(colour=True), face.points
        for turns in (1, 2, 3):
            pixels, points = np.rot90(pixels), np.c_[points[:, 1], pixels.shape[1] - 1 - points[:, 0]]
            Image.fromarray(pixels).save(path := tmp_path / f"{index}_{turns}.bmp")
            truths[path] = points
    found, aligned, misled = predict(*truths), 0, 0
    for path, truth in truths.items():
        if row := row_on(truth, found[path]):
            is_right = distance(row["points"], truth) <= 0.05 * np.ptp(truth, axis=0).prod() ** 0.5
            aligned, misled = aligned + is_right, misled + (not is_right and row["confidence"] > 0.5)
    check("300-W's faces turned", 100 * aligned / len(truths), 0.3)
    check("Those that are wrong", 100 * misled / len(truths), 0.15)
