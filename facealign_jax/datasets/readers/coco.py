"""COCO keypoints: `x, y, visibility` a point, where 0 means not labelled, and boxes as `x, y, w, h`."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from facealign_jax.datasets.boxes import box_from_sizes
from facealign_jax.datasets.readers.annotation import Annotation, Entries, checked_points, find_image
from facealign_jax.errors import InputError, attempt


def read(listing: Path) -> Entries:
    try:
        content = json.loads(listing.read_bytes())
        images = {image["id"]: image for image in content["images"]}
        # Crowds, and people without keypoints, are listed beside the rest.
        rows = [row for row in content["annotations"] if any(row.get("keypoints") or ())]
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{listing}: not a COCO keypoints file ({type(error).__name__}: {error})") from error

    def annotation(row: dict[str, Any], where: str) -> Annotation:
        try:
            image, keypoints = images[row["image_id"]], np.array(row["keypoints"], float).reshape(-1, 3)
            name = str(image["file_name"])
        except (KeyError, TypeError, ValueError):
            raise InputError(f"{where}: needs a listed image_id, and three numbers a keypoint") from None
        points = checked_points(np.where(keypoints[:, 2:] > 0, keypoints[:, :2], np.nan), where)
        box = box_from_sizes(row["bbox"], where) if row.get("bbox") else None
        size = (image["width"], image["height"]) if image.keys() >= {"width", "height"} else None
        return Annotation(find_image(listing, name, where, "images", "."), points, where, box, size)

    return (
        attempt(annotation, row, f"{listing}, annotation {row.get('id', i)}") for i, row in enumerate(rows)
    )
