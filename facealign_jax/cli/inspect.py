"""Checks a data set, names each bad file and line and each likely mistake, and draws a contact sheet.

facealign inspect PATH [--sheet FILE.jpg] [--scheme FILE.json] [--model M]
"""

import logging
from pathlib import Path

import numpy as np
from absl import flags
from tqdm import tqdm

from facealign_jax.cli.main import define_plugin, parse
from facealign_jax.cli.outputs import check_own, write_image
from facealign_jax.core.errors import InputError, attempt
from facealign_jax.core.geometry.boxes import known_extent
from facealign_jax.core.geometry.matching import mirror_pairs, with_mirror_pairs
from facealign_jax.core.geometry.metrics import normalisers_for
from facealign_jax.core.geometry.schemes import Scheme
from facealign_jax.data.annotations import Annotation
from facealign_jax.data.boxes import check_box_in_image
from facealign_jax.data.faces import differing_lengths
from facealign_jax.data.screening import as_viewers_show, find_outliers
from facealign_jax.data.selection import find_parts
from facealign_jax.data.sidecars import choose_scheme
from facealign_jax.data.threads import map_ahead
from facealign_jax.model.files import load_aligner
from facealign_jax.model.prediction import Model
from facealign_jax.photos.drawing import contact_sheet
from facealign_jax.training.label_checks import find_faults, rank_by_disagreement, too_many
from facealign_jax.training.sightings import Sighting, named_after, place_labels, sight

FLAGS = flags.FlagValues()
flags.DEFINE_string("sheet", "contact_sheet.landmarks.jpg", "The .jpg or .png file to draw.", FLAGS)
flags.DEFINE_string("scheme", None, "A JSON file that describes the landmarks.", FLAGS)
flags.DEFINE_string("model", "default", "The model that the labels are compared with, of any scheme.", FLAGS)
define_plugin(FLAGS, __name__)

_SHEET_FACES, _SUSPECTS, _FEWEST_COMPARED = 48, 5, 4

log = logging.getLogger(__name__)


def run(arguments: list[str]) -> int:
    inputs, sheet = parse(FLAGS, arguments, inputs=True), Path(FLAGS.sheet)
    if len(inputs) != 1:
        raise InputError("give one data folder or list file; see --help")
    if sheet.suffix.lower() not in (".jpg", ".png"):
        raise InputError(f"{sheet}: name a new .jpg or .png file")
    check_own(sheet)
    model = load_aligner(FLAGS.model)
    faces, problems = _check(Path(inputs[0]))
    sightings = sight(model, tqdm([face for face, _ in faces], "aligning", leave=False, disable=None))
    wrong = _wrong_labels(model, sightings)
    problems += wrong.values()
    faces = [each for index, each in enumerate(faces) if index not in wrong]
    sightings = [each for index, each in enumerate(sightings) if index not in wrong]
    for problem in dict.fromkeys(map(str, problems)):
        log.error("facealign: %s", problem)
    if not faces:
        raise InputError(f"{inputs[0]}: no usable faces")

    shapes = np.stack([face.points for face, _ in faces])
    stated = choose_scheme(shapes, Path(FLAGS.scheme) if FLAGS.scheme else None)
    scheme = with_mirror_pairs(stated, shapes)
    print(f"{len(faces)} good faces of {scheme.size} points in {len({f.still for f, _ in faces})} images")
    print(f"{len(problems)} bad files or faces")
    print(f"{np.isnan(shapes).any((1, 2)).sum()} faces with missing points, which training fills in")
    print(f"{sum(outside for _, outside in faces)} faces with points outside the image, which are used")
    print(f"training will {_plan(scheme, shapes)}")
    if scheme.mirror:
        print(_pairs(scheme))
    if error := attempt(_compare, model, stated, scheme, sightings):
        print(f"the labels are not compared with the model: {error}")
    shown = (faces[i][0] for i in np.linspace(0, len(faces) - 1, min(len(faces), _SHEET_FACES), dtype=int))
    tiles = ((face.still.read(), face.points, face.still.path.name) for face in shown)
    write_image(sheet, contact_sheet(tiles))
    print(f"wrote {sheet}")
    return int(bool(problems))


def _plan(scheme: Scheme, shapes: np.ndarray) -> str:
    return f"{'' if scheme.mirror else 'not '}mirror, and divide by the {normalisers_for(scheme, shapes)[0]}"


def _pairs(scheme: Scheme) -> str:
    pairs = " ".join(f"{point}-{twin}" for point, twin in mirror_pairs(scheme.mirror))
    return f"mirror pairs, counted from 0: {pairs or 'none, as all points lie on the axis'}"


def _wrong_labels(model: Model, sightings: list[Sighting]) -> dict[int, InputError]:
    """By its index, an error for each face whose labels clearly don't follow it."""
    mean_shape = np.asarray(model.mean_shape)
    faults = find_faults(mean_shape, sightings)
    # A few faults without a cause may be the model's, and labels that lie on no face may be of something else.
    are_on_faces = 2 * sum(each.labelled(mean_shape) is not None for each in sightings) > len(sightings)
    many = too_many(faults, len(sightings), is_strict=are_on_faces)
    return {
        index: InputError(f"{sightings[index].face.where}: the labels are wrong: {fault.cause}")
        for index, fault in faults.items()
        if fault.explained or index in many
    }


def _compare(model: Model, stated: Scheme, scheme: Scheme, sightings: list[Sighting]) -> None:
    """Prints what a transfer from the model would do otherwise, and the likely labelling mistakes."""
    if len(faces := [each.face for each in sightings]) < _FEWEST_COMPARED:
        raise InputError(f"that needs {_FEWEST_COMPARED} faces")
    placement, shapes = place_labels(model, sightings), np.stack([face.points for face in faces])
    if (plan := _plan(own := named_after(model, stated, placement), shapes)) != _plan(scheme, shapes):
        print(f"with --init, it will {plan}")
    if own.mirror not in ((), scheme.mirror):
        print(f"with --init, {_pairs(own)}")
    suspects = rank_by_disagreement(model, faces, placement.labels)
    print("the faces that disagree most with the model, where a typical one has 1:")
    for face, disagreement, point, pixels in suspects[:_SUSPECTS]:
        print(f"  {face.where}: {disagreement:.1f}; point {point} is {pixels:.0f} px from its expected place")


def _check(path: Path) -> tuple[list[tuple[Annotation, bool]], list[InputError]]:
    """The good faces, each with whether it has points outside its image, and what is wrong with the rest."""
    entries = []
    for part in find_parts(path):
        entries += (found := part.group.read())
        count = sum(isinstance(entry, Annotation) for entry in found)
        print(f"{count} {f'{part.split} ' if part.split else ''}faces in {part}")
    problems = [entry for entry in entries if isinstance(entry, InputError)]
    odd = differing_lengths(read := [entry for entry in entries if isinstance(entry, Annotation)])
    problems += odd.values()
    faces = []
    for index, face in enumerate(read):
        if np.isfinite(face.points).mean() < 0.5:
            problems.append(InputError(f"{face.where}: most of the points are missing"))
        elif index not in odd:
            faces.append(face)
    turned, good = as_viewers_show(faces) if faces else [], []
    faces = [face for face in turned if isinstance(face, Annotation)]
    outliers = find_outliers(np.array([face.points for face in faces]), [face.where for face in faces])
    problems += [*(error for error in turned if isinstance(error, InputError)), *outliers.values()]
    faces = [face for index, face in enumerate(faces) if index not in outliers]
    results = map_ahead(lambda face: attempt(_reaches_outside, face), faces)
    for face, result in zip(tqdm(faces, unit="face", leave=False, disable=None), results, strict=True):
        if isinstance(result, InputError):
            problems.append(result)
        else:
            good.append((face, result))
    return good, problems


def _reaches_outside(face: Annotation) -> bool:
    image, outline = face.still.read(), known_extent(face.points)
    for box in (outline,) if face.box is None else (outline, face.box):
        check_box_in_image(box, image, face.where)
    return bool(np.any(outline[:2] < -0.5) or np.any(outline[2:] > np.array(image.shape[1::-1]) - 0.5))
