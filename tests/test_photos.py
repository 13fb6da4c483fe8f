import contextlib
import functools
import http.server
import shutil
import threading
import xml.etree.ElementTree as ET

import cv2
import numpy as np
import pytest
from helpers import PORTRAIT, PORTRAIT_BOX, PORTRAIT_PUPILS, distance, pupils
from numpy.testing import assert_allclose

import facealign_jax as fa
from facealign_jax.photos import cutouts, detectors, drawing, yunet_weights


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


def test_yunet_finds_a_close_up_and_a_face_of_two_percent(yunet, portrait):
    assert len(fa.align(cv2.resize(portrait[105:345, 160:370], None, fx=6, fy=6), "sdm", yunet)) == 1
    wide = np.full((2000, 3000, 3), 128, "u1")
    wide[900:1100, 1400:1571] = cv2.resize(portrait, (171, 200), interpolation=cv2.INTER_AREA)
    assert len(fa.align(wide, "sdm", yunet)) == 1


def test_yunet_finds_the_faces_in_group_photos(yunet, shared):
    found = 0
    for listing in (shared / "formats/dlib_xml").glob("*.xml"):
        for photo in ET.parse(listing).iter("image"):
            noses = np.array(
                [face.points[30] for face in fa.align(listing.with_name(photo.get("file")), detector=yunet)]
            )
            for box in photo.iter("box"):
                left, top, width, height = (int(box.get(name)) for name in ("left", "top", "width", "height"))
                found += np.all((noses > [left, top]) & (noses < [left + width, top + height]), axis=1).any()
    assert found >= 41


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
    monkeypatch.setattr(detectors.Haar, "__call__", lambda self, image, min_face: boxes)
    assert [
        len(fa.align(portrait, detector="haar", **options))
        for options in ({}, {"min_confidence": 0}, {"boxes": boxes})
    ] == [1, 3, 3]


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


def test_an_opencv_without_the_cascade_loses_only_haar(monkeypatch, portrait):
    monkeypatch.delattr(cv2, "CascadeClassifier")
    with pytest.raises(fa.InputError, match="no Haar cascade"):
        detectors.Haar()
    assert fa.align(portrait, "sdm", boxes=[PORTRAIT_BOX])[0].confidence > 0.5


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
        server.file = tmp_path / "opencv/face_detection_yunet/resolve/main" / yunet_weights.FILE_NAME
        server.file.parent.mkdir(parents=True)
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(yunet_weights, "user_cache", lambda: tmp_path / "cache")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.answering.set()
        server.shutdown()
        server.server_close()

    def test_fetches_once_and_mends_a_damaged_copy(self, hub, yunet):
        shutil.copy(yunet, hub.file)
        cached = yunet_weights.fetch_yunet()
        assert yunet_weights.fetch_yunet() == cached and hub.requests == 1
        cached.write_bytes(b"damaged")
        assert yunet_weights.fetch_yunet().read_bytes() == yunet.read_bytes()

    def test_refuses_other_bytes(self, hub, tmp_path):
        hub.file.write_bytes(b"not YuNet")
        assert yunet_weights.fetch_yunet() is None
        assert not list((tmp_path / "cache").iterdir())

    def test_gives_up_on_a_silent_server_and_does_not_wait_again(self, hub, monkeypatch):
        hub.answering.clear()
        monkeypatch.setattr(yunet_weights, "_PATIENCE_SECONDS", 1)
        assert [yunet_weights.fetch_yunet(), yunet_weights.fetch_yunet(), hub.requests] == [None, None, 1]
