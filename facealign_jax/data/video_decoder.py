"""Decoding a video stream past any damage, with each frame's number and time."""

from __future__ import annotations

import contextlib
import heapq
import os
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, cast

if TYPE_CHECKING:  # it is slow to import, so each function that needs it does that
    import av

# After so many errors in a row, the rest of the file is given up.
_MOST_FAILURES = 100
# In seconds: how soon a frame follows one whose time stamp it repeats. Rows then still tell them apart.
_REPEAT_STEP = 0.002
# In seconds: a stamp that goes back by more has started a new clock, as in joined recordings.
_CLOCK_RESET = 0.25
# A first stamp that more frames repeat is taken for no time at all.
_MOST_REPEATS = 5
# More zeros than pad a packet of WMV.
_BLANK_BYTES = 4096
# By format, the one sign of lost frames that FFmpeg logs below the level of an error.
_QUIET_LOSSES = {"asf": "freeing incomplete packet", "h264": "Frame num gap"}

Log = list[tuple[int, str, str]]


class Decoder:
    """Yields each decodable frame's index, time and picture, and goes on after bad packets.

    Attributes:
        time: That of the last frame so far.
        faults: The time of each piece of damage, and whether it is known to have cost a frame.
        breaks_off: Whether nothing could be read after the last damage.
    """

    def __init__(self, stream: av.VideoStream) -> None:
        self.time: float | None = None
        self.faults: list[tuple[float, bool]] = []
        self.breaks_off = False
        self._stream, self._tick = stream, float(stream.time_base or 0)
        self._format = stream.container.format.name
        self._lost: list[float] = []  # a heap of the lost frames' time stamps
        if stream.codec_context.name == "h264":
            stream.codec_context.thread_count = 1  # with a thread a slice, it flags no frame as corrupt

    def __iter__(self) -> Iterator[tuple[int, float, av.VideoFrame]]:
        index, duration, origin, previous = 0, 0.0, 0.0, 0.0
        for frame in self._frames():
            ticks = stamp_of(self._stream, frame)
            stamp = previous + duration if ticks is None else ticks * self._tick
            if self.time is None:
                origin = min([stamp, *self._lost])
                self.time = stamp - origin
            elif stamp == previous == origin and index > _MOST_REPEATS:  # the file's clock stands still
                self.time = max(index * duration, self.time + duration)
            elif stamp < previous - max(_CLOCK_RESET, 3 * duration):
                self.time += duration
                origin = stamp - self.time
            else:
                self.time = max(stamp - origin, self.time + min(_REPEAT_STEP, duration / 2))
            while self._lost and self._lost[0] < stamp:
                self.faults.append((max(0, heapq.heappop(self._lost) - origin), True))
                index += 1
            previous, duration = stamp, duration_of(self._stream, frame)
            if frame.is_corrupt:
                self.faults.append((self.time, False))
            yield index, self.time, frame
            index += 1
        self.faults += [(max(0, stamp - origin), True) for stamp in self._lost]

    def _frames(self) -> Iterator[av.VideoFrame]:
        import av

        has_begun = False  # a recording of a broadcast starts with packets that no player can show
        for packet in self._packets():
            has_begun |= packet.is_keyframe
            try:
                # Raw H.264 has no container to tell of a gap.
                with self._watching_log() if self._format == "h264" else contextlib.nullcontext():
                    frames = self._stream.decode(packet)
                yield from frames
            except av.FFmpegError:
                if has_begun and not packet.is_discard:
                    stamp = packet.dts if packet.pts is None else packet.pts
                    if stamp is None:
                        self._note_damage()
                    else:
                        heapq.heappush(self._lost, stamp * self._tick)
        with contextlib.suppress(av.FFmpegError):
            yield from self._stream.decode(None)

    def _packets(self) -> Iterator[av.Packet]:
        import av

        stream, container = self._stream, container_of(self._stream)
        if self._format == "asf":  # opening it has read the first packets, with nobody watching the log
            with contextlib.suppress(av.FFmpegError):
                container.seek(0)
        packets, failures, reached = container.demux(), 0, 0
        while failures < _MOST_FAILURES:
            try:
                with self._watching_log():
                    packet = next(packets, None)
            except (av.FFmpegError, IndexError) as error:  # PyAV trips over a stream that begins midway
                if isinstance(error, av.FFmpegError):
                    self._note_damage()
                packets, failures = container.demux(), failures + 1
                continue
            if packet is None:
                break
            if packet.size and packet.stream_index == stream.index:
                failures, reached, self.breaks_off = 0, packet.dts or 0, False
                yield packet
            if packet.is_corrupt:
                self._note_damage()
        if self._ends_early(reached * self._tick):
            self._note_damage()

    def _ends_early(self, reached: float) -> bool:
        """Whether the header promises more than so many seconds, in the formats whose demuxers say nothing."""
        stream, margin = self._stream, 1.5 / (self._stream.guessed_rate or 1)
        if self._format == "avi":  # its header has the exact length in ticks
            return stream.frames * self._tick - reached > margin
        if self._format != "asf" or (stream.duration or 0) * self._tick - reached <= margin:
            return False
        # That length is the sound's too, and a last frame may stand for long. An unfinished copy ends in zeros.
        with open(stream.container.name, "rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _BLANK_BYTES))
            return not any(file.read())

    @contextlib.contextmanager
    def _watching_log(self) -> Iterator[None]:
        """Notes the damage that FFmpeg tells of only in its log, such as a stretch that it skipped."""
        import av.logging

        sign = _QUIET_LOSSES.get(self._format)
        with _logged(av.logging.DEBUG if sign else av.logging.ERROR) as log:
            yield
        if self._format == "h264":  # its decoder has the same name, and logs errors of sound files too
            is_damaged = self.time is not None and any(sign in text for _, _, text in log if sign)
        else:
            is_damaged = any(
                name == self._format and (level <= av.logging.ERROR or (sign and sign in text))
                for level, name, text in log
            )
        if is_damaged:
            self._note_damage()

    def _note_damage(self) -> None:
        self.faults.append((self.time or 0, False))
        self.breaks_off = True


def container_of(stream: av.VideoStream) -> av.container.InputContainer:
    return cast("av.container.InputContainer", stream.container)


def stamp_of(stream: av.VideoStream, frame: av.VideoFrame) -> int | None:
    """The frame's time stamp in the stream's ticks, if it has one."""
    # AVI keeps only decoding times, and the others that FFmpeg makes up are out of order.
    return frame.dts if stream.container.format.name == "avi" else frame.pts


def duration_of(stream: av.VideoStream, frame: av.VideoFrame) -> float:
    """The seconds for which the frame is shown, as far as the file says."""
    stated = (frame.duration or 0) * (stream.time_base or 0) if stream.container.format.name != "avi" else 0
    return float(stated or 1 / (stream.guessed_rate or 25))


# FFmpeg's log level is the whole process's, so two threads would restore each other's.
_LOG_LOCK = threading.Lock()


@contextlib.contextmanager
def _logged(level: int) -> Iterator[Log]:
    """Collects the level, source and text of what FFmpeg logs in this thread."""
    import av.logging

    with _LOG_LOCK:
        before, skips_repeats = av.logging.get_level(), av.logging.get_skip_repeated()
        av.logging.set_level(level)
        av.logging.set_skip_repeated(False)
        try:
            with av.logging.Capture() as log:
                yield log
        finally:
            av.logging.set_level(before)
            av.logging.set_skip_repeated(skips_repeats)
