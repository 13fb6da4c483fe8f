"""The work of `predict`: aligning its inputs in turn. A bad one is named, and the rest are still done."""

import collections
import contextlib
import dataclasses
import errno
import functools
import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from facealign_jax.cli.destination import Destination
from facealign_jax.cli.inputs import Input
from facealign_jax.cli.outputs import (
    Csv,
    FaceRow,
    JsonLines,
    OutputNames,
    check_own,
    face_label,
    write_image,
    write_pts,
)
from facealign_jax.core.drafts import remove_drafts_of
from facealign_jax.core.errors import InputError, describe
from facealign_jax.core.geometry.schemes import Scheme
from facealign_jax.data.images import read_pages
from facealign_jax.data.stills import Still
from facealign_jax.data.video import DamagedVideo, Frame, read_video
from facealign_jax.model.prediction import Model
from facealign_jax.photos.align import PhotoResult, align, align_by_face
from facealign_jax.photos.cutouts import Face
from facealign_jax.photos.drawing import chip, draw
from facealign_jax.photos.tracker import Tracker

# A photo is decoded in colour only if a chip or a drawing needs it.
LazyPixels = Callable[[], np.ndarray]

# After these, every further file would fail too.
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

# An interrupted video is taken up at most this many frames before where it stopped.
_CHECKPOINT_FRAMES = 100

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class JobOptions:
    detector: str
    min_face: float
    min_confidence: float
    smooth: bool
    start: float
    end: float | None
    every: int
    crop_size: int
    crop_convention: str
    draw: Path | None
    pts: Path | None
    crops: Path | None

    @property
    def detection(self) -> dict[str, Any]:
        """Gives the options that `align` and `Tracker` share."""
        return {"detector": self.detector, "min_face": self.min_face, "min_confidence": self.min_confidence}


@dataclasses.dataclass
class Writer:
    """`errors` has a message for each thing that has gone wrong, and `written` the files since the last `mark`."""

    options: JobOptions
    scheme: Scheme
    names: OutputNames
    row_format: JsonLines | Csv
    destination: Destination
    errors: list[str] = dataclasses.field(default_factory=list)
    written: list[Path] = dataclasses.field(default_factory=list)

    def faces(
        self, still: Still, faces: dict[int, Face], square: LazyPixels, pixel_aspect: float = 1
    ) -> None:
        """Writes a picture's faces, by their numbers in it. `square` gives the picture with square pixels."""
        rows = {face_label(n, face.track): FaceRow(still, face, pixel_aspect) for n, face in faces.items()}
        if folder := self.options.crops:
            for label, row in rows.items():
                with self.noting_errors():
                    rows[label] = self._with_chip(row, self.names.chip(folder, still, label), square())
        self.destination.write(b"".join(map(self.row_format.line, rows.values())))
        if folder := self.options.pts:
            # If the first face's file is an annotation, no prediction is put beside it as a further face.
            with self.noting_errors():
                for label, row in rows.items():
                    write_pts(path := self.names.pts(folder, still, label), row.face.points)
                    self.written.append(path)

    def drawing(self, still: Still, faces: list[Face], pixels: LazyPixels) -> None:
        if self.options.draw and faces:
            with self.noting_errors():
                write_image(path := self.names.drawing(self.options.draw, still), draw(pixels(), faces))
                self.written.append(path)

    @contextlib.contextmanager
    def drawing_video(self, folder: Path, video: Path) -> Iterator[Callable[[Frame, list[Face]], None]]:
        """Gives a function that adds a frame with its faces."""
        from facealign_jax.data.video_writer import writing_video  # PyAV is slow to import

        check_own(path := self.names.drawing(folder, Still(video)))
        remove_drafts_of(path)
        with writing_video(path, video, self.options.start, self.options.end) as add:
            yield lambda frame, faces: add(dataclasses.replace(frame, pixels=draw(frame, faces)))
        self.written.append(path)

    def mark(self, index: int, errors: list[str], state: Any = None) -> None:
        """Records how far an input has come, with the files that a resumed run must still find."""
        self.destination.mark(index, errors, self.written, state)
        self.written = []

    @contextlib.contextmanager
    def noting_errors(self) -> Iterator[None]:
        """Notes what concerns one file, and goes on. A full disk, or a failure to write rows, stops the run."""
        try:
            yield
        except InputError as error:
            self.note(describe(error))
        except OSError as error:
            if error.errno in _NO_ROOM or error.filename in (None, self.destination.name):
                raise
            self.note(describe(error))

    def note(self, error: str) -> None:
        self.errors.append(error)
        log.error("facealign: %s", error)

    def _with_chip(self, row: FaceRow, path: Path, square: np.ndarray) -> FaceRow:
        stretch = np.array([[row.pixel_aspect, 0, (row.pixel_aspect - 1) / 2], [0, 1, 0], [0, 0, 1]])
        points = row.face.points * stretch.diagonal()[:2] + stretch[:2, 2]
        size, convention = self.options.crop_size, self.options.crop_convention
        pixels, transform = chip(square, points, size, self.scheme, convention)
        write_image(path, pixels)
        self.written.append(path)
        return row._replace(crop=(path, transform @ stretch))


class Job:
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
        stills = [each.still for each in photos]
        return align_by_face(stills, self._model, boxes=boxes, **self._options.detection)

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
        tracker = Tracker(self._model, smooth=options.smooth, **options.detection)
        last_done, has_faces = -1, False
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
