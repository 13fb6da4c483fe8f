"""Reading a video file's frames, as a player shows them."""

from __future__ import annotations

import contextlib
import dataclasses
import heapq
import math
import os
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, cast

import cv2
import numpy as np

from facealign_jax.errors import InputError
from facealign_jax.media.pixels import as_grey_or_rgb

if TYPE_CHECKING:  # it is slow to import, so each function that needs it does that
    import av

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".qt", ".3gp", ".3g2", ".mkv", ".webm", ".avi", ".wmv", ".asf", ".flv", ".f4v"),
    *(".mts", ".m2ts", ".m2t", ".ts", ".mpg", ".mpeg", ".m2v", ".vob"),
    *(".mxf", ".dv", ".ogv", ".y4m", ".h264"),
)
# Rows give times to the microsecond, and no two frames are this close.
_SAME_TIME = 1e-4
# After so many errors in a row, the rest of the file is given up.
_MOST_FAILURES = 100


@dataclasses.dataclass(frozen=True)
class Frame:
    """One frame of a video.

    Attributes:
        index: Its number in the file, from 0. A frame that can't be decoded keeps its number.
        time: Its time stamp, in seconds after the first frame's.
        duration: For how many seconds it is shown, as far as the file says.
        pixels: 8-bit RGB, turned as a player shows it.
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
        decoder = _Decoder(stream)
        for index, time, frame in decoder:
            if time >= end - _SAME_TIME:
                break
            if time >= start - _SAME_TIME:
                if count % every == 0:
                    yield _as_shown(stream, frame, index, time)
                count += 1
    if not count and (start == 0 or decoder.time is None):
        raise InputError(f"{path}: not a video that can be read, or a truncated one")
    if not count:
        raise InputError(f"{path}: has no frame from {start} to {end} s; the last is at {decoder.time:.3f} s")
    if faults := [(time, is_lost) for time, is_lost in decoder.faults if start <= time < end]:
        lost = sum(is_lost for _, is_lost in faults)
        loss = (
            f"{lost} frame{' is' if lost == 1 else 's are'} lost" if lost else "frames may be lost or marred"
        )
        raise DamagedVideo(
            f"{path}: damaged or truncated at {min(faults)[0]:.2f} s: {loss}; the rest is read"
        )


def read_frame(path: Path, time: float) -> np.ndarray:
    """The pixels of the frame with this `time`."""
    import av

    with open_video(path) as stream, contextlib.suppress(av.FFmpegError):
        # These formats have an index, so decoding can start at the keyframe before it.
        if stream.container.format.name.startswith(("mov", "matroska")) and stream.time_base:
            stamp = (stream.start_time or 0) + round(time / stream.time_base)
            _container(stream).seek(stamp, stream=stream)
            frame = next(
                (each for each in _container(stream).decode(stream) if _stamp(stream, each) >= stamp), None
            )
            if frame and frame.pts == stamp:
                return _as_shown(stream, frame, 0, time).pixels
    return next(read_video(path, start=max(0, time - 0.001))).pixels


def read_comment(path: Path) -> str | None:
    with open_video(path) as stream:
        return stream.container.metadata.get("comment")


@contextlib.contextmanager
def open_video(path: Path) -> Iterator[av.VideoStream]:
    """The file's main video stream, without cover pictures."""
    import av

    if not path.is_file():
        raise InputError(f"{path}: no such video")
    try:
        # Neither the name nor a playlist in the file can then make FFmpeg fetch a URL.
        local = {"protocol_whitelist": "file"}
        container = av.open(str(path.absolute()), container_options=local, metadata_errors="ignore")
    except av.FFmpegError as error:
        cause = error.strerror
        raise InputError(f"{path}: not a video that can be read, or a truncated one ({cause})") from error
    with container:
        cover = av.stream.Disposition.attached_pic
        streams = [
            each for each in container.streams.video if each.codec_context and cover not in each.disposition
        ]
        if not streams:
            raise InputError(f"{path}: has no video that can be decoded")
        yield streams[0]


class _Decoder:
    """Yields each decodable frame's index, time and picture, and goes on after bad packets.

    Attributes:
        time: That of the last frame so far.
        faults: The time of each piece of damage, and whether it is known to have cost a frame.
    """

    def __init__(self, stream: av.VideoStream) -> None:
        self.time: float | None = None
        self.faults: list[tuple[float, bool]] = []
        self._stream, self._tick = stream, float(stream.time_base or 0)
        self._origin = 0.0  # the time stamp, in seconds, that `time` counts from
        self._lost: list[float] = []  # a heap of the lost frames' time stamps

    def __iter__(self) -> Iterator[tuple[int, float, av.VideoFrame]]:
        index, duration = 0, 0.0
        for frame in self._frames():
            stamp = _stamp(self._stream, frame) * self._tick
            if self.time is None:
                self._origin = min([stamp, *self._lost])
            elif not stamp - self._origin > self.time:  # joined recordings start their clocks again
                self._origin = stamp - (self.time + duration)
            while self._lost and self._lost[0] < stamp:
                self.faults.append((max(0, heapq.heappop(self._lost) - self._origin), True))
                index += 1
            self.time, duration = stamp - self._origin, _duration(self._stream, frame)
            if frame.is_corrupt:
                self.faults.append((self.time, False))
            yield index, self.time, frame
            index += 1
        self.faults += [(max(0, stamp - self._origin), True) for stamp in self._lost]

    def _frames(self) -> Iterator[av.VideoFrame]:
        import av

        has_begun = False  # a recording of a broadcast starts with packets that no player can show
        for packet in self._packets():
            has_begun |= packet.is_keyframe
            try:
                yield from self._stream.decode(packet)
            except av.FFmpegError:
                if has_begun and not packet.is_discard:
                    heapq.heappush(self._lost, (packet.pts or packet.dts or 0) * self._tick)
        with contextlib.suppress(av.FFmpegError):
            yield from self._stream.decode(None)

    def _packets(self) -> Iterator[av.Packet]:
        import av

        stream, container = self._stream, _container(self._stream)
        packets, failures, reached = container.demux(), 0, 0
        while failures < _MOST_FAILURES:
            try:
                # A demuxer that skips a bad stretch, or meets an early end, says so only in its log.
                with _logged_errors() as errors:
                    packet = next(packets, None)
            except av.FFmpegError:
                self.faults.append((self.time or 0, False))
                packets, failures = container.demux(), failures + 1
                continue
            if any(name == container.format.name for _, name, _ in errors) or (packet and packet.is_corrupt):
                self.faults.append((self.time or 0, False))
            if packet is None:
                break
            if packet.size and packet.stream_index == stream.index:
                failures, reached = 0, packet.dts or 0
                yield packet
        # AVI's demuxer says nothing at all, but its header has the exact length in ticks.
        if container.format.name == "avi" and (stream.frames - reached) * self._tick > 1.5 / (
            stream.guessed_rate or 1
        ):
            self.faults.append((self.time or 0, False))


def _container(stream: av.VideoStream) -> av.container.InputContainer:
    return cast("av.container.InputContainer", stream.container)


@contextlib.contextmanager
def _logged_errors() -> Iterator[list[tuple[int, str, str]]]:
    """Collects the level, source and text of the errors that FFmpeg logs in this thread."""
    import av.logging

    level, skips_repeats = av.logging.get_level(), av.logging.get_skip_repeated()
    av.logging.set_level(av.logging.ERROR)
    av.logging.set_skip_repeated(False)
    try:
        with av.logging.Capture() as errors:
            yield errors
    finally:
        av.logging.set_level(level)
        av.logging.set_skip_repeated(skips_repeats)


def _stamp(stream: av.VideoStream, frame: av.VideoFrame) -> int:
    """The frame's time stamp in the stream's ticks, or 0 if it has none."""
    # AVI keeps only decoding times, and the others that FFmpeg makes up are out of order.
    return (frame.dts if stream.container.format.name == "avi" else frame.pts) or 0


def _duration(stream: av.VideoStream, frame: av.VideoFrame) -> float:
    stated = frame.duration * (stream.time_base or 0) if stream.container.format.name != "avi" else 0
    return float(stated or 1 / (stream.guessed_rate or 25))


def _as_shown(stream: av.VideoStream, frame: av.VideoFrame, index: int, time: float) -> Frame:
    has_alpha = any(component.is_alpha for component in frame.format.components)
    pixels = frame.to_ndarray(format="rgba" if has_alpha else "rgb24")
    aspect = Fraction(stream.sample_aspect_ratio or 1)
    if display := frame.side_data.get("DISPLAYMATRIX"):
        # A stored (x, y) is shown at (a x + c y, b x + d y).
        a, b, _, c, d = np.frombuffer(bytes(display), np.int32)[:5].tolist()
        if abs(b) > abs(a):
            pixels, aspect, a, d = pixels.swapaxes(0, 1), 1 / aspect, c, b
        pixels = pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
    return Frame(index, round(time, 6), _duration(stream, frame), as_grey_or_rgb(pixels), aspect)
