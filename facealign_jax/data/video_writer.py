"""Writing changed frames of a video as H.264 in MP4, with the original's timing, sound and pixel shape."""

import contextlib
import math
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace

from facealign_jax.core.drafts import draft_of
from facealign_jax.core.errors import InputError
from facealign_jax.data.folders import SIGNATURE
from facealign_jax.data.video import Frame, open_video

_TICK = Fraction(1, 90_000)
_SOUND_RATE = 48_000
_BT709 = 1


@contextlib.contextmanager
def writing_video(
    path: Path, original: Path, start: float, end: float | None
) -> Iterator[Callable[[Frame], None]]:
    """Gives a function that adds a frame. The file appears once the block has ended without an error.

    The frames are the `original`'s, from `start` to `end` in seconds, and get its sound of that span.
    """
    with open_video(original) as video, draft_of(path) as draft:
        # With the index in front, a browser plays the file while it loads.
        container = av.open(str(draft.absolute()), "w", "mp4", container_options={"movflags": "+faststart"})
        try:
            writer = _Writer(container, video, start, math.inf if end is None else end)
            yield writer.add
            writer.finish()
            container.close()
        except av.FFmpegError as error:
            if isinstance(error, OSError):
                raise OSError(error.errno, error.strerror, str(path)) from error
            raise InputError(f"{path}: can't encode the video: {error.strerror}") from error
        finally:
            with contextlib.suppress(av.FFmpegError):  # the first error is the one to report
                container.close()


class _Writer:
    def __init__(
        self, container: av.container.OutputContainer, video: av.VideoStream, start: float, end: float
    ) -> None:
        self._container, self._start, self._end = container, start, end
        container.metadata["comment"] = SIGNATURE
        options = {"crf": "20", "preset": "veryfast", "bf": "0"}
        self._video = container.add_stream("libx264", video.guessed_rate or 25, options)
        self._video.time_base = self._video.codec_context.time_base = _TICK
        self._durations: dict[int | None, int] = {}
        # The time of the output's 0, on the frames' clock. The sound may begin before the first frame.
        self._zero: float | None = None

        tracks = [track for track in video.container.streams.audio if track.codec_context]
        self._sound: Iterator[av.AudioFrame] = iter(())
        self._audio = None
        if tracks:
            layout = "mono" if tracks[0].codec_context.channels == 1 else "stereo"
            self._audio = container.add_stream("aac", _SOUND_RATE, layout=layout)
            self._sound = self._resampled(tracks[0], layout)
        self._first_frame = _start_of(video)
        self._sound_lead = max(0, self._first_frame - _start_of(tracks[0])) if tracks else 0
        self._sound_written = 0.0

    def add(self, frame: Frame) -> None:
        """Encodes the frame, and the sound up to it."""
        # Browsers need 4:2:0 colour, which needs even sides.
        height, width = frame.pixels.shape[:2]
        pixels = np.pad(frame.pixels, ((0, height % 2), (0, width % 2), (0, 0)), "edge")
        codec = self._video.codec_context
        if self._zero is None:
            self._zero = frame.time if self._start else -self._sound_lead
            codec.height, codec.width = pixels.shape[:2]
            codec.pix_fmt, codec.sample_aspect_ratio = "yuv420p", frame.pixel_aspect
            codec.colorspace = codec.color_primaries = codec.color_trc = _BT709
            codec.color_range = ColorRange.MPEG
        picture = av.VideoFrame.from_ndarray(pixels, "rgb24").reformat(
            codec.width,
            codec.height,
            "yuv420p",
            dst_colorspace=Colorspace.ITU709,
            dst_color_range=ColorRange.MPEG,
        )
        picture.pts, picture.time_base = round((frame.time - self._zero) / _TICK), _TICK
        self._durations[picture.pts] = round(frame.duration / _TICK)
        self._mux_video(picture)
        self._mux_sound(frame.time - self._zero)

    def finish(self) -> None:
        self._mux_video(None)
        self._mux_sound(math.inf)
        if self._audio:
            self._container.mux(self._audio.encode(None))

    def _mux_video(self, picture: av.VideoFrame | None) -> None:
        for packet in self._video.encode(picture):
            packet.duration = self._durations.pop(packet.pts)
            self._container.mux(packet)

    def _mux_sound(self, until: float) -> None:
        while self._audio and self._sound_written < until and (samples := next(self._sound, None)):
            self._sound_written = samples.time or 0
            self._container.mux(self._audio.encode(samples))

    def _resampled(self, track: av.AudioStream, layout: str) -> Iterator[av.AudioFrame]:
        """The span's sound in the encoder's format, on the output's clock."""
        assert self._zero is not None
        resamplers: dict[tuple[object, ...], av.AudioResampler] = {}  # broadcasts change their format midway
        position = -math.inf
        for decoded in _decodable(track):
            kind = (decoded.format.name, decoded.layout.name, decoded.sample_rate)
            if kind not in resamplers:
                resamplers[kind] = av.AudioResampler("fltp", layout, _SOUND_RATE)
            for samples in resamplers[kind].resample(decoded):
                stamp = ((samples.time or 0) - self._first_frame - self._zero) * _SOUND_RATE
                # Samples follow one another, unless the time stamps show a real gap.
                position = stamp if stamp > position + _SOUND_RATE / 50 else position
                if position >= (self._end - self._zero) * _SOUND_RATE:
                    return
                samples.pts, samples.time_base = round(position), Fraction(1, _SOUND_RATE)
                position += samples.samples
                if position > 0:
                    yield samples


def _decodable(track: av.AudioStream) -> Iterator[av.AudioFrame]:
    """The track's sound, without its damaged packets."""
    with contextlib.suppress(av.FFmpegError, IndexError):  # PyAV trips over a stream that begins midway
        for packet in track.container.demux(track):  # type: ignore[attr-defined]
            with contextlib.suppress(av.FFmpegError):
                yield from packet.decode()


def _start_of(stream: av.stream.Stream) -> float:
    return float((stream.start_time or 0) * (stream.time_base or 0))
