"""The flags of `facealign predict` that shape its results."""

import dataclasses
from pathlib import Path
from typing import Any


@dataclasses.dataclass(frozen=True)
class Options:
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
