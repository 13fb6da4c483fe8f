"""Bringing wide-gamut photos and HDR video to the colours of an ordinary screen, by LittleCMS and FFmpeg."""

from __future__ import annotations

import functools
import io
import itertools
import logging
import threading
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageCms

if TYPE_CHECKING:
    import av

# H.273's numbers: of the transfer curves PQ and HLG, and of the primaries BT.2020, DCI-P3 and Display P3.
_HDR_CURVES, _WIDE_PRIMARIES = (16, 18), (9, 11, 12)
# In grey levels: a profile that moves no colour further is one of the many copies of sRGB.
_SAME_COLOUR = 3

# Setting a filter up takes over a second, so all threads share one for each kind of frame.
_FILTER_LOCK = threading.Lock()

log = logging.getLogger(__name__)


@functools.lru_cache(16)
def to_srgb(profile: bytes, mode: str, true_hues: bool = True) -> ImageCms.ImageCmsTransform | None:
    """The transform for `RGB` or `CMYK` pixels with this ICC profile, or `None` if they need none.

    Without `true_hues`, a profile needs none if it leaves greys as they are, as phones' Display P3 does.
    """
    try:
        transform = ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:  # viewers too ignore a profile that is broken, or is for other channels
        return None
    if mode != "RGB":
        return transform
    levels = itertools.product((32, 96, 160, 224), repeat=3)
    colours = np.array([[each for each in levels if true_hues or len(set(each)) == 1]], np.uint8)
    moves = np.asarray(transform.apply(Image.fromarray(colours)), int) - colours
    return transform if np.abs(moves).max() > _SAME_COLOUR else None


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
