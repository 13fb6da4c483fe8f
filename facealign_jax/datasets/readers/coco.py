"""COCO keypoints: `x, y, visibility` a point, and boxes as `x, y, w, h`."""

import collections
import json
import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from facealign_jax.datasets.boxes import box_from_sizes
from facealign_jax.datasets.readers.annotation import Annotation, Entries, checked_points, stated_size
from facealign_jax.datasets.readers.image_search import files_named, find_image
from facealign_jax.datasets.splits import splits_named
from facealign_jax.datasets.text import read_text
from facealign_jax.errors import InputError, attempt
from facealign_jax.media.stills import Still

_UNLABELLED, _COVERED, _VISIBLE = range(3)


def recognises(file: Path) -> bool:
    content = read_text(file).content if file.suffix.lower() == ".json" else ""
    return '"images"' in content and ('"keypoints"' in content or '"face_kpts"' in content)


def read(listing: Path) -> Entries:
    """Reads `keypoints` and `bbox`, or COCO-WholeBody's `face_kpts` and `face_box`."""
    text = read_text(listing).content
    images: dict[Any, list[dict[str, Any]]] = collections.defaultdict(list)
    try:
        content = json.loads(text)
        for image in content["images"]:
            if image not in images[image["id"]]:
                images[image["id"]].append(image)
        is_whole_body = any("face_kpts" in row for row in content["annotations"])
        points_key, box_key = ("face_kpts", "face_box") if is_whole_body else ("keypoints", "bbox")
        # Crowds, and people without keypoints, are listed beside the rest.
        rows = [row for row in content["annotations"] if any(row.get(points_key) or ())]
        rows = [row for row in rows if row.get("face_valid", True)]
        # Some tools flag every labelled point with a 1.
        tells_occlusion = any(_has_visible_point(row[points_key]) for row in rows)
        names = [name for category in content.get("categories", ()) for name in category.get("keypoints", ())]
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{listing}: not a COCO keypoints file ({type(error).__name__}: {error})") from error
    if "left_knee" in names and not is_whole_body:
        raise InputError(f"{listing}: its keypoints are body joints; COCO-WholeBody has the faces' points")
    folders = _split_folders(listing)

    def annotation(row: dict[str, Any], where: str) -> Annotation:
        try:
            (image, *others), keypoints = (
                images[row["image_id"]],
                np.array(row[points_key], float).reshape(-1, 3),
            )
            name, bbox = str(image["file_name"]), list(row.get(box_key) or ())
        except (KeyError, TypeError, ValueError):
            raise InputError(f"{where}: needs a listed image_id, and three numbers a keypoint") from None
        if others:
            raise InputError(f"{where}: {name} and {others[0].get('file_name')} share the id {image['id']}")
        points = checked_points(np.where(keypoints[:, 2:] > _UNLABELLED, keypoints[:, :2], np.nan), where)
        box = box_from_sizes(bbox, where) if any(bbox) else None
        size = stated_size(image.get("width"), image.get("height"))
        covered = keypoints[:, 2] == _COVERED if tells_occlusion else None
        return Annotation(Still(_find(listing, name, where, folders)), points, where, box, size, covered)

    return (
        attempt(annotation, row, f"{listing}, annotation {row.get('id', i)}") for i, row in enumerate(rows)
    )


def _has_visible_point(keypoints: Any) -> bool:
    try:
        return _VISIBLE in np.array(keypoints, float).reshape(-1, 3)[:, 2]
    except (TypeError, ValueError):
        return False  # reading the face will say why


def _split_folders(listing: Path) -> list[Path]:
    """The folders such as `val2017` or `images/default` in which this list's images may be."""
    roots = [listing.parent]
    if listing.absolute().parent.name.lower().startswith("annot"):
        roots.append(Path(os.path.normpath(listing.parent / "..")))
    places = [place for root in roots for place in (root, root / "images") if place.is_dir()]
    folders = [folder for place in places for folder in sorted(place.iterdir()) if folder.is_dir()]
    splits = splits_named(listing.stem)
    named = [folder for folder in folders if re.search(rf"(^|[\W_]){re.escape(folder.name)}$", listing.stem)]
    alike = [folder for folder in folders if splits & splits_named(folder.name)]
    return named or alike or folders


def _find(listing: Path, name: str, where: str, folders: list[Path]) -> Path:
    name = name.strip().replace("\\", "/")
    found = files_named(name, [listing.parent]) or files_named(name, folders)
    if len(found) > 1 and not any(image.parent.name == "images" for image in found):
        raise InputError(f"{where}: {name!r} may be {found[0]} or {found[1]}; name the list for its folder")
    return found[0] if len(found) == 1 else find_image(listing, name, where, "images", ".")
