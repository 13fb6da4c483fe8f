"""Finds and aligns the faces in photos and videos, and writes one JSON object a face.

  facealign predict INPUT... [--model M] [--detector yunet|haar|FILE.onnx] [--out FILE.jsonl] [--draw DIR]
  facealign predict --boxes boxes.csv [--model M] [--out FILE.jsonl] [--draw DIR]

An input is an image, a folder of images, or a video.
"""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags
from tqdm import tqdm

from facealign_jax.cli.arguments import parse
from facealign_jax.datasets.boxes import read_box_csv
from facealign_jax.datasets.images import image_files, read_image
from facealign_jax.errors import InputError
from facealign_jax.methods.model import Model
from facealign_jax.model_files import load
from facealign_jax.photos.align import MIN_CONFIDENCE, align_many
from facealign_jax.photos.chips import CHIP_PX, MAX_CHIP_PX, chip, five_points
from facealign_jax.photos.cutouts import Face
from facealign_jax.photos.detectors import MIN_FACE
from facealign_jax.photos.drawing import draw
from facealign_jax.photos.outputs import OutputNames, is_output, write_image, write_pts
from facealign_jax.photos.results import Row, face_row, writing_rows
from facealign_jax.photos.tracking import Tracker
from facealign_jax.photos.video import VIDEO_SUFFIXES, Video, writing_video

FLAGS = flags.FlagValues()
flags.DEFINE_string("model", "default", "A bundled model's name, or a model file.", FLAGS)
flags.DEFINE_string("detector", "yunet", "yunet, haar, or the path of YuNet's .onnx file.", FLAGS)
flags.DEFINE_string("boxes", None, "A CSV file of image,x0,y0,x1,y1, in place of inputs.", FLAGS)
flags.DEFINE_string("out", None, "A .jsonl or a new .csv file, in place of standard output.", FLAGS)
flags.DEFINE_string("draw", None, "A folder for copies of the inputs with their landmarks.", FLAGS)
flags.DEFINE_string("pts", None, "A folder for one .pts file a face.", FLAGS)
flags.DEFINE_string("crops", None, "A folder for one upright chip a face.", FLAGS)
flags.DEFINE_integer("crop_size", CHIP_PX, "The chips' side in pixels.", 1, MAX_CHIP_PX, FLAGS)
flags.DEFINE_float("min_face", MIN_FACE, "The smallest face, over the photo's long side.", 0.001, 1, FLAGS)
flags.DEFINE_float("min_confidence", MIN_CONFIDENCE, "Detections below this are dropped.", 0, 1, FLAGS)
flags.DEFINE_bool("smooth", True, "Steady the points in a video.", FLAGS)

log = logging.getLogger(__name__)


def run(arguments: list[str]) -> int:
    inputs = parse(FLAGS, arguments, inputs=True)
    if bool(inputs) == bool(FLAGS.boxes):
        raise InputError("give either images, folders and videos, or --boxes; see --help")
    sources, boxes = _listed_photos(Path(FLAGS.boxes)) if FLAGS.boxes else (_found_sources(inputs), None)
    videos = [path for path in sources if path.suffix.lower() in VIDEO_SUFFIXES and not boxes]
    model, failures = load(FLAGS.model), 0
    if FLAGS.crops:
        five_points(model.scheme)  # refuses before any work
    with writing_rows(Path(FLAGS.out) if FLAGS.out else None, model.scheme.size, bool(videos)) as write_row:
        output = _Output(model, OutputNames(sources), write_row)
        for finish in _tasks(output, [path for path in sources if path not in videos], boxes, videos):
            try:
                finish()
            except InputError as error:
                failures += 1
                if failures == len(sources) and not output.rows:  # with nothing to show, earlier results stay
                    raise
                log.error("facealign: %s", error)
    return int(failures > 0)


@dataclasses.dataclass
class _Output:
    """Writes what the flags ask for, for one input at a time."""

    model: Model
    names: OutputNames
    write_row: Callable[[Row], None]
    rows: int = 0

    def photo(self, photo: Path, faces: list[Face] | InputError) -> None:
        if isinstance(faces, InputError):
            raise faces
        if not faces:
            log.warning("%s: no face found", photo)
            return
        pixels = functools.cache(lambda: read_image(photo, colour=True))
        self._faces(photo, pixels, faces, frame=None)
        if FLAGS.draw:
            write_image(self.names.drawing(Path(FLAGS.draw), photo), draw(pixels(), faces))

    def video(self, path: Path) -> None:
        video, before = Video(path), self.rows
        tracker = Tracker(self.model, FLAGS.detector, smooth=FLAGS.smooth, **_limits())
        drawing = self.names.drawing(Path(FLAGS.draw), path) if FLAGS.draw else None
        with writing_video(drawing, video.rate) if drawing else contextlib.nullcontext() as add_frame:
            for frame, pixels in enumerate(tqdm(video, total=video.length, leave=False, disable=None)):
                faces = tracker(pixels)
                self._faces(path, pixels.view, faces, frame)
                if add_frame:
                    add_frame(draw(pixels, faces))
        if self.rows == before:
            log.warning("%s: no face found", path)

    def _faces(
        self, source: Path, pixels: Callable[[], np.ndarray], faces: list[Face], frame: int | None
    ) -> None:
        numbered = {index if face.track is None else face.track: face for index, face in enumerate(faces)}
        for number, face in numbered.items():
            row = face_row(source, face, frame)
            if FLAGS.crops:
                path = self.names.chip(Path(FLAGS.crops), source, frame, number)
                cropped = chip(pixels(), face.points, FLAGS.crop_size, self.model.scheme)
                write_image(path, cropped.pixels)
                row |= {"crop": str(path), "crop_transform": cropped.transform.tolist()}
            self.write_row(row)
            self.rows += 1
        for number, face in numbered.items() if FLAGS.pts else ():
            write_pts(self.names.pts(Path(FLAGS.pts), source, frame, number), face.points)


def _tasks(
    output: _Output, photos: list[Path], boxes: list[list[np.ndarray]] | None, videos: list[Path]
) -> Iterator[Callable[[], None]]:
    results = align_many(photos, output.model, FLAGS.detector, boxes=boxes, **_limits())
    for photo, faces in zip(tqdm(photos, unit="photo", leave=False, disable=None), results, strict=True):
        yield functools.partial(output.photo, photo, faces)
    for video in videos:
        yield functools.partial(output.video, video)


def _limits() -> dict[str, Any]:
    return {"min_face": FLAGS.min_face, "min_confidence": FLAGS.min_confidence}


def _listed_photos(csv: Path) -> tuple[list[Path], list[list[np.ndarray]]]:
    boxes: dict[Path, list[np.ndarray]] = {}
    for row in read_box_csv(csv):
        boxes.setdefault(row.image, []).append(row.box)
    if not boxes:
        raise InputError(f"{csv}: no boxes")
    return list(boxes), list(boxes.values())


def _found_sources(inputs: list[str]) -> list[Path]:
    sources: list[Path] = []
    for path in map(Path, inputs):
        found = [image for image in image_files(path) if not is_output(image)] if path.is_dir() else [path]
        if not found:
            raise InputError(f"{path}: no images in this folder")
        sources += found
    return list(dict.fromkeys(sources))
