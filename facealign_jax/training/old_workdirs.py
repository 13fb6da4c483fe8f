"""Resuming a run that an earlier release began. Nothing else knows how those differed."""

import dataclasses
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from facealign_jax.data.faces import AnnotatedFace, Data, Dataset, Subset, as_list
from facealign_jax.data.tables import read_text
from facealign_jax.data.tool_formats import LABELME_SHIFT, is_labelme
from facealign_jax.model.files import FORMAT_VERSION
from facealign_jax.model.flat import Flat
from facealign_jax.training.workdir import read_record


class Habits(NamedTuple):
    """How the release that began a run, whose model format is `version`, treated its data."""

    version: int = FORMAT_VERSION

    @classmethod
    def of(cls, workdir: Path) -> "Habits":
        if not (workdir / "data.json").exists():
            return cls()
        version = read_record(workdir / "data.json").get("format_version", 1)
        return cls(version) if version in range(1, FORMAT_VERSION) else cls()

    @property
    def cross_validates(self) -> bool:
        return self.version >= 5

    @property
    def finds_mirror_pairs(self) -> bool:
        return self.version >= 5

    @property
    def compares_faces(self) -> bool:
        """Whether it looked for copies of a photo, and checked labels and boxes against a model."""
        return self.version >= 6

    def identity(self) -> dict[str, int]:
        return {"format_version": self.version} if self.version > 1 else {}

    def as_read(self, faces: list[AnnotatedFace], data: Data, is_training: bool) -> list[AnnotatedFace]:
        """Gives the faces that the run began with.

        Format 1 took only whole shapes, 2 no file's flags, and up to 5 labelme's points were not shifted.
        """
        if self.version > 5:
            return faces
        by_set, read = itertools.groupby(faces, lambda face: face.data_set), list[AnnotatedFace]()
        for given, (_, own) in zip(as_list(data), by_set, strict=False):
            if not isinstance(given, Dataset):
                own = _unshifted(list(own), given.path if isinstance(given, Subset) else Path(given))
                if self.version <= 2 and is_training:
                    own = (dataclasses.replace(face, covered=None) for face in own)
            read += own
        whole = [face for face in read if np.isfinite(face.points).all()]
        return whole if self.version == 1 and is_training and whole else read


def _unshifted(faces: list[AnnotatedFace], path: Path) -> Iterator[AnnotatedFace]:
    """Puts labelme's faces back into their files' own coordinates, and with them any box that came from there."""
    files = [Path(face.where.partition(", group ")[0]) for face in faces]
    if not (files[0].is_file() and is_labelme(files[0])):
        return iter(faces)
    has_box_file = ((path if path.is_dir() else path.parent) / "boxes.csv").exists()
    are_own = not has_box_file or any('"rectangle"' in read_text(file).content for file in files)
    shift = LABELME_SHIFT
    return (dataclasses.replace(f, points=f.points - shift, box=f.box - are_own * shift) for f in faces)


def array_names(paths: list[str], checkpoint: Flat) -> list[str]:
    """Gives the names of a descent's arrays in a checkpoint. Format 1 numbered them, in the same order."""
    return list(map(str, range(len(checkpoint)))) if "0" in checkpoint else paths
