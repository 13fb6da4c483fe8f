"""Aligning a list of inputs in turn. A bad one is named, and the rest are still done."""

import collections
import contextlib
import functools
import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from tqdm import tqdm

from facealign_jax.errors import InputError
from facealign_jax.jobs.inputs import Input
from facealign_jax.jobs.writer import Writer
from facealign_jax.media.images import read_pages
from facealign_jax.media.stills import Still
from facealign_jax.media.video import DamagedVideo, Frame, read_video
from facealign_jax.methods.model import Model
from facealign_jax.photos.align import PhotoResult, align, align_by_face
from facealign_jax.photos.cutouts import Face
from facealign_jax.tracking.tracker import Tracker

# An interrupted video is taken up at most this many frames before where it stopped.
_CHECKPOINT_FRAMES = 100

log = logging.getLogger(__name__)


class Run:
    """One run of `predict`. It calls `check_signals` wherever it may be stopped."""

    def __init__(
        self, model: Model, inputs: list[Input], writer: Writer, check_signals: Callable[[], None]
    ) -> None:
        self._model, self._inputs, self._writer, self._check_signals = model, inputs, writer, check_signals
        self._options, self._destination = writer.options, writer.destination
        self._by_picture = collections.defaultdict(list)
        for each in inputs:
            self._by_picture[each.still].append(each)

    def finish(self) -> None:
        """Does the inputs that the destination doesn't have yet."""
        done, earlier_errors, state = self._destination.progress
        for error in earlier_errors:
            self._writer.note(error)
        inputs = self._inputs[done:]
        aligned = self._aligned([each for each in inputs if each.kind == "photo"])
        for index, each in enumerate(tqdm(inputs, unit="file", leave=False, disable=None), done):
            errors_before = len(self._writer.errors)
            if each.kind == "photo":
                self._photo(each, next(aligned))
            with self._writer.noting_errors():
                if each.kind == "pages":
                    self._pages(each.still.path)
                if each.kind == "video":
                    self._video(index, each.still.path, state if index == done else None)
            self._writer.mark(index, self._writer.errors[errors_before:])
            self._check_signals()

    def _aligned(self, photos: list[Input]) -> Iterator[PhotoResult]:
        boxes = [each.boxes for each in photos] if any(each.boxes for each in photos) else None
        return align_by_face(
            [each.still for each in photos], self._model, boxes=boxes, **self._options.detection
        )

    def _photo(self, photo: Input, results: PhotoResult) -> None:
        if not results:
            log.warning("%s: no face found", photo.still)
        faces = {}
        for index, result in enumerate(results if isinstance(results, list) else [results]):
            if isinstance(result, InputError):
                self._writer.note(f"{photo.lines[index]}: {result}" if photo.boxes else str(result))
            else:
                faces[photo.numbers[index] if photo.boxes else index] = result
        pixels = functools.partial(photo.still.read, colour=True)
        self._writer.faces(photo.still, faces, functools.cache(pixels))
        *earlier, last = self._by_picture[photo.still]
        if self._options.draw and photo is last:
            self._writer.drawing(photo.still, [*self._again(earlier), *faces.values()], pixels)

    def _again(self, photos: list[Input]) -> Iterator[Face]:
        """The faces of a box file's earlier rows, which are not held in memory."""
        for results in self._aligned(photos) if photos else ():
            if isinstance(results, list):
                yield from (face for face in results if isinstance(face, Face))

    def _pages(self, path: Path) -> None:
        for page, pixels in read_pages(path):
            still, faces = Still(path, page), align(pixels, self._model, **self._options.detection)
            if not faces:
                log.warning("%s: no face found", still)
            self._writer.faces(still, dict(enumerate(faces)), pixels.view)
            self._writer.drawing(still, faces, pixels.view)
            self._check_signals()

    def _video(self, index: int, path: Path, state: dict[str, Any] | None) -> None:
        options, writer, errors_before = self._options, self._writer, len(self._writer.errors)
        tracker, last_done, has_faces = (
            Tracker(self._model, smooth=options.smooth, **options.detection),
            -1,
            False,
        )
        if state:
            tracker.restore(state["tracker"])
            last_done, has_faces = state["frame"], state["has_faces"]
        with contextlib.ExitStack() as stack:
            draw = None
            for count, frame in enumerate(
                tqdm(self._frames(path), unit="frame", leave=False, disable=None), 1
            ):
                self._check_signals()
                if frame.index <= last_done:
                    continue
                faces, still = tracker(frame), Still(path, frame.index, frame.time)
                has_faces |= bool(faces)
                square = functools.cache(frame.with_square_pixels)
                writer.faces(still, dict(enumerate(faces)), square, float(frame.pixel_aspect))
                if options.draw and count == 1:
                    with writer.noting_errors():
                        draw = stack.enter_context(writer.drawing_video(options.draw, path))
                if draw:
                    draw(frame, faces)
                # A drawing can't be continued, and a resumed run would not meet an earlier error again.
                if not (count % _CHECKPOINT_FRAMES or options.draw or writer.errors[errors_before:]):
                    state = {"frame": frame.index, "tracker": tracker.state(), "has_faces": has_faces}
                    writer.mark(index, [], state)
        if not has_faces:
            log.warning("%s: no face found", path)

    def _frames(self, path: Path) -> Iterator[Frame]:
        """Notes any damage and ends as usual, so that the drawing is finished."""
        try:
            yield from read_video(path, self._options.start, self._options.end, self._options.every)
        except DamagedVideo as error:
            self._writer.note(str(error))
