import cv2
import numpy as np
import pytest
from helpers import PORTRAIT_BOX, distance, rows

import facealign_jax as fa
from facealign_jax.data.images import read_image
from facealign_jax.photos.tracks import Steadied


def jitter(shapes):
    return distance(shapes[1:], shapes[:-1])


@pytest.mark.parametrize("frames", [100, pytest.param(1000, marks=pytest.mark.slow)])
def test_a_still_face_is_steady_and_does_not_drift(scene, frames):
    rng, tracker = np.random.default_rng(0), fa.Tracker()
    noisy = [
        (scene[..., 1] + rng.normal(0, 5, scene.shape[:2])).clip(0, 255).astype("u1") for _ in range(frames)
    ]
    tracked = np.array([face.points for (face,) in map(tracker, noisy)])
    alone = np.array([fa.align(frame, boxes=[PORTRAIT_BOX / 2])[0].points for frame in noisy[:30]])
    assert jitter(tracked) < jitter(alone) / 3
    assert distance(tracked[-20:].mean(0), tracked[30:50].mean(0)) < 0.2
    assert distance(tracked[-20:].mean(0), alone.mean(0)) < 1


@pytest.mark.parametrize("speed", [0.02, 0.1, 0.3, 1, 5])
def test_smoothing_lags_by_under_a_hundredth_of_the_face(speed, portrait_points):
    shown = Steadied.at(points := portrait_points * 100 / 185)
    for _ in range(60):
        points = points + np.array([speed, 0])
        shown = shown.toward(points)
        assert distance(shown.points, points) < 1


def test_a_face_is_followed_dropped_and_found_again_under_its_number(scene):
    tracker, both = fa.Tracker(), np.hstack([scene, scene])
    alone = np.hstack([scene, 0 * scene])
    frames = (
        [alone] * 2 + [0 * both] * 3 + [np.roll(alone, 4 * step, axis=1) for step in range(4)] + [both] * 3
    )
    seen = [tracker(frame) for frame in frames]
    assert [[face.track for face in faces] for faces in seen] == [[0]] * 2 + [[]] * 3 + [[0]] * 5 + [
        [0, 1]
    ] * 2
    assert distance(seen[8][0].points - np.array([12, 0]), seen[0][0].points) < 1


def test_a_track_follows_a_head_through_a_full_turn(scene):
    tracker, (upright,) = fa.Tracker(), fa.align(scene)
    for degrees in range(0, 361, 10):
        turn = cv2.getRotationMatrix2D((130, 115), degrees, 1)
        (face,) = tracker(cv2.warpAffine(scene, turn, (260, 230)))
        assert face.track == 0 and distance(face.points, upright.points @ turn[:, :2].T + turn[:, 2]) < 2


def test_two_heads_give_two_tracks_through_every_frame(cli, shared, detector):
    status, out, _ = cli("predict", shared / "video/two_faces.mp4", "--detector", detector)
    assert status == 0
    assert [(row["frame"], row["track"]) for row in rows(out)] == [(f, t) for f in range(56) for t in (0, 1)]


def with_heads(background, *heads):
    """Pastes the oval of each `(scene, x)`, the last in front."""
    frame, oval = background.copy(), np.zeros((220, 256), "u1")
    cv2.ellipse(oval, (132, 112), (58, 76), 0, 0, 360, 1, -1)
    rows, columns = oval.nonzero()
    for picture, x in heads:
        frame[rows, columns + round(x) - 132] = picture[rows, columns]
    return frame


def clutter(seed, width=256):
    return cv2.resize(np.random.default_rng(seed).integers(0, 256, (14, width // 16, 3), "u1"), (width, 220))


def numbers(frames):
    tracker = fa.Tracker()
    return [[face.track for face in tracker(frame)] for frame in frames]


@pytest.mark.parametrize("bars", [0, 60])
def test_a_cut_ends_a_track_though_the_face_stays(scene, bars):
    shots = [
        np.pad(with_heads(clutter(seed, 512), (scene, 200)), ((bars, bars), (0, 0), (0, 0)))
        for seed in (0, 1)
    ]
    assert numbers([shots[0]] * 2 + [shots[1]] * 2) == [[0], [0], [1], [1]]


def test_a_pan_a_flash_and_a_passing_occluder_end_no_track(scene):
    wide = with_heads(clutter(0, 512), (scene, 250))
    covered = wide.copy()
    covered[125:170, 200:250] = 200
    frames = [wide[:, :400], wide[:, 25:425], wide[:, 25:425] // 2, wide[:, 50:450], covered[:, 50:450]]
    assert numbers([*frames, wide[:, 50:450]]) == [[0]] * 6


@pytest.mark.parametrize("absence", [0, 3])
def test_someone_else_in_the_same_place_gets_a_new_number(scene, absence):
    room = clutter(0, 512)
    stranger = np.roll(scene[:, ::-1, ::-1], 8, axis=1)
    frames = [with_heads(room, (scene, 200))] * 2 + [room] * absence + [with_heads(room, (stranger, 200))]
    assert numbers(frames) == [[0]] * 2 + [[]] * absence + [[1]]


@pytest.mark.parametrize("front", [0, 1])
def test_twins_keep_their_numbers_through_a_crossing(scene, front):
    tracker, room = fa.Tracker(), np.full((220, 520, 3), 110, "u1")
    seen = [
        tracker(with_heads(room, *[(scene, x), (scene, 520 - x)][:: 1 if front else -1]))
        for x in np.linspace(90, 430, 36)
    ]
    before, after = (
        [face.track for face in sorted(faces, key=lambda f: f.box[0])] for faces in (seen[0], seen[-1])
    )
    assert len(before) == 2 and after == before[::-1]


@pytest.mark.long
def test_the_real_cut_and_crossing(shared, detector):
    def left_to_right(name):
        tracker, frames = fa.Tracker(detector=detector), fa.read_video(shared / "hard_inputs/videos" / name)
        return [[face.track for face in sorted(tracker(frame), key=lambda f: f.box[0])] for frame in frames]

    cut = left_to_right("cut.mp4")
    assert all(cut[:10]) and set().union(*cut[:10]).isdisjoint(set().union(*cut[10:]))
    crossing = left_to_right("crossing.mp4")
    assert all(cut) and len(crossing[0]) == 2 and crossing[-1] == crossing[0][::-1]


@pytest.mark.parametrize("rate", [15, 30, 60])
@pytest.mark.parametrize("size", [60, 185, 600])
def test_smoothing_keeps_nine_tenths_of_a_small_sway(size, rate, portrait_points):
    times = np.arange(3 * rate) / rate
    shown, places = Steadied.at(still := portrait_points * size / 185), []
    for shift in 1.5 * np.sin(4 * np.pi * times):
        shown = shown.toward(still + np.array([shift, 0]))
        places.append((shown.points - still)[:, 0].mean())
    in_phase = 2 * np.mean((places * np.sin(4 * np.pi * times))[rate:])
    assert in_phase > 0.9 * 1.5


def test_new_faces_are_looked_for_by_the_clock(scene):
    tracker, both = fa.Tracker(), np.hstack([scene, scene])
    alone = np.hstack([scene, 0 * scene])
    seen = [
        tracker(fa.Frame(30 * i, i, 1 / 30, pixels)) for i, pixels in enumerate([alone, alone, both, alone])
    ]
    assert list(map(len, seen)) == [1, 1, 2, 1]


@pytest.mark.parametrize(("absence", "track"), [(4, 0), (6, 1)])
def test_a_lost_face_is_remembered_by_the_videos_frames(absence, track, scene):
    tracker = fa.Tracker()
    for step, pixels in enumerate([scene, *[0 * scene] * absence, scene]):
        faces = tracker(fa.Frame(30 * step, step, 1 / 30, pixels))
    assert [face.track for face in faces] == [track]


@pytest.mark.parametrize(
    "after", [(0, 2, 3, 4, 5), (6, 0, 1, 2, 3, 4), (5, 4, 3, 2, 1, 0), (0, 6, 2, 3, 4, 5)]
)
def test_no_track_passes_to_another_person_when_a_calls_tiles_move(after, shared):
    """All sit in one studio's light, and so look much alike."""
    tiles = [
        cv2.resize(read_image(path, True), (200, 200))
        for path in sorted(shared.glob("london/train/*.jpg"))[:7]
    ]
    tracker, pairs = fa.Tracker(), set()
    for people in [range(6)] * 12 + [after] * 3:
        grid = np.hstack([tiles[person] for person in people] + [0 * tiles[0]] * (6 - len(people)))
        pairs |= {(face.track, people[int(face.points[30, 0] // 200)]) for face in tracker(grid)}
    assert len(pairs) == len({track for track, _ in pairs}) == len({*range(6), *after})
