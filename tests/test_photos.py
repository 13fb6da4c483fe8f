import contextlib
import functools
import http.server
import shutil
import threading

import cv2
import numpy as np
import pytest
from helpers import PORTRAIT, PORTRAIT_BOX, PORTRAIT_PUPILS, distance, pupils
from numpy.testing import assert_allclose

import facealign_jax as fa
from facealign_jax.photos import cutouts, detectors, drawing


def test_aligns_a_path_or_any_array(detector, portrait):
    for photo in (PORTRAIT, str(PORTRAIT), portrait, portrait / 255, portrait[..., 1]):
        (face,) = fa.align(photo, "sdm", detector)
        assert distance(pupils(face.points), PORTRAIT_PUPILS) < 4


@pytest.mark.parametrize("shape", [(200, 300), (1, 1), (3, 5000, 3)])
def test_no_face_gives_an_empty_list(detector, shape):
    assert fa.align(np.full(shape, 90, "u1"), "sdm", detector) == []


@pytest.mark.parametrize("scale", [0.25, 9])
def test_finds_a_small_and_a_huge_face(detector, portrait, scale):
    (face,) = fa.align(
        cv2.resize(portrait, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA), "sdm", detector
    )
    assert distance(pupils(face.points + 0.5) / scale - 0.5, PORTRAIT_PUPILS) < 4 + 0.5 / scale


def test_finds_a_close_up(detector, portrait):
    assert len(fa.align(cv2.resize(portrait[105:345, 160:370], None, fx=6, fy=6), "sdm", detector)) == 1


@pytest.mark.parametrize("side", [82, 100])
def test_finds_thirty_small_faces_in_twelve_megapixels(detector, portrait, side):
    """82 px is just over the default `min_face`."""
    small = cv2.resize(portrait, None, fx=side / 184, fy=side / 184, interpolation=cv2.INTER_AREA)
    photo, corners = np.full((3000, 4000, 3), 128, "u1"), np.mgrid[0:3500:641, 0:2700:653].reshape(2, -1).T
    for left, top in corners:
        photo[top : top + len(small), left : left + small.shape[1]] = small
    found = np.array([pupils(face.points).mean(0) for face in fa.align(photo, detector=detector)])
    gaps = np.linalg.norm(found[:, None] - corners - PORTRAIT_PUPILS.mean(0) * side / 184, axis=2)
    assert gaps.shape == (30, 30) and gaps.min(0).max() < 3


@pytest.mark.parametrize("degrees", [45, 90, 180, 230, 270])
def test_a_turned_faces_points_keep_their_meaning(portrait, degrees):
    turn, (upright,) = cv2.getRotationMatrix2D((260, 260), -degrees, 1), fa.align(portrait)
    (face,) = fa.align(cv2.warpAffine(portrait, turn, (520, 520)))
    assert distance(face.points, upright.points @ turn[:, :2].T + turn[:, 2]) < 2 and face.confidence > 0.5
    assert abs((face.pose[2] - upright.pose[2] - degrees + 180) % 360 - 180) < 2


def test_no_size_of_photo_compiles_the_detector_again(portrait):
    def compiled():
        return [
            each._cache_size()
            for each in (detectors._propose, detectors._refine_crops, cutouts._predict_jitted)
        ]

    fa.align(portrait)
    before = compiled()
    photos = portrait[100:377, 140:400], np.tile(portrait, (2, 3, 1)), portrait[::3, ::3, 1]
    assert [len(fa.align(photo)) for photo in photos] == [1, 6, 1] and compiled() == before


def test_host_cropping_agrees_with_predict_and_never_recompiles(portrait):
    model = fa.load("sdm")
    (face,) = fa.align(portrait, model, boxes=[PORTRAIT_BOX])
    assert distance(face.points, fa.predict(model, portrait, PORTRAIT_BOX).points) < 0.1
    compiled = cutouts._predict_jitted._cache_size()
    assert len(fa.align(portrait[:400, :377], model, boxes=[PORTRAIT_BOX] * 3)) == 3
    assert cutouts._predict_jitted._cache_size() == compiled


def test_many_photos_keep_their_order_across_batches(portrait):
    counts = [1, 0, 40, 2, 30]
    boxes = [[PORTRAIT_BOX - [shift, 0, shift, 0]] * count for shift, count in enumerate(counts)]
    photos = [portrait[:, shift:] for shift in range(5)]
    first, missing, *others = fa.align_many(
        [photos[0], "gone.jpg", *photos[1:]], "sdm", boxes=[boxes[0], [], *boxes[1:]]
    )
    assert isinstance(missing, fa.InputError)
    assert [len(faces) for faces in (first, *others)] == counts
    for shift, faces in enumerate(others, 1):
        for face in faces:
            assert_allclose(face.points + np.array([shift, 0]), first[0].points, atol=0.05)


def test_a_detection_that_is_no_face_is_dropped_but_a_given_box_is_not(portrait, monkeypatch):
    boxes = np.float64([PORTRAIT_BOX, [10, 10, 140, 140], [300, 420, 450, 570]])
    found = fa.Detections(boxes, np.zeros(3), np.full(3, 0.5))
    monkeypatch.setattr(detectors.TiledDetector, "candidates", lambda self, image, min_face: found)
    options = {}, {"min_confidence": 1}, {"boxes": boxes}
    assert [len(fa.align(portrait, **each)) for each in options] == [1, 0, 3]


def test_hidden_points_are_drawn_in_another_colour():
    face = fa.Face(
        np.float32([0, 0, 300, 300]),
        np.float32([[10, 10], [30, 10]]),
        1.0,
        np.float32([0.1, 0.9]),
        np.zeros(3),
    )
    picture = fa.draw(np.zeros((20, 40), "u1"), [face])
    assert (tuple(picture[10, 10]), tuple(picture[10, 30])) == (drawing.VISIBLE, drawing.HIDDEN)


class TestFetchingYuNet:
    @pytest.fixture
    def hub(self, tmp_path, monkeypatch):
        """A local stand-in for the model hub. `file` is what it serves, once `answering` is set."""

        class Handler(http.server.SimpleHTTPRequestHandler):
            def do_GET(self):
                server.requests += 1
                server.answering.wait(20)
                with contextlib.suppress(OSError):
                    super().do_GET()

        server = http.server.ThreadingHTTPServer(
            ("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path)
        )
        server.requests, server.answering = 0, threading.Event()
        server.answering.set()
        server.file = tmp_path / "opencv/face_detection_yunet/resolve/main" / detectors.YUNET_FILE
        server.file.parent.mkdir(parents=True)
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(detectors, "user_cache", lambda: tmp_path / "cache")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.answering.set()
        server.shutdown()
        server.server_close()

    def test_fetches_once_and_mends_a_damaged_copy(self, hub, yunet):
        shutil.copy(yunet, hub.file)
        cached = detectors.fetch_yunet()
        assert detectors.fetch_yunet() == cached and hub.requests == 1
        cached.write_bytes(b"damaged")
        assert detectors.fetch_yunet().read_bytes() == yunet.read_bytes()

    def test_refuses_other_bytes(self, hub, tmp_path):
        hub.file.write_bytes(b"not YuNet")
        with pytest.raises(fa.InputError, match="not the right file"):
            detectors.fetch_yunet()
        assert not list((tmp_path / "cache").iterdir())

    def test_gives_up_on_a_silent_server(self, hub, monkeypatch):
        hub.answering.clear()
        monkeypatch.setattr(detectors, "_TIMEOUT_SECONDS", 0.3)
        with pytest.raises(fa.InputError, match=r"can't be fetched .*Timeout"):
            detectors.fetch_yunet()

    def test_the_default_asks_for_nothing(self, hub, scene):
        assert len(fa.align(scene)) == 1 and hub.requests == 0
