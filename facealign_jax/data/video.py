"""Reading a video file's frames, as a player shows them."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import logging
import math
import os
import threading
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np

from facealign_jax.core.errors import InputError
from facealign_jax.data.pixels import as_grey_or_rgb
from facealign_jax.data.video_decoder import Decoder, container_of, duration_of, stamp_of

if TYPE_CHECKING:  # it is slow to import, so each function that needs it does that
    import av

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".qt", ".3gp", ".3g2", ".mkv", ".webm", ".avi", ".wmv", ".asf", ".flv", ".f4v"),
    *(".mts", ".m2ts", ".m2t", ".ts", ".mpg", ".mpeg", ".m2v", ".vob"),
    *(".mxf", ".dv", ".ogv", ".y4m", ".h264"),
)
# Rows give times to the microsecond, and no two frames are this close.
_SAME_TIME = 1e-4

# H.273's numbers: of the transfer curves PQ and HLG, and of the primaries BT.2020, DCI-P3 and Display P3.
_HDR_CURVES, _WIDE_PRIMARIES = (16, 18), (9, 11, 12)

# Setting a filter up takes over a second, so all threads share one for each kind of frame.
_FILTER_LOCK = threading.Lock()

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Frame:
    """One frame of a video.

    Attributes:
        index: Its number in the file, from 0. A frame that can't be decoded keeps its number.
        time: Its time stamp, in seconds after the first frame's.
        duration: For how many seconds it is shown, as far as the file says.
        pixels: 8-bit RGB, turned as a player shows it, and of the size of the file's first frame.
        pixel_aspect: A pixel's width over its height.
    """

    index: int
    time: float
    duration: float
    pixels: np.ndarray
    pixel_aspect: Fraction = Fraction(1)

    def with_square_pixels(self) -> np.ndarray:
        """The pixels, stretched along x so that faces have their true proportions."""
        if self.pixel_aspect == 1:
            return self.pixels
        return cv2.resize(self.pixels, None, fx=float(self.pixel_aspect), fy=1)


class DamagedVideo(InputError):
    """Some of a video's frames are lost. It is raised after all the others have been given."""


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def read_video(
    path: str | os.PathLike[str], start: float = 0, end: float | None = None, every: int = 1
) -> Iterator[Frame]:
    """Yields one in `every` of the frames from `start` up to, but without, `end`, which are in seconds.

    Decoding goes on past damage. If there was some in that span, `InputError` is raised after the last frame.
    """
    end = math.inf if end is None else end
    if not (0 <= start < end and every >= 1):
        raise InputError(f"a video needs 0 <= start < end and every >= 1, not {start}, {end} and {every}")
    count = 0
    with open_video(Path(path)) as stream:
        decoder, screen = Decoder(stream), _Screen(stream)
        for index, time, frame in decoder:
            if time >= end - _SAME_TIME:
                break
            if time >= start - _SAME_TIME:
                if count % every == 0:
                    yield screen.show(frame, index, time)
                count += 1
            elif screen.is_blank:
                screen.show(frame, index, time)
    if not count and (start == 0 or decoder.time is None):
        raise InputError(f"{path}: not a video that can be read, or a truncated one")
    if not count:
        raise InputError(f"{path}: has no frame from {start} to {end} s; the last is at {decoder.time:.3f} s")
    if faults := [(time, is_lost) for time, is_lost in decoder.faults if start <= time < end]:
        lost = sum(is_lost for _, is_lost in faults)
        counted = f"{lost} frame{' is' if lost == 1 else 's are'} lost"
        loss = counted if lost else "frames may be lost or marred"
        rest = f"after {decoder.time:.2f} s the rest is lost" if decoder.breaks_off else "the rest is read"
        raise DamagedVideo(f"{path}: damaged or truncated at {min(faults)[0]:.2f} s: {loss}; {rest}")


def read_frame(path: Path, time: float) -> np.ndarray:
    """The pixels of the frame with this `time`."""
    import av

    with open_video(path) as stream, contextlib.suppress(av.FFmpegError):
        # These formats have an index, so decoding can start at the keyframe before it.
        if stream.container.format.name.startswith(("mov", "matroska")) and stream.time_base:
            container, screen = container_of(stream), _Screen(stream)
            for first in itertools.islice(container.decode(stream), 1):
                screen.show(first, 0, 0)
            stamp = (stream.start_time or 0) + round(time / stream.time_base)
            container.seek(stamp, stream=stream)
            frames = (each for each in container.decode(stream) if (stamp_of(stream, each) or 0) >= stamp)
            if (frame := next(frames, None)) and frame.pts == stamp:
                return screen.show(frame, 0, time).pixels
    return next(read_video(path, start=max(0, time - 0.001))).pixels


def read_comment(path: Path) -> str | None:
    with open_video(path) as stream:
        return stream.container.metadata.get("comment")


@contextlib.contextmanager
def open_video(path: Path) -> Iterator[av.VideoStream]:
    """The file's main video stream, and no cover picture or preview."""
    import av

    if not path.is_file():
        raise InputError(f"{path}: no such video")
    try:
        # Neither the name nor a playlist in the file can then make FFmpeg fetch a URL.
        local = {"protocol_whitelist": "file"}
        # Tags need not be UTF-8. PyAV 19 allows for that itself, and has dropped the argument.
        tags: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
        container = av.open(str(path.absolute()), container_options=local, **tags)
    except av.FFmpegError as error:
        cause = error.strerror
        raise InputError(f"{path}: not a video that can be read, or a truncated one ({cause})") from error
    with container:
        cover = av.stream.Disposition.attached_pic
        streams = [s for s in container.streams.video if s.codec_context and cover not in s.disposition]
        if not streams:
            raise InputError(f"{path}: has no video that can be decoded")
        yield max(streams, key=_rank)


def _rank(stream: av.VideoStream) -> tuple[bool, bool, int]:
    """A moving picture comes before a still one, then the default track, and then the largest."""
    import av

    codec = stream.codec_context
    return stream.frames != 1, av.stream.Disposition.default in stream.disposition, codec.width * codec.height


class _Screen:
    """Shows frames as a player does: turned, and at the first one's size, between black bars if need be."""

    def __init__(self, stream: av.VideoStream) -> None:
        self._stream, self._coded_aspect = stream, stream.codec_context.sample_aspect_ratio
        self._aspect = _as_aspect(stream.sample_aspect_ratio)
        self._first: tuple[tuple[int, ...], Fraction] | None = None

    @property
    def is_blank(self) -> bool:
        """Whether it has yet to show the first frame, which sets its size."""
        return self._first is None

    def show(self, frame: av.VideoFrame, index: int, time: float) -> Frame:
        pixels, aspect = self._turned(frame)
        self._first = size, first_aspect = self._first or (pixels.shape[:2], aspect)
        if (pixels.shape[:2], aspect) != self._first:
            pixels = _letterboxed(pixels, float(aspect / first_aspect), *size)
        return Frame(index, round(time, 6), duration_of(self._stream, frame), pixels, first_aspect)

    def _turned(self, frame: av.VideoFrame) -> tuple[np.ndarray, Fraction]:
        codec = self._stream.codec_context
        # The container's pixel shape holds until the codec's changes, as a broadcast's does.
        coded = codec.sample_aspect_ratio
        if coded != self._coded_aspect and (codec.width, codec.height) == (frame.width, frame.height):
            self._coded_aspect, self._aspect = coded, _as_aspect(coded) if self._first else self._aspect
        pixels, aspect = frame_pixels(self._stream, frame), self._aspect
        if display := frame.side_data.get("DISPLAYMATRIX"):
            # A stored (x, y) is shown at (a x + c y, b x + d y).
            a, b, _, c, d = np.frombuffer(bytes(display), np.int32)[:5].tolist()
            if abs(b) > abs(a):
                pixels, aspect, a, d = pixels.swapaxes(0, 1), 1 / aspect, c, b
            pixels = pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
        return as_grey_or_rgb(pixels), aspect


def _as_aspect(ratio: Any) -> Fraction:
    """PyAV's ratio, whose type depends on its version, or 1 if the file doesn't say."""
    return Fraction(ratio.numerator, ratio.denominator) if ratio else Fraction(1)


def _letterboxed(pixels: np.ndarray, stretch: float, height: int, width: int) -> np.ndarray:
    """The picture, stretched along x, as large as fits in the middle of a black one of this size."""
    sides = np.array([stretch * pixels.shape[1], pixels.shape[0]])
    scale = min(np.array([width, height]) / sides)
    across, down = np.maximum(np.round(scale * sides), 1).astype(int).tolist()
    method = cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
    fitted = cv2.resize(pixels, (across, down), interpolation=method)
    left, top = (width - across) // 2, (height - down) // 2
    return np.pad(fitted, ((top, height - down - top), (left, width - across - left), (0, 0)))


def frame_pixels(stream: av.VideoStream, frame: av.VideoFrame) -> np.ndarray:
    """The frame as 8-bit RGB or RGBA, in BT.709's colours if it has wider ones."""
    wanted = "rgba" if any(component.is_alpha for component in frame.format.components) else "rgb24"
    curve, primaries = stream.codec_context.color_trc, stream.codec_context.color_primaries
    if curve in _HDR_CURVES or primaries in _WIDE_PRIMARIES:
        with _FILTER_LOCK:
            if graph := _to_bt709(frame.width, frame.height, frame.format.name, wanted):
                graph.vpush(frame)
                frame = graph.vpull()
    return frame.to_ndarray(format=wanted)


@functools.lru_cache(4)
def _to_bt709(width: int, height: int, stored: str, wanted: str) -> av.filter.Graph | None:
    import av.filter

    graph = av.filter.Graph()
    source = graph.add("buffer", video_size=f"{width}x{height}", pix_fmt=stored, time_base="1/90000")
    try:
        scale = graph.add("scale", out_transfer="bt709", out_primaries="bt709")
    except (av.FFmpegError, ValueError):
        log.warning("HDR and wide-gamut video is pale with PyAV %s; version 16 converts it", av.__version__)
        return None
    graph.link_nodes(source, scale, graph.add("format", wanted), graph.add("buffersink")).configure()
    return graph
