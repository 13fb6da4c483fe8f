"""Aligning a list of inputs, and writing their rows, drawings, chips and `.pts` files."""

import contextlib
import dataclasses
import errno
import functools
import logging
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from facealign_jax.errors import InputError, describe
from facealign_jax.files import remove_drafts_of
from facealign_jax.jobs.destination import Destination
from facealign_jax.jobs.inputs import Input
from facealign_jax.jobs.outputs import OutputNames, face_label, write_image, write_pts
from facealign_jax.jobs.rows import Csv, JsonLines, Row
from facealign_jax.media.images import read_pages
from facealign_jax.media.stills import Still
from facealign_jax.media.video import DamagedVideo, Frame, read_video
from facealign_jax.methods.model import Model
from facealign_jax.photos.align import align, align_by_face
from facealign_jax.photos.chips import chip
from facealign_jax.photos.cutouts import Face
from facealign_jax.photos.drawing import draw
from facealign_jax.tracking.tracker import Tracker

# An interrupted video is taken up at most this many frames before where it stopped.
_CHECKPOINT_FRAMES = 100
# After these, every further file would fail too.
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Options:
    """The flags of `facealign predict` that shape its results."""

    detector: str
    min_face: float
    min_confidence: float
    smooth: bool
    start: float
    end: float | None
    every: int
    crop_size: int
    draw: Path | None
    pts: Path | None
    crops: Path | None


class Job:
    """One run of `predict`. A bad input is named, and the rest are still done."""

    def __init__(
        self,
        model: Model,
        inputs: list[Input],
        options: Options,
        row_format: JsonLines | Csv,
        destination: Destination,
        check_signals: Callable[[], None],
    ) -> None:
        self._model, self._inputs, self._options = model, inputs, options
        self._format, self._destination, self._check_signals = row_format, destination, check_signals
        self._names = OutputNames([each.still.path for each in inputs])
        self._limits: dict[str, Any] = {
            "min_face": options.min_face,
            "min_confidence": options.min_confidence,
        }
        self._errors: list[str] = []
        self._boxes: dict[Still, list[Input]] = {}
        for each in inputs:
            self._boxes.setdefault(each.still, []).append(each)

    def run(self) -> bool:
        """Does the inputs that the destination doesn't have yet, and returns whether all were good."""
        done, errors, state = self._destination.progress
        for error in errors:
            log.error("facealign: %s", error)
        is_good, inputs = not errors, self._inputs[done:]
        aligned = self._aligned([each for each in inputs if each.kind == "photo"])
        for index, each in enumerate(tqdm(inputs, unit="file", leave=False, disable=None), done):
            self._errors = []
            faces = next(aligned) if each.kind == "photo" else []
            with self._noting_errors():
                if each.kind == "video":
                    self._video(index, each.still.path, state if index == done else None)
                elif each.kind == "pages":
                    self._pages(each.still.path)
                else:
                    self._photo(each, faces)
            self._destination.mark(index, self._errors)
            is_good &= not self._errors
            self._check_signals()
        return is_good

    def _aligned(self, photos: list[Input]) -> Iterator[list[Face | InputError] | InputError]:
        boxes = [each.boxes for each in photos] if any(each.boxes for each in photos) else None
        stills = [each.still for each in photos]
        return align_by_face(stills, self._model, self._options.detector, boxes, **self._limits)

    def _photo(self, photo: Input, results: list[Face | InputError] | InputError) -> None:
        if isinstance(results, InputError):
            raise InputError(f"{photo.lines[0]}: {results}") if photo.lines else results
        faces = {}
        for index, result in enumerate(results):
            if isinstance(result, InputError):
                self._note(InputError(f"{photo.lines[index]}: {result}"))
            else:
                faces[photo.numbers[index] if photo.boxes else index] = result
        if not results:
            log.warning("%s: no face found", photo.still)
        pixels = functools.cache(lambda: photo.still.read(colour=True))
        self._write(photo.still, faces, pixels)
        runs = self._boxes[photo.still]
        if self._options.draw and photo is runs[-1]:
            # The earlier rows of this photo are not held, so they are aligned again.
            earlier = (
                [face for found in self._aligned(runs[:-1]) for face in _faces_in(found)] if runs[1:] else []
            )
            self._draw(photo.still, [*earlier, *faces.values()], pixels)

    def _pages(self, path: Path) -> None:
        for page, pixels in read_pages(path):
            still, faces = (
                Still(path, page),
                align(pixels, self._model, self._options.detector, **self._limits),
            )
            if not faces:
                log.warning("%s: no face found", still)
            self._write(still, dict(enumerate(faces)), pixels.view)
            self._draw(still, faces, pixels.view)
            self._check_signals()

    def _video(self, index: int, path: Path, state: dict[str, Any] | None) -> None:
        options, last_done = self._options, state["frame"] if state else -1
        tracker = Tracker(self._model, options.detector, smooth=options.smooth, **self._limits)
        if state:
            tracker.restore(state["tracker"])
        has_faces = bool(state and state["has_faces"])
        frames = self._past_damage(read_video(path, options.start, options.end, options.every))
        with contextlib.ExitStack() as stack:
            add_frame = None
            for count, frame in enumerate(tqdm(frames, unit="frame", leave=False, disable=None), 1):
                self._check_signals()
                if frame.index <= last_done:
                    continue
                faces = tracker(frame)
                has_faces |= bool(faces)
                still, square = (
                    Still(path, frame.index, frame.time),
                    functools.cache(frame.with_square_pixels),
                )
                self._write(still, dict(enumerate(faces)), square, float(frame.pixel_aspect))
                if options.draw and count == 1:
                    with self._noting_errors():
                        add_frame = stack.enter_context(self._drawing_video(options.draw, path))
                if add_frame:
                    add_frame(dataclasses.replace(frame, pixels=draw(frame, faces)))
                # A drawing can't be continued, and a resumed run would not repeat an error.
                if not (options.draw or self._errors or count % _CHECKPOINT_FRAMES):
                    state = {"frame": frame.index, "tracker": tracker.state(), "has_faces": has_faces}
                    self._destination.mark(index, [], state)
        if not has_faces:
            log.warning("%s: no face found", path)

    def _drawing_video(
        self, folder: Path, path: Path
    ) -> contextlib.AbstractContextManager[Callable[[Frame], None]]:
        from facealign_jax.media.video_writer import writing_video  # PyAV is slow to import

        drawing = self._names.drawing(folder, Still(path))
        remove_drafts_of(drawing)
        return writing_video(drawing, path, self._options.start, self._options.end)

    def _past_damage(self, frames: Iterable[Frame]) -> Iterator[Frame]:
        """Notes the damage and ends as usual, so that the drawing is finished."""
        try:
            yield from frames
        except DamagedVideo as error:
            self._note(error)

    def _write(
        self, still: Still, faces: dict[int, Face], square: Callable[[], np.ndarray], aspect: float = 1
    ) -> None:
        """Writes the rows, chips and `.pts` files of one picture. `square` gives it with square pixels."""
        options, lines = self._options, []
        stretch = np.array([[aspect, 0, (aspect - 1) / 2], [0, 1, 0], [0, 0, 1]])
        for number, face in faces.items():
            row, label = Row(still, face, aspect), face_label(number, face.track)
            if options.crops:
                with self._noting_errors():
                    path = self._names.chip(options.crops, still, label)
                    points = face.points * stretch.diagonal()[:2] + stretch[:2, 2]
                    pixels, transform = chip(square(), points, options.crop_size, self._model.scheme)
                    write_image(path, pixels)
                    row = row._replace(crop=(path, transform @ stretch))
            lines.append(self._format.line(row))
        self._destination.write(b"".join(lines))
        # If the first face's file is an annotation, predictions must not be put beside it as further faces.
        with self._noting_errors():
            for number, face in faces.items() if options.pts else ():
                assert options.pts
                write_pts(self._names.pts(options.pts, still, face_label(number, face.track)), face.points)

    def _draw(self, still: Still, faces: list[Face], pixels: Callable[[], np.ndarray]) -> None:
        if self._options.draw and faces:
            with self._noting_errors():
                write_image(self._names.drawing(self._options.draw, still), draw(pixels(), faces))

    @contextlib.contextmanager
    def _noting_errors(self) -> Iterator[None]:
        """Names what concerns one file, and goes on. A full disk or a closed pipe stops the run."""
        try:
            yield
        except InputError as error:
            self._note(error)
        except OSError as error:
            if error.errno in _NO_ROOM or not error.filename or error.filename == self._destination.name:
                raise
            self._note(error)

    def _note(self, error: InputError | OSError) -> None:
        self._errors.append(describe(error))
        log.error("facealign: %s", self._errors[-1])


def _faces_in(results: list[Face | InputError] | InputError) -> list[Face]:
    return [] if isinstance(results, InputError) else [face for face in results if isinstance(face, Face)]
