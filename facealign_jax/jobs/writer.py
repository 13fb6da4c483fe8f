"""Writing each picture's rows, chips, `.pts` files and drawing, and noting what fails."""

import contextlib
import dataclasses
import errno
import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from facealign_jax.errors import InputError, describe
from facealign_jax.files import remove_drafts_of
from facealign_jax.geometry.schemes import Scheme
from facealign_jax.jobs.destination import Destination
from facealign_jax.jobs.options import Options
from facealign_jax.jobs.outputs import OutputNames, check_own, face_label, write_image, write_pts
from facealign_jax.jobs.rows import Csv, JsonLines, Row
from facealign_jax.media.stills import Still
from facealign_jax.media.video import Frame
from facealign_jax.photos.chips import chip
from facealign_jax.photos.cutouts import Face
from facealign_jax.photos.drawing import draw

# A photo is decoded in colour only if a chip or a drawing needs it.
LazyPixels = Callable[[], np.ndarray]

# After these, every further file would fail too.
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

log = logging.getLogger(__name__)


@dataclasses.dataclass
class Writer:
    """`errors` has a message for each thing that has gone wrong, and `written` the files since the last `mark`."""

    options: Options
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
        rows = {
            face_label(number, face.track): Row(still, face, pixel_aspect) for number, face in faces.items()
        }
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
        from facealign_jax.media.video_writer import writing_video  # PyAV is slow to import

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

    def _with_chip(self, row: Row, path: Path, square: np.ndarray) -> Row:
        stretch = np.array([[row.pixel_aspect, 0, (row.pixel_aspect - 1) / 2], [0, 1, 0], [0, 0, 1]])
        points = row.face.points * stretch.diagonal()[:2] + stretch[:2, 2]
        pixels, transform = chip(
            square, points, self.options.crop_size, self.scheme, self.options.crop_convention
        )
        write_image(path, pixels)
        self.written.append(path)
        return row._replace(crop=(path, transform @ stretch))
