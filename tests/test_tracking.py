import cv2
import numpy as np
import pytest
from facealign_jax.photos.tracking import steady
from facealign_jax.photos.video import Video, writing_video
from helpers import PORTRAIT_BOX, distance, rows

import facealign_jax as fa


@pytest.fixture(scope="module")
def scene(portrait):
    """The face is 92 px wide."""
    return cv2.resize(portrait[:440], None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


def jitter(shapes):
    return distance(shapes[1:], shapes[:-1])


@pytest.mark.parametrize("frames", [100, pytest.param(1000, marks=pytest.mark.slow)])
def test_a_still_face_is_steady_and_does_not_drift(scene, frames):
    rng, tracker = np.random.default_rng(0), fa.Tracker(detector="haar")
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
    shown = points = portrait_points * 100 / 185
    for _ in range(60):
        points = points + np.array([speed, 0])
        shown = steady(shown, points)
        assert distance(shown, points) < 1


def test_a_face_is_followed_dropped_and_found_again_under_its_number(scene):
    tracker, both = fa.Tracker(detector="haar"), np.hstack([scene, scene])
    alone = np.hstack([scene, 0 * scene])
    frames = (
        [alone] * 2 + [0 * both] * 3 + [np.roll(alone, 4 * step, axis=1) for step in range(4)] + [both] * 3
    )
    seen = [tracker(frame) for frame in frames]
    assert [[face.track for face in faces] for faces in seen] == [[0]] * 2 + [[]] * 3 + [[0]] * 5 + [
        [0, 1]
    ] * 2
    assert distance(seen[8][0].points - np.array([12, 0]), seen[0][0].points) < 1


def test_two_heads_give_two_tracks_through_every_frame(cli, shared, tmp_path):
    detector = next((shared / "detector").glob("*.onnx"))
    status, out, _ = cli(
        "predict", shared / "video/two_faces.mp4", "--detector", detector, "--draw", tmp_path
    )
    assert status == 0
    assert [(row["frame"], row["track"]) for row in rows(out)] == [(f, t) for f in range(56) for t in (0, 1)]
    assert sum(1 for _ in Video(tmp_path / "two_faces.landmarks.mp4")) == 56


def test_a_truncated_video_is_named(cli, scene, tmp_path):
    with writing_video(tmp_path / "clip.mp4", 25) as add:
        add(scene)
    (tmp_path / "cut.mp4").write_bytes((tmp_path / "clip.mp4").read_bytes()[:2000])
    status, out, err = cli("predict", tmp_path / "cut.mp4", tmp_path / "clip.mp4", "--detector", "haar")
    assert (status, len(rows(out))) == (1, 1) and "cut.mp4: not a video" in err[-1]
