"""Cartoon faces of six points, and tiny configs for them. The releases made `data/format_*.zip` of both."""

import json

import cv2
import numpy as np
from facealign_jax.configs import cfss, learned, osrd, sdm, srd

MEAN = np.array([[-22, -18], [22, -18], [0, 4], [-16, 22], [16, 22], [0, 50]])


def cartoons(count, seed=0):
    """Images, points and boxes. The legacy generator's stream never changes."""
    rng, images, shapes = np.random.RandomState(seed), [], []
    for _ in range(count):
        points = np.round(MEAN + rng.normal(0, 2.5, MEAN.shape) + rng.normal(80, 5, 2)).astype(int)
        pixels = rng.randint(0, 90, (160, 160)).astype("u1")
        cv2.ellipse(pixels, (points[5] - [0, 52]).tolist(), (44, 52), 0, 0, 360, 200, -1)
        cv2.line(pixels, points[3].tolist(), points[4].tolist(), 60, 3)
        for centre, radius in zip(points[:3].tolist(), (6, 6, 3), strict=True):
            cv2.circle(pixels, centre, radius, 40, -1)
        images.append(pixels)
        shapes.append(points)
    return np.stack(images), np.float64(shapes), np.tile([50.0, 55, 110, 135], (count, 1))


def write_cartoons(folder, count=40):
    folder.mkdir()
    lines = ["image,x0,y0,x1,y1"]
    for index, (pixels, points, box) in enumerate(zip(*cartoons(count), strict=True)):
        cv2.imwrite(str(folder / f"{index}.bmp"), pixels)  # a workdir notes the files' sizes
        rows = "".join(f"{x + 1} {y + 1}\n" for x, y in points)
        (folder / f"{index}.pts").write_text(f"version: 1\nn_points: 6\n{{\n{rows}}}\n")
        lines.append(",".join([f"{index}.bmp", *map(str, box)]))
    (folder / "boxes.csv").write_text("\n".join([*lines, ""]))
    return folder


def get_config(method):
    config = {"sdm": sdm, "cfss": cfss, "srd": srd, "osrd": osrd, "learned": learned}[method].get_config(
        "smoke"
    )
    config.data.update(copies=4, validation_share=0.2)
    if method == "learned":
        config.update(updates=150, batch_size=8, zooms=(1.0, 0.95), polish=get_config("sdm"))
        config.stages.update(channels=(4,), levels=(2,), depth=(1,), width=(12,), crop_px=(64,), steps=(2,))
        config.polish.data.folds = 1
        config.polish.stages.face_px = (48,)
        return config
    config.data.folds = 2
    config.stages.update(shared_pca=(True,), reach=(1.6,))
    if method == "cfss":
        config.stages.rank = (0, 8)
    if method.endswith("srd"):
        config.atoms = 16
    return config


def write_coco(folder):
    """Lists the cartoons that `write_cartoons` wrote, with every fifth point flagged as covered."""
    _, points, boxes = cartoons(40)
    flags = 1 + (np.arange(240) % 5 > 0).reshape(40, 6, 1)
    rows = [
        {"image_id": index, "keypoints": own.ravel().tolist(), "bbox": [*box[:2], *box[2:] - box[:2]]}
        for index, (own, box) in enumerate(zip(np.dstack([points, flags]), boxes, strict=True))
    ]
    images = [{"id": index, "file_name": f"{index}.bmp"} for index in range(40)]
    (folder / "faces.json").write_text(json.dumps({"images": images, "annotations": rows}))
    return folder / "faces.json"


def write_labelme(folder):
    """Gives each cartoon that `write_cartoons` wrote a labelme file, and the pattern that names those."""
    for index, points in enumerate(cartoons(40)[1].tolist()):
        shapes = [{"label": f"p{i}", "points": [own], "shape_type": "point"} for i, own in enumerate(points)]
        (folder / f"{index}.json").write_text(json.dumps({"imagePath": f"{index}.bmp", "shapes": shapes}))
    return folder / "*.json"
