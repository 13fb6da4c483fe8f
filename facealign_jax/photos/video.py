"""Reading and writing video files, a frame at a time."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import numpy as np

from facealign_jax.errors import InputError
from facealign_jax.files import draft_of

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv")

# Containers only estimate their length, so a few frames may be missing from a whole file.
_WHOLE_SHARE = 0.9


class Video:
    """Iterates once over a file's RGB frames, turned as a player shows them."""

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise InputError(f"{path}: no such video")
        # An absolute path can't be taken for a URL.
        self._path, self._capture = path, cv2.VideoCapture(str(path.absolute()), cv2.CAP_FFMPEG)
        self.length = max(0, int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT)))
        self.rate = self._capture.get(cv2.CAP_PROP_FPS) if self._capture.get(cv2.CAP_PROP_FPS) > 0 else 25.0

    def __iter__(self) -> Iterator[np.ndarray]:
        count, seconds = 0, 0.0
        try:
            while (frame := self._capture.read()[1]) is not None:
                count, seconds = count + 1, self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
                yield cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)
        finally:
            self._capture.release()
        if not count:
            raise InputError(f"{self._path}: not a video that can be read, or a truncated one")
        if max(count, seconds * self.rate) + 2 < _WHOLE_SHARE * self.length:
            raise InputError(f"{self._path}: truncated or damaged: it ends at frame {count} of {self.length}")


@contextlib.contextmanager
def writing_video(path: Path, rate: float) -> Iterator[Callable[[np.ndarray], None]]:
    """Gives a function that adds an RGB frame to an MP4 file, which appears once the block has ended."""
    writer = cv2.VideoWriter()

    def add(frame: np.ndarray) -> None:
        codec, size = cv2.VideoWriter.fourcc(*"mp4v"), frame.shape[1::-1]
        if not (writer.isOpened() or writer.open(str(draft.absolute()), cv2.CAP_FFMPEG, codec, rate, size)):
            raise InputError(f"{path}: can't write a video there")
        writer.write(cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))

    with draft_of(path) as draft:
        try:
            yield add
        finally:
            writer.release()
