"""Reading videos, their rows, and their drawings."""

import contextlib
import csv
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from helpers import PORTRAIT_PUPILS, PREDICT, distance, pupils, rows, write_video
from numpy.testing import assert_allclose, assert_array_equal

import facealign_jax as fa
from facealign_jax.core.geometry.schemes import BUILT_IN, apertures
from facealign_jax.data.faces import read_faces
from facealign_jax.data.video import read_frame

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
        assert (video.codec_context.name, video.codec_context.pix_fmt, audio.codec_context.name) == (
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
@pytest.mark.long
def test_the_videos_that_went_wrong(name, status, frames, cli, shared, tmp_path):
    result = cli("predict", shared / "hard_inputs/videos" / name, "--draw", tmp_path)
    assert (result[0], len(rows(result[1])), len(result[2])) == (status, 2 * frames, status)
    assert len(list(fa.read_video(*tmp_path.iterdir()))) == frames


def test_tags_need_not_be_utf_8(tmp_path):
    path = write_video(tmp_path / "a.avi", COUNTING)
    path.write_bytes(path.read_bytes().replace(b"Lavf", b"\xe9\xff\xe9f"))
    assert len(list(fa.read_video(path))) == 30


def rewritten(path, *sources, stamp=lambda ticks: ticks, default=None):
    """Copies the sources' packets into a track each, with other time stamps."""
    with av.open(str(path), "w") as container, contextlib.ExitStack() as stack:
        inputs = [stack.enter_context(av.open(str(source))) for source in sources]
        tracks = [container.add_stream_from_template(each.streams.video[0]) for each in inputs]
        if default is not None:
            tracks[default].disposition = av.stream.Disposition.default.value
        for each, track in zip(inputs, tracks, strict=True):
            for packet in each.demux(video=0):
                if packet.size:
                    packet.pts = packet.dts = stamp(packet.pts)
                    packet.stream = track
                    container.mux(packet)
    return path


@pytest.mark.parametrize("repeats", [2, 3])
def test_repeated_time_stamps_do_not_add_up(repeats, tmp_path):
    source = write_video(tmp_path / "a.webm", COUNTING, codec="libvpx")
    path = rewritten(tmp_path / "b.webm", source, stamp=lambda ms: ms - ms % (40 * repeats))
    frames, error = read_all(path)
    times = np.array([frame.time for frame in frames])
    assert error is None and np.all(np.diff(times) > 0)
    assert_allclose(times[::repeats], np.arange(0, 30, repeats) / 25, atol=0.003)
    assert [shown(frames[i]) for i in (12, 13)] == [
        round(read_frame(path, times[i])[:16].mean() / 8) for i in (12, 13)
    ]


def test_joined_recordings_go_on_in_time(tmp_path):
    path = write_video(tmp_path / "a.ts", COUNTING)
    path.write_bytes(2 * path.read_bytes())
    assert_allclose([frame.time for frame in read_all(path)[0]], np.arange(60) / 25, atol=1e-3)


@pytest.mark.parametrize(("name", "previews"), [("a.mp4", 1), ("a.mkv", 5)])
def test_a_preview_track_is_passed_over(name, previews, tmp_path):
    small = write_video(tmp_path / f"small_{name}", [COUNTING[0][::2, ::2]] * previews, codec="mpeg4")
    main = write_video(tmp_path / f"main_{name}", COUNTING, codec="mpeg4")
    assert list(map(shown, fa.read_video(rewritten(tmp_path / name, small, main, default=1)))) == list(
        range(30)
    )


@pytest.mark.parametrize("share", [0.3, 0.45, 0.6, 0.75])
@pytest.mark.parametrize("length", [1 / 12, 1])
@pytest.mark.parametrize(("name", "codec"), [("a.wmv", "wmv2"), ("a.h264", "libx264")])
def test_a_blanked_stretch_is_never_lost_in_silence(name, codec, length, share, tmp_path):
    data = bytearray((path := write_video(tmp_path / name, COUNTING, codec=codec)).read_bytes())
    assert read_all(path)[1] is None
    np.frombuffer(data, "u1")[int(share * len(data)) : int((share + length) * len(data))] = 0
    path.write_bytes(data)
    frames, error = read_all(path)
    assert len(frames) > 3 and "damaged or truncated" in error
    assert name == "a.h264" or ("the rest is lost" in error) == (length == 1)


@pytest.mark.parametrize("size", [(128, 110), (512, 440), (200, 110), (128, 160)])
def test_later_frames_keep_their_proportions_in_the_first_ones_size(size, scene, tmp_path):
    scale = min(256 / size[0], 220 / size[1])
    later = np.zeros((*size[::-1], 3), "u1")
    cv2.circle(later, (size[0] // 2 + 20, size[1] // 2), 30, (255,) * 3, -1)
    parts = [
        write_video(tmp_path / f"{i}.ts", [each] * 10).read_bytes() for i, each in enumerate((scene, later))
    ]
    (path := tmp_path / "a.ts").write_bytes(b"".join(parts))
    frames = read_all(path)[0]
    assert len(frames) == 20 and {frame.pixels.shape for frame in frames} == {scene.shape}
    disc = np.argwhere(frames[-1].pixels[..., 0] > 128)
    assert_allclose(
        [*np.ptp(disc, axis=0), *disc.mean(0)], [60 * scale, 60 * scale, 110, 128 + 20 * scale], atol=2
    )
    assert_array_equal(read_frame(path, frames[-1].time), frames[-1].pixels)


@pytest.mark.skipif(av.ffmpeg_version_info < "8", reason="FFmpeg converts HDR from version 8")
@pytest.mark.parametrize("curve", ["HLG", "PQ"])
def test_hdr_video_has_the_colours_of_an_ordinary_screen(curve, tmp_path):
    """By BT.2100, with white at 203 nits as BT.2408 has it."""
    wanted = (
        np.array([[[200, 90, 70], [70, 160, 90], [210, 170, 140], [110, 110, 110]]])
        .repeat(32, 0)
        .repeat(32, 1)
    )
    to_bt2020 = [[0.6274, 0.0691, 0.0164], [0.3293, 0.9195, 0.0880], [0.0433, 0.0114, 0.8956]]
    nits = 203 * (wanted / 255) ** 2.4 @ to_bt2020
    if curve == "PQ":
        power = (nits / 10_000) ** 0.15930176
        signal = ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    else:
        light = nits / 1000 * (nits / 1000 @ [0.2627, 0.678, 0.0593])[..., None] ** (-0.2 / 1.2)
        signal = np.where(
            light < 1 / 12, np.sqrt(3 * light), 0.17883 * np.log(abs(12 * light - 0.28467)) + 0.55991
        )
    with av.open(str(tmp_path / "a.mkv"), "w") as container:
        video = container.add_stream("ffv1", 25)
        settings = video.codec_context
        settings.height, settings.width, settings.pix_fmt = 32, 128, "gbrp10le"
        settings.color_primaries, settings.color_trc = 9, {"PQ": 16, "HLG": 18}[curve]
        frame = av.VideoFrame.from_ndarray(np.uint16(65535 * signal), "rgb48le")
        container.mux(video.encode(frame) + video.encode(None))
    assert_allclose(next(fa.read_video(tmp_path / "a.mkv")).pixels[16, 16::32], wanted[16, 16::32], atol=12)


@pytest.mark.long
def test_the_timing_tracks_sizes_and_losses_that_went_wrong(cli, shared):
    def run(name, *flags):
        status, out, err = cli("predict", shared / "hard_inputs/videos" / name, *flags)
        return status, rows(out), err

    assert {row["time"] for row in run("repeated_stamps.webm")[1] if row["frame"] == 54} == {4.32}
    whole, resized = run("preview_first.mp4")[1], run("size_changes.webm")[1]
    for found in (whole, resized):
        assert [(row["frame"], row["track"]) for row in found] == [(f, t) for f in range(56) for t in (0, 1)]
    assert distance(*(np.sort([row["box"] for row in found[-2:]], axis=0) for found in (whole, resized))) < 3
    status, found, err = run("unfinished.wmv")
    assert (status, len(found)) == (1, 60) and "the rest is lost" in err[0]
    assert sum(row["track"] == 1 for row in run("enters_late.mp4", "--every=30")[1]) == 8
