"""Fetching YuNet's weights, once, without keeping an offline user waiting."""

import contextlib
import os
import threading
import time
from pathlib import Path

from facealign_jax.files import user_cache

FILE_NAME = "face_detection_yunet_2023mar.onnx"
SHA256 = "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4"

_PATIENCE_SECONDS = 5
_RETRY_AFTER_SECONDS = 600


def fetch_yunet() -> Path | None:
    """The cached file, checked against its hash, or `None` if it can't be had within seconds."""
    weights, gave_up = user_cache() / FILE_NAME, user_cache() / "yunet-timed-out"
    if (
        not weights.exists()
        and gave_up.exists()
        and time.time() - gave_up.stat().st_mtime < _RETRY_AFTER_SECONDS
    ):
        return None
    import pooch  # slow to import, and only detection needs it

    pooch.get_logger().setLevel("ERROR")
    hub = os.environ.get("HF_ENDPOINT", "https://huggingface.co").rstrip("/")
    url = f"{hub}/opencv/face_detection_yunet/resolve/main/{FILE_NAME}"
    fetched: list[str] = []

    def retrieve() -> None:
        with contextlib.suppress(OSError, ValueError):  # no connection or no cache; a wrong hash
            fetched.append(pooch.retrieve(url, f"sha256:{SHA256}", FILE_NAME, weights.parent))

    # A socket's timeout covers neither the name lookup nor a trickle, so the wait is bounded from outside.
    download = threading.Thread(target=retrieve, daemon=True)
    download.start()
    download.join(_PATIENCE_SECONDS)
    if download.is_alive():
        with contextlib.suppress(OSError):
            gave_up.touch()
    return weights if fetched else None
