"""Draws the manual's pictures, from Matplotlib's public-domain portrait and from the tables of results.md.

python docs/figures.py FOLDER
"""

import re
import sys
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import facealign_jax as fa
from facealign_jax.core.geometry.schemes import IBUG_68, part_masks
from facealign_jax.evaluation.hardware import portrait_view

IMAGE, BOX = portrait_view(400, face_share=0.56)
# The first and last points of the jaw, the brows and the nose, and of the eyes and the lips, which are rings.
LINES, RINGS = ((0, 16), (17, 21), (22, 26), (27, 30), (31, 35)), ((36, 41), (42, 47), (48, 59), (60, 67))
GREEN = "#00e060"


def panels(rows: int, columns: int, inches: float) -> tuple[Figure, np.ndarray]:
    figure = Figure(figsize=(columns * inches, rows * inches + 0.3), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, subplot_kw={"xticks": [], "yticks": []})


def outline(axes: Axes, shape: np.ndarray, colour: str, width: float = 1, alpha: float = 1) -> None:
    for first, last in LINES + RINGS:
        points = [*range(first, last + 1), *([first] if (first, last) in RINGS else [])]
        axes.plot(*np.asarray(shape)[points].T, color=colour, linewidth=width, alpha=alpha)


def cfss_candidates() -> Figure:
    """Each stage's candidates as they are drawn, and the result."""
    stages = fa.trace(fa.load("cfss"), IMAGE, BOX)
    figure, (row,) = panels(1, 5, 2.4)
    for number, (axes, stage) in enumerate(zip(row[:-1], stages, strict=False), 1):
        for shape in stage["drawn"]:
            outline(axes, shape, "yellow", 0.7, 0.7)
        axes.set_title(f"Stage {number}: {len(stage['drawn'])} candidates")
    outline(row[-1], np.asarray(stages[-1]["shape"]), GREEN, 1.3)
    row[-1].set_title(f"The result of stage {len(stages)}")
    for axes in row:
        axes.imshow(IMAGE)
    return figure


def srd_atoms() -> Figure:
    """The first stage's shape atoms that have the largest codes on the portrait."""
    model = fa.load("srd")
    codes, mean = np.asarray(fa.trace(model, IMAGE, BOX)[0]["codes"]), np.asarray(model.mean_shape)
    atoms = np.asarray(model.aligner.stages[0].shape_atoms.weights)  # type: ignore[attr-defined]
    figure, grid = panels(2, 6, 1.9)
    for axes, atom in zip(grid.flat, np.argsort(-np.abs(codes)), strict=False):
        move = np.sign(codes[atom]) * atoms[atom].reshape(-1, 2)
        outline(axes, mean, "0.75")
        outline(axes, mean + 0.13 * move / np.linalg.norm(move, axis=1).max(), "tab:blue", 1.4)
        axes.set(title=f"code {codes[atom]:+.2f}", aspect="equal", xlim=(-0.7, 0.7), ylim=(0.7, -0.7))
    return figure


def osrd_occluder() -> Figure:
    """SRD and OSRD on a face whose mouth is covered by a part of the uniform."""
    covered, (srd, osrd) = IMAGE.copy(), map(fa.load, ("srd", "osrd"))
    covered[205:285, 175:320] = portrait_view(400, 0.56, centre=(0.1, -0.25)).image[110:190, 110:255]
    clear, found = fa.predict(osrd, IMAGE, BOX).points, fa.predict(osrd, covered, BOX)
    codes = np.abs(fa.trace(osrd, covered, BOX)[-1]["occlusion_codes"]).sum(1)
    strengths = codes @ part_masks(IBUG_68, np.asarray(osrd.mean_shape))
    figure, (row,) = panels(1, 4, 3)
    for axes, name, points in (
        (row[0], "SRD", fa.predict(srd, covered, BOX).points),
        (row[1], "OSRD", found.points),
    ):
        outline(axes, np.asarray(clear), "white", 0.7)
        outline(axes, np.asarray(points), GREEN, 1.3)
        axes.set_title(name)
    for axes, title, values in (
        (row[2], "Its occlusion codes", strengths),
        (row[3], "Its occlusion", found.occlusion),
    ):
        axes.scatter(*np.asarray(found.points).T, 18, np.asarray(values), cmap="cool", vmin=0)
        axes.set_title(title)
    for axes in row:
        axes.imshow(covered)
    return figure


def landmarks() -> Figure:
    """The 68 points with their indices, on the mean shape."""
    mean = np.array(fa.load().mean_shape)
    # The lips are parted, and their inner corners moved in, or the numbers would collide.
    mean[[*range(55, 60), 65, 66, 67], 1] += 0.05
    mean[[60, 64]] += [[0.04, 0.015], [-0.04, 0.015]]
    figure, ((axes,),) = panels(1, 1, 7.5)
    outline(axes, mean, "0.8", 2)
    for index, (x, y) in enumerate(mean):
        circle = {"boxstyle": "circle,pad=0.15", "facecolor": "white", "edgecolor": "tab:blue"}
        axes.text(x, y, str(index).center(2), ha="center", va="center", fontsize=8.5, bbox=circle)
    axes.set(aspect="equal", frame_on=False)
    axes.invert_yaxis()
    return figure


def table(first_column: str) -> tuple[list[str], dict[str, list[str]]]:
    """The header of a table of the results, and each bundled model's cells."""
    text = (Path(__file__).parent / "results.md").read_text()
    header, _, *lines = (
        re.findall(rf"\| Model \| {first_column} .*?\n\n", text, re.DOTALL)[0].strip().splitlines()
    )
    rows = {line.split("`")[1]: line.split("|")[2:-1] for line in lines if line.startswith("| `")}
    return [name.strip() for name in header.split("|")[2:-1]], rows


def error_curves() -> Figure:
    figure, (bounds, rows) = Figure(figsize=(7, 4.2), layout="constrained"), table("3")
    axes = figure.add_subplot(xlabel="NME, % of the inter-pupil distance", ylabel="% of the faces within it")
    for name, shares in rows.items():
        axes.plot(np.array(bounds, float), np.array(shares, float), ".-", linewidth=1, label=name)
    axes.legend(loc="lower right")
    axes.grid(alpha=0.3)
    return figure


def speed() -> Figure:
    (errors, by_error), (times, by_time) = table("Common"), table("ms")
    figure = Figure(figsize=(7, 4.2), layout="constrained")
    axes = figure.add_subplot(
        xlabel="time relative to dlib", ylabel="NME on 300-W", xlim=(0, 4.3), ymargin=0.1
    )
    for name, cells in by_time.items():
        point = float(cells[times.index("Ratio")]), float(by_error[name][errors.index("Full")])
        axes.plot(*point, "o")
        axes.annotate(name, point, (0, -14), textcoords="offset points", ha="center")
    axes.grid(alpha=0.3)
    return figure


if __name__ == "__main__":
    (folder,) = map(Path, sys.argv[1:])
    for picture in (cfss_candidates, osrd_occluder):
        picture().savefig(folder / f"{picture.__name__}.jpg", dpi=100, pil_kwargs={"quality": 88})
    for picture in (srd_atoms, landmarks, error_curves, speed):
        picture().savefig(folder / f"{picture.__name__}.png", dpi=90)
