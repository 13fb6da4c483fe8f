"""Reading videos, their rows, and their drawings."""

import csv
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from helpers import PORTRAIT_PUPILS, PREDICT, distance, pupils, rows, write_video
from numpy.testing import assert_allclose, assert_array_equal

import facealign_jax as fa
from facealign_jax.datasets.faces import read_faces
from facealign_jax.geometry.layouts import BUILT_IN
from facealign_jax.geometry.openings import apertures
from facealign_jax.media.video import read_frame

# The upper half of each frame has its index as its grey level, over 8.
COUNTING = [
    np.vstack(
        [np.full((32, 64, 3), 8 * i, "u1"), np.random.default_rng(i).integers(0, 99, (32, 64, 3), "u1")]
    )
    for i in range(30)
]


def shown(frame):
    return round(frame.pixels[:16].mean() / 8)


def read_all(path, **options):
    """The frames, and the error after them if there is one."""
    frames = []
    try:
        for frame in fa.read_video(path, **options):
            frames += [frame]
    except fa.InputError as error:
        return frames, str(error)
    return frames, None


def drifting(scene, count):
    return [np.roll(scene, step, axis=1) for step in range(count)]


@pytest.mark.parametrize(
    "name", ["a.mp4", "a.mkv", "a.MTS", "a.ts", "a.flv", "a.3gp", "a.avi", "a.h264", "a:b%d.mov"]
)
def test_every_container_gives_each_frame_and_its_time(name, tmp_path):
    frames, error = read_all(write_video(tmp_path / name, COUNTING, sound=0 if name == "a.h264" else 3))
    assert error is None and [(frame.index, shown(frame)) for frame in frames] == [(i, i) for i in range(30)]
    assert_allclose([frame.time for frame in frames], np.arange(30) / 25, atol=1e-3)
    assert_array_equal(read_frame(tmp_path / name, frames[17].time), frames[17].pixels)


def test_start_end_and_every(tmp_path):
    path = write_video(tmp_path / "a.mp4", COUNTING)
    frames = list(fa.read_video(path, start=0.2, end=0.68, every=4))
    assert [(frame.index, shown(frame), frame.time) for frame in frames] == [
        (5, 5, 0.2),
        (9, 9, 0.36),
        (13, 13, 0.52),
    ]
    assert "the last is at 1.160 s" in read_all(path, start=5)[1]
    assert "start < end" in read_all(path, start=1, end=1)[1]


def test_a_bad_packet_costs_only_its_frame(tmp_path):
    path = write_video(tmp_path / "a.mp4", COUNTING)
    with av.open(path) as container:
        place = next(
            packet.pos for packet in container.demux() if packet.pts * packet.time_base == Fraction(19, 25)
        )
    data = bytearray(path.read_bytes())
    data[place : place + 8] = b"\xff" * 8
    path.write_bytes(data)
    frames, error = read_all(path)
    assert [frame.index for frame in frames] == [*range(19), *range(20, 30)]
    assert shown(frames[-1]) == 29 and "at 0.76 s: 1 frame is lost" in error
    assert read_all(path, start=0.9)[1] is None


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.flv"])
def test_a_truncated_file_gives_its_frames_and_says_so(name, tmp_path):
    path = write_video(tmp_path / name, COUNTING, movflags="faststart")
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    for _ in range(2):  # FFmpeg drops a message that it has just given
        frames, error = read_all(path)
        assert 10 < len(frames) < 25 and "damaged or truncated" in error


def test_an_unreadable_video_is_named_and_the_rest_are_done(cli, scene, tmp_path):
    (tmp_path / "cut.mp4").write_bytes(write_video(tmp_path / "clip.mp4", [scene]).read_bytes()[:2000])
    status, out, err = cli(*PREDICT, tmp_path)
    assert (status, len(rows(out))) == (1, 1) and "cut.mp4: not a video" in err[-1]


@pytest.mark.parametrize(
    ("matrix", "turn"),
    [
        ((0, 1, -1, 0), lambda x: np.rot90(x, -1)),
        ((-1, 0, 0, -1), lambda x: x[::-1, ::-1]),
        ((-1, 0, 0, 1), np.fliplr),
    ],
)
def test_frames_are_turned_as_a_player_shows_them(matrix, turn, scene, tmp_path):
    path = write_video(tmp_path / "a.mp4", [scene])
    data, (a, b, c, d) = bytearray(path.read_bytes()), np.multiply(matrix, 2**16)
    place = data.index(b"tkhd") + 44
    data[place : place + 36] = np.array([a, b, 0, c, d, 0, 0, 0, 2**30], ">i4").tobytes()
    path.write_bytes(data)
    assert np.abs(next(fa.read_video(path)).pixels - turn(scene).astype(int)).mean() < 5


def tone_start(container):
    frames = list(container.decode(audio=0))
    samples = np.concatenate([frame.to_ndarray()[0] for frame in frames])
    return frames[0].time + np.argmax(np.abs(samples) > 0.2) / frames[0].sample_rate


def test_a_drawing_keeps_the_timing_the_sound_and_the_pixels_shape(cli, scene, tmp_path):
    times, narrow = (
        [0, 0.04, 0.08, 0.6, 0.64, 1.2],
        cv2.resize(scene, (171, 219), interpolation=cv2.INTER_AREA),
    )
    path = write_video(tmp_path / "a.mp4", [narrow] * 6, times, sound=3, aspect=Fraction(3, 2))
    status, out, _ = cli(*PREDICT, path, "--draw", tmp_path, "--crops", tmp_path / "chips")
    assert status == 0 and [row["time"] for row in rows(out)] == times
    row = rows(out)[0]
    assert distance(pupils(row["points"]), PORTRAIT_PUPILS / [3, 2]) < 2.5
    eyes_in_chip = np.c_[pupils(row["points"]), [1, 1]] @ np.transpose(row["crop_transform"])
    assert distance(eyes_in_chip, [[38, 52], [74, 52]]) < 3

    drawing = tmp_path / "a.landmarks.mp4"
    frames = list(fa.read_video(drawing))
    assert [frame.time for frame in frames] == times and frames[0].pixel_aspect == Fraction(3, 2)
    assert drawing.read_bytes().index(b"moov") < drawing.read_bytes().index(b"mdat")
    with av.open(drawing) as container:
        video, audio = container.streams
        assert (video.codec_context.name, video.format.name, audio.codec_context.name) == (
            "h264",
            "yuv420p",
            "aac",
        )
        assert_allclose([tone_start(container), float(audio.duration * audio.time_base)], [1, 3], atol=0.07)

    assert cli(*PREDICT, tmp_path / "a.mp4", "--draw", tmp_path, "--start=0.6", "--end=1.5")[0] == 0
    assert [frame.time for frame in fa.read_video(drawing)] == [0, 0.04, 0.6]
    with av.open(drawing) as container:
        assert_allclose([tone_start(container), container.duration / 1e6], [0.4, 0.9], atol=0.07)


def test_a_drawing_shows_the_track_number(scene):
    (face,) = fa.align(scene, "sdm")
    plain, one, two = (fa.draw(scene, [fa.Face(**vars(face) | {"track": track})]) for track in (None, 1, 2))
    assert (plain != one).any() and (one != two).any()


def test_the_csv_has_named_columns_and_training_reads_it(cli, scene, tmp_path):
    path = write_video(tmp_path / "a.mp4", drifting(scene, 12))
    command = ("predict", path, "--every=3", "--start=0.08")
    lines = rows(cli(*command)[1])
    assert cli(*command, "--out", tmp_path / "faces.csv")[0] == 0
    with (tmp_path / "faces.csv").open(newline="") as file:
        table = list(csv.DictReader(file))
    assert [(row["frame"], row["time"]) for row in lines] == [(2, 0.08), (5, 0.2), (8, 0.32), (11, 0.44)]
    for row, cells, face in zip(lines, table, read_faces(tmp_path, "train"), strict=True):
        names = "frame track time confidence box_x0 box_y0 box_x1 box_y1 yaw pitch roll occlusion_67"
        expected = [*map(row.get, names.split()[:4]), *row["box"], *row["pose"], row["occlusion"][67]]
        assert [float(cells[name]) for name in names.split()] == expected
        p = np.array(row["points"])
        ratio = (distance(p[37], p[41]) + distance(p[38], p[40])) / (2 * distance(p[36], p[39]))
        assert float(cells["left_eye_opening"]) == pytest.approx(ratio, abs=1e-3)
        assert float(cells["mouth_opening"]) < 0.1 < float(cells["right_eye_opening"])
        assert_allclose([*face.points.ravel(), *face.box], [*p.ravel(), *row["box"]])
        assert np.abs(face.still.read(True) - np.roll(scene, row["frame"], 1).astype(int)).mean() < 5
    assert cli("inspect", tmp_path / "faces.csv", "--sheet", tmp_path / "sheet.png")[0] == 0


@pytest.mark.parametrize("size", [29, 49, 68, 98])
def test_the_openings_mirror_one_another(size):
    scheme, found = BUILT_IN[size], apertures(BUILT_IN[size])
    for name, other in (("left_eye", "right_eye"), ("mouth", "mouth")):
        for points, mirrored in zip(found[name], found[other], strict=True):
            assert {scheme.mirror[point] for point in points} == set(mirrored)


@pytest.mark.parametrize(
    ("name", "status", "frames"),
    [("bad_packet.mp4", 1, 55), ("trimmed.mp4", 0, 31), ("long_sound.mkv", 0, 56), ("camcorder.MTS", 0, 56)],
)
def test_the_videos_that_went_wrong(name, status, frames, cli, shared, tmp_path):
    result = cli("predict", shared / "hard_inputs/videos" / name, "--draw", tmp_path)
    assert (result[0], len(rows(result[1])), len(result[2])) == (status, 2 * frames, status)
    assert len(list(fa.read_video(*tmp_path.iterdir()))) == frames
