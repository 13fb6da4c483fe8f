import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from helpers import PORTRAIT, PORTRAIT_PUPILS, PREDICT, ROOT, distance, pupils, rows, start_command
from PIL import Image

from facealign_jax.data.faces import read_faces


def test_a_default_install_finds_faces_offline(tmp_path, monkeypatch):
    monkeypatch.delenv("XLA_FLAGS")  # compiled just as for users
    process = start_command("predict", PORTRAIT, "--draw", tmp_path)
    out, err = process.communicate()
    (face,) = rows(out)
    assert process.returncode == 0
    assert list(face) == ["image", "box", "points", "confidence", "occlusion", "pose"]
    assert distance(pupils(face["points"]), PORTRAIT_PUPILS) < 4
    assert err == ""
    assert Image.open(tmp_path / "grace_hopper.landmarks.jpg").size == Image.open(PORTRAIT).size


def test_a_photo_without_a_face_gives_no_rows_and_a_notice(cli, tmp_path):
    Image.new("RGB", (200, 200), "grey").save(tmp_path / "wall.png")
    assert cli(*PREDICT, tmp_path / "wall.png") == (0, "", [f"{tmp_path / 'wall.png'}: no face found"])


def test_a_folder_is_done_despite_a_bad_file_and_equal_names(cli, tmp_path):
    for folder in ("a", "b"):
        (tmp_path / folder).mkdir()
        shutil.copy(PORTRAIT, tmp_path / folder / "me.JPG")
    (tmp_path / "a/cut.jpg").write_bytes(PORTRAIT.read_bytes()[:30_000])
    for _ in range(2):  # the second run must not take the drawings for photos
        status, out, err = cli(*PREDICT, tmp_path, "--draw", tmp_path, "--out", tmp_path / "faces.jsonl")
        assert (status, out, len(err)) == (1, "", 1) and "cut.jpg" in err[0]
        assert len(rows((tmp_path / "faces.jsonl").read_text())) == 2
    assert len(list(tmp_path.glob("*/me.landmarks.JPG"))) == 2
    assert (tmp_path / "a/me.JPG").read_bytes() == PORTRAIT.read_bytes()


def test_csv_and_pts_read_back_and_chips_come_with_their_transform(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("=1+1.jpg", "=1+1.png"):
        Image.open(PORTRAIT).save(name)
    _, out, _ = cli(*PREDICT, ".", "--pts", ".", "--crops", "chips", "--crop_size", "64")
    assert cli(*PREDICT, ".", "--out", "faces.csv")[0] == 0
    assert all(line.startswith("./=") for line in (tmp_path / "faces.csv").read_text().splitlines()[1:])
    for data in (tmp_path / "*.pts", tmp_path / "faces.csv"):
        for row, face in zip(rows(out), read_faces(data, "test"), strict=True):
            assert face.name == row["image"] and distance(face.points, row["points"]) < 0.002
            assert Image.open(row["crop"]).size == (64, 64) and np.shape(row["crop_transform"]) == (2, 3)
    assert len(list((tmp_path / "chips").iterdir())) == 2

    (tmp_path / "=1+1.png.pts").write_text("my own")
    status, _, err = cli(*PREDICT, ".", "--pts", ".")
    assert (status, (tmp_path / "=1+1.png.pts").read_text()) == (1, "my own") and "overwritten" in err[-1]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("predict gone.jpg --out old.jsonl", "gone.jpg: can't read the image: No such file"),
        ("predict notes.txt", "notes.txt: not an image"),
        ("predict empty", "no images"),
        ("predict", "give either"),
        ("predict --boxes gone.csv", "gone.csv: No such file"),
        ("predict --boxes flat.csv", "flat.csv, line 2: bad box"),
        ("predict --boxes far.csv", "outside the 512 x 600 image"),
        ("predict --boxes far.csv --out far.csv", "name a .jsonl file"),
        ("predict me.jpg --out me.jpg", "name a .jsonl file"),
        ("predict me.jpg --detector notes.txt", "can't run this as a YuNet model"),
        ("predict me.jpg --detector haar", "no such detector; give default, yunet"),
        ("predict me.jpg --detector yunet", "YuNet can't be fetched"),
        ("predict me.jpg --model detector", "a face detector, which has no landmarks"),
        (
            "predict me.jpg --crops chips --crop_size 100 --crop_convention insightface",
            "multiple of 112 or 128",
        ),
        ("predict me.jpg --model notes.txt", "not a facealign-jax model"),
        ("predict me.jpg --modle sdm", "Did you mean: model"),
        ("predict me.jpg --out far.csv", "won't be overwritten"),
        ("predict gone.mp4", "no such video"),
        ("inspect empty", "no usable faces"),
        ("reproduce --data empty --workdir run", "no train faces"),
        ("evaluate --data empty", "no test faces"),
        ("evaluate", "--data must be given"),
        ("train --config sdm --data empty --workdir run", "no train faces"),
        ("train --config sdm --data gone --workdir run", "no such data folder"),
        ("train --config sdn --data empty --workdir run", "named config (cfss"),
        ("train --config sdm:fast --data empty --workdir run", "no variant 'fast'"),
        (
            "train --config sdm --data empty --workdir run --config.data.copys=2",
            "did you mean config.data.copies",
        ),
        (
            "train --config sdm --data empty --workdir run --config.seed=one",
            "--config.seed=one: invalid literal",
        ),
        ("train --config sdm --data empty --workdir run --config.data.copies=0", "must be from 1"),
        ("train --config sdm --data empty --workdir run --config.stages.feature=surf", "must be one of sift"),
        ("train --config sdm --data empty --workdir run --config.stages.reach=1,2", "has 2 values"),
        ("train --config sdm --data empty --workdir run --process 1", "several hosts need"),
        ("train --config sdm --data empty --workdir run --config.method=cfss", "start from --config cfss"),
        ("train --config cfss --data empty --workdir run --config.method=learned", "this config lacks"),
        ("train --config sdm --data empty --workdir run --config.stages.face_px=4.5", "a whole number"),
        ("train --config sdm --data empty --workdir run --config.stages.ridge=some", "must be a number"),
        ("train --config sdm --data empty --workdir run --config.seed", "Missing value"),
        ("train --config sdm --data empty --workdir run --cash here", "Unknown command line flag 'cash'"),
        ("train --config sdm --data empty --workdir run more", "unexpected argument 'more'"),
        ("predict me.jpg --plugin gone.py", "gone.py: No such file"),
        ("predict me.jpg --plugin notes.txt", "notes.txt: can't be run: SyntaxError"),
        ("predict me.jpg --start 3 --end 2", "--end must be after"),
        ("predict me.jpg --every 0", "--every"),
        ("align me.jpg", "no command 'align'"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(command, cause, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    shutil.copy(PORTRAIT, "me.jpg")
    for name, text in {"notes.txt": "some notes", "old.jsonl": "{}"}.items():
        (tmp_path / name).write_text(text)
    for name, box in {"flat.csv": "9,9,9,90", "far.csv": "900,900,990,990"}.items():
        (tmp_path / name).write_text(f"image,x0,y0,x1,y1\nme.jpg,{box}\n")

    def contents():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    before, (status, out, err) = contents(), cli(*command.split())
    assert (status, out, len(err)) == (1, "", 1) and cause in err[0]
    assert contents() == before


@pytest.mark.parametrize(
    ("command", "flag"),
    [
        ("inspect", "--sheet"),
        ("reproduce", "--only"),
        ("predict", "--draw"),
        ("train", "--cache"),
        ("evaluate", "--report"),
        ("benchmark", "--models"),
        ("check", "--methods"),
        ("predict", "--plugin"),
    ],
)
def test_help_describes_the_flags(command, flag, cli):
    status, out, _ = cli(command, "--help")
    assert status == 0 and f"{flag}:" in out


@pytest.mark.long
def test_evaluate_agrees_with_the_independent_scorer(cli, shared, tmp_path):
    data = shared / "occluded"
    status, table, _ = cli("evaluate", "--model", "sdm", "--data", data, "--report", tmp_path)
    assert status == 0 and "49-point NME" in table and "AUC" in table
    cli("predict", "--model", "sdm", "--boxes", data / "boxes.csv", "--out", tmp_path / "faces.jsonl")
    scorer = [sys.executable, ROOT.parent / "shared/score.py", tmp_path / "faces.jsonl", data]
    theirs, ours = (
        json.loads(subprocess.check_output(scorer)),
        json.loads((tmp_path / "metrics.json").read_text()),
    )
    names = (
        "error, % of inter-pupil distance",
        "error, % of outer eye corner distance",
        "% of failures, over 8% of outer eye corner distance",
    )
    expected = [theirs[name] for name in ("full", "corners", "failures_over_8_corners")]
    np.testing.assert_allclose([ours["full"][name] for name in names], expected, atol=0.01)
    assert Image.open(tmp_path / "ced.png").width > 500
