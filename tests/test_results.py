"""`predict` does or names every input, and loses neither its own rows nor anyone's files."""

import errno
import os
import signal
import subprocess
import sys
from pathlib import Path, PureWindowsPath

import numpy as np
import pytest
from helpers import PORTRAIT_BOX, PREDICT, distance, rows, write_video
from PIL import Image

from facealign_jax.cli import job, outputs
from facealign_jax.data.faces import read_faces
from facealign_jax.data.stills import Still


@pytest.fixture
def save(scene, tmp_path, monkeypatch):
    """Saves the scene under these names in the current folder, which is a new one."""
    monkeypatch.chdir(tmp_path)

    def save(*names, pixels=scene, **options):
        for name in names:
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(name, **options)

    return save


@pytest.fixture
def on_call(monkeypatch):
    """Runs an action before the nth call of one of the writer's functions, and gives the list of its calls."""

    def patch(name, nth=None, action=None):
        function, calls = getattr(job, name), []

        def counted(*arguments):
            calls.append(arguments)
            if len(calls) == nth:
                action()
            return function(*arguments)

        monkeypatch.setattr(job, name, counted)
        return calls

    return patch


def fill_the_disk():
    raise OSError(errno.ENOSPC, "No space left on device", "drawn")


def names(folder="."):
    return sorted(path.name for path in Path(folder).iterdir())


PHOTOS = [f"in/{index}.png" for index in range(5)]


def test_a_folder_does_or_names_everything(save, cli, scene):
    done = ["in/a.avif", "in/b.jfif", "in/blue.chip.jpg", "in/c.gif", "in/me.landmarks.png"]
    save(*done, "elsewhere/d.png", "in/.hidden/e.png", "in/f.pdf")
    write_video("in/g.ts", [scene])
    for link, target in {"linked": "../elsewhere", "loop": ".", "gone.jpg": "nowhere"}.items():
        Path("in", link).symlink_to(target)
    for name in ("notes.txt", "._a.avif", ".DS_Store"):
        Path("in", name).write_text("no picture")
    status, out, err = cli(*PREDICT, "in", "--draw", "drawn", "--crops", "drawn")
    assert status == 0 and sorted(row["image"] for row in rows(out)) == sorted(
        [*done, "in/g.ts", "in/linked/d.png"]
    )
    assert [line.split(":")[0] for line in err] == ["in/.hidden", "in/f.pdf", "in/gone.jpg", "in/loop"]
    status, _, err = cli(*PREDICT, "drawn")
    assert status == 1 and sum("a drawing or a chip of ours" in line for line in err) == 14


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif", ".bmp"])
def test_a_second_run_knows_its_own_drawings(suffix, save, cli):
    save(f"a{suffix}")
    first, second = (cli(*PREDICT, ".", "--draw", ".", "--crops", ".") for _ in range(2))
    assert first == second and len(rows(first[1])) == 1 and len(names()) == 3


def test_a_users_picture_is_not_overwritten_by_a_chip_of_its_name(save, cli):
    save("blue.jpg", "blue.chip.png")
    before = Path("blue.chip.png").read_bytes()
    status, out, err = cli(*PREDICT, ".", "--crops", ".")
    assert (status, len(rows(out)), Path("blue.chip.png").read_bytes()) == (1, 2, before)
    assert "would be overwritten" in err[0]


@pytest.mark.parametrize("name", ["a.tif", "a.gif", "a.png", "a.webp"])
def test_every_page_is_done_and_reads_back(name, save, cli, scene):
    save(name, save_all=True, append_images=[Image.fromarray(np.roll(scene, 20, axis=1))], quality=95)
    status, out, _ = cli(*PREDICT, name, "--draw", "drawn", "--pts", ".")
    first, second = rows(out)
    assert (status, first["frame"], second["frame"], len(names("drawn"))) == (0, 0, 1, 2)
    assert distance(np.subtract(second["points"], [20, 0]), first["points"]) < 1.5
    assert [face.still.frame for face in read_faces(Path(), "test")] == [0, 1]


def test_no_two_inputs_share_a_chip_or_a_pts_file(save, cli, scene):
    inputs = ["a.jpg", "a.face2.jpg", "b.jpg", "b.png", "b.jpg.png", "c.png"]
    save(*inputs, pixels=np.hstack([scene, scene]))
    status, out, _ = cli(*PREDICT, ".", "--crops", "chips", "--pts", ".")
    assert status == 0 and len({row["crop"] for row in rows(out)}) == len(names("chips")) == 12
    assert {"c.chip.png", "c.face2.chip.png"} < set(names("chips"))
    assert sorted(face.name for face in read_faces(Path(), "test")) == sorted(2 * inputs)


def test_names_that_are_long_or_differ_only_in_case(save, cli):
    save("é" * 124 + "a.png", "é" * 124 + "b.png", "x" * 240 + ".png", "A.png", "a.png")
    status, _, _ = cli(*PREDICT, ".", "--draw", "out", "--crops", "out", "--out", "y" * 249 + ".jsonl")
    assert status == 0 and len({name.lower() for name in names("out")}) == 2 * len(
        rows(Path("y" * 249 + ".jsonl").read_text())
    )


def test_inputs_on_two_windows_drives(monkeypatch):
    inputs = [PureWindowsPath("C:/x/a.jpg"), PureWindowsPath("D:/x/a.jpg")]
    with monkeypatch.context() as patch:
        patch.setattr(outputs, "Path", PureWindowsPath)
        patch.setattr(os.path, "abspath", str)
        found = outputs.OutputNames(inputs)
    paths = [found.pts(PureWindowsPath("E:/out"), Still(path), "").as_posix() for path in inputs]
    assert paths == ["E:/out/C/x/a.pts", "E:/out/D/x/a.pts"]


def test_boxes_keep_their_order_and_a_bad_one_costs_only_itself(save, cli, scene):
    save("a.png", "b.png", pixels=np.hstack([scene, scene]))
    listed = [("a.png", 0), ("b.png", 0), ("a.png", 5000), ("a.png", 256), ("b.png", 1)]
    lines = [",".join(map(str, [name, *(PORTRAIT_BOX / 2 + [x, 0, x, 0])])) for name, x in listed]
    Path("b.csv").write_text("\n".join(["image,x0,y0,x1,y1", *lines, ""]))
    status, out, err = cli("predict", "--model=sdm", "--boxes=b.csv", "--crops=chips", "--draw=drawn")
    assert [(row["image"], row["box"][0] - 86) for row in rows(out)] == listed[:2] + listed[3:]
    assert (status, len(err), len(names("chips"))) == (1, 1, 4) and "b.csv, line 4" in err[0]
    dots = np.all(np.asarray(Image.open("drawn/a.landmarks.png")) == [0, 255, 90], axis=2)
    assert dots[:, :256].any() and dots[:, 256:].any()


SIGNALLED_AT_THE_THIRD_DRAWING = """
import os, signal, sys
from facealign_jax.cli.main import main
from facealign_jax.cli import job

def write_image(path, pixels, write=job.write_image):
    if path.name.startswith("2."):
        os.kill(os.getpid(), int(sys.argv[1]))
    write(path, pixels)

signal.signal(signal.SIGINT, signal.default_int_handler)
job.write_image = write_image
main(sys.argv[1:])
"""


@pytest.mark.parametrize(
    ("number", "status", "out"),
    [(signal.SIGINT, 130, "o.csv"), (signal.SIGTERM, 143, "o.jsonl"), (signal.SIGKILL, -9, "o.jsonl")],
)
def test_a_stopped_run_keeps_its_rows_and_goes_on(number, status, out, save, cli, on_call):
    save(*PHOTOS)
    command, partial = (*PREDICT, "in", "--draw", "drawn", "--out"), Path(out.replace(".", ".partial."))
    program = [sys.executable, "-c", SIGNALLED_AT_THE_THIRD_DRAWING, str(int(number))]
    stopped = subprocess.run([*program, *command, out], capture_output=True, text=True)
    assert stopped.returncode == status and (status < 0 or str(partial) in stopped.stderr)
    assert "Traceback" not in stopped.stderr and not Path(out).exists()
    assert partial.read_text().count("in/") == 3

    with partial.open("a") as file:
        file.write("a torn row")
    drawn = on_call("write_image")
    status, _, err = cli(*command, out)
    assert (status, len(drawn), names()) == (0, 3, ["drawn", "in", out]) and "2 of 5" in err[0]
    cli(*command, f"whole_{out}")
    assert Path(out).read_bytes() == Path(f"whole_{out}").read_bytes()


def test_a_full_disk_stops_the_run_and_changed_inputs_are_done_again(save, cli, on_call, scene):
    save(*PHOTOS)
    Path("in/0.png").write_text("no image")
    Path("o.jsonl").write_text("earlier")
    command = (*PREDICT, "in", "--draw", "drawn", "--out", "o.jsonl")
    on_call("write_image", 4, fill_the_disk)
    status, _, err = cli(*command)
    assert status == 1 and "o.partial.jsonl" in err[-2] and "No space" in err[-1]
    assert Path("o.jsonl").read_text() == "earlier"

    save("in/2.png", pixels=0 * scene)
    status, _, err = cli(*command)
    assert status == 1 and "0.png: not an image" in err[1]
    assert [row["image"] for row in rows(Path("o.jsonl").read_text())] == ["in/1.png", "in/3.png", "in/4.png"]


def test_another_command_neither_takes_up_nor_destroys_the_rows(save, cli, on_call):
    save(*PHOTOS)
    command = (*PREDICT, "in", "--draw", "drawn", "--out", "o.jsonl")
    drawn = on_call("write_image", 3, fill_the_disk)
    cli(*command)
    kept = Path("o.partial.jsonl").read_bytes()
    assert cli(*command, "--min_face=0.03")[0] == 0 and len(drawn) == 3 + 5
    assert Path("o.partial.jsonl").read_bytes() == kept
    assert cli(*command)[0] == 0 and len(drawn) == 3 + 5 + 3


def test_a_video_goes_on_from_its_checkpoint_to_the_same_rows(save, cli, on_call, scene, monkeypatch):
    write_video("a.mp4", [np.roll(scene, 2 * step, axis=1) for step in range(14)])
    monkeypatch.setattr(job, "_CHECKPOINT_FRAMES", 4)
    command = (*PREDICT, "a.mp4", "--crops", "chips")
    chips = on_call("write_image", 11, fill_the_disk)
    assert cli(*command, "--out", "o.jsonl")[0] == 1 and len(rows(Path("o.partial.jsonl").read_text())) == 10
    assert cli(*command, "--out", "o.jsonl")[0] == 0 and len(chips) == 11 + 6
    assert Path("o.jsonl").read_text() == cli(*command)[1]


def test_a_drawing_that_does_not_fit_leaves_the_earlier_one(save, cli, scene):
    resource = pytest.importorskip("resource")
    write_video("a.mp4", [np.roll(scene, 2 * step, axis=1) for step in range(5)])
    assert cli(*PREDICT, "a.mp4", "--draw", "drawn")[0] == 0
    before, limits = Path("drawn/a.landmarks.mp4").read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    for room in (len(before) // 2, len(before) - 20):
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
        try:
            status, _, err = cli(*PREDICT, "a.mp4", "--draw", "drawn", "--out", os.devnull)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert status == 1 and "a.landmarks.mp4: File too large" in err[-1]
        assert names("drawn") == ["a.landmarks.mp4"] and Path("drawn/a.landmarks.mp4").read_bytes() == before


def test_failures_without_rows_leave_earlier_results(save, cli, scene):
    save("wall.png", pixels=0 * scene)
    Path("o.jsonl").write_text("earlier")
    assert cli(*PREDICT, "gone.jpg", "wall.png", "--out", "o.jsonl")[0] == 1
    assert (Path("o.jsonl").read_text(), names()) == ("earlier", ["o.jsonl", "wall.png"])
    assert cli(*PREDICT, "wall.png", "--out", "o.jsonl")[0] == 0 and not Path("o.jsonl").read_text()


def test_replaced_files_keep_their_mode_and_their_drafts_are_as_private(save, cli, on_call):
    save("a.png")
    command, files = (*PREDICT, "a.png", "--draw", ".", "--out", "o.jsonl"), ("o.jsonl", "a.landmarks.png")
    cli(*command)
    for name, mode in zip(files, (0o600, 0o664), strict=True):
        os.chmod(name, mode)
    modes = []
    on_call("write_image", 1, lambda: modes.append(os.stat("o.partial.jsonl").st_mode))
    assert cli(*command)[0] == 0
    assert [mode & 0o777 for mode in (*modes, *(os.stat(name).st_mode for name in files))] == [
        0o600,
        0o600,
        0o664,
    ]


@pytest.mark.parametrize("out", ["o.csv", "o.jsonl"])
def test_a_file_that_appears_during_the_run_is_kept(out, save, cli, on_call):
    save("a.png")
    on_call("write_image", 1, lambda: Path(out).write_text("mine"))
    status, _, err = cli(*PREDICT, "a.png", "--draw", ".", "--out", out)
    assert (status, Path(out).read_text()) == (1, "mine") and "appeared" in err[-1]
    assert "a.png" in Path(out.replace(".", ".partial.")).read_text()


def test_a_link_is_judged_by_what_is_behind_it(save, cli):
    save("a.png")
    for target, status in (("labels.csv", 1), ("earlier.jsonl", 0)):
        Path(target).write_text("mine")
        (link := Path(f"{status}.jsonl")).symlink_to(target)
        assert cli(*PREDICT, "a.png", "--out", link)[0] == status
        assert link.is_symlink() and (Path(target).read_text() == "mine") == bool(status)


@pytest.mark.parametrize(
    ("flag", "given", "own"),
    [
        ("--draw", "a.png", "out/a.landmarks.png"),
        ("--draw", "a.bmp", "out/a.landmarks.bmp"),
        ("--draw", "a.ppm", "out/a.landmarks.ppm"),
        ("--draw", "a.mp4", "out/a.landmarks.mp4"),
        ("--crops", "a.png", "out/a.chip.png"),
    ],
)
def test_only_our_own_pictures_are_replaced(flag, given, own, save, cli, scene):
    Path("out").mkdir()
    for name in (given, own):
        write_video(name, [scene]) if name.endswith("mp4") else save(name)
    before = Path(own).read_bytes()
    status, out, err = cli(*PREDICT, given, flag, "out")
    assert (status, len(rows(out)), Path(own).read_bytes()) == (
        1,
        1,
        before,
    ) and "won't be overwritten" in err[0]
    Path(own).unlink()
    assert [cli(*PREDICT, given, flag, "out")[0] for _ in range(2)] == [0, 0]
    assert own.endswith("mp4") or Still(Path(own)).read().std() > 20


@pytest.mark.parametrize(
    ("flag", "lost"), [("--crops", "1.chip.png"), ("--draw", "1.landmarks.png"), ("--pts", "1.pts")]
)
def test_a_resumed_run_makes_its_deleted_files_again(flag, lost, save, cli, on_call):
    save(*PHOTOS)
    command = (*PREDICT, "in", "--out", "faces.jsonl", flag, "out")
    on_call("write_pts" if flag == "--pts" else "write_image", 4, fill_the_disk)
    assert cli(*command)[0] == 1
    Path("out", lost).unlink()
    status, _, err = cli(*command)
    assert status == 0 and "1 of 5 inputs are done" in err[0]
    assert len(names("out")) == len(rows(Path("faces.jsonl").read_text())) == 5
