"""Other tools' formats, which aren't read. They are known by how they begin, so that a message can help."""

import re
from pathlib import Path

from facealign_jax.datasets.tables import TABLE_SUFFIXES
from facealign_jax.datasets.text import read_text
from facealign_jax.errors import attempt

_HEAD_BYTES = 64_000
_TABLE = "a table of image,x0,y0,x1,y1,... in pixels"
_NUMBER = r"[ \t]+[-+.\de]+"

# For each: its extensions, a pattern that its beginning has, what it is, and what to give in its place.
_FORMATS = (
    (
        (".xml",),
        r"<annotations>\s*<(version|meta|image|track)\b",
        "CVAT's XML",
        "export the task from CVAT as COCO Keypoints",
    ),
    (
        (".json", *TABLE_SUFFIXES),
        r'keypointlabels|\A(?=.*"original_width")(?=.*"from_name")',
        "a Label Studio export",
        f"export the project as COCO with its keypoints, or give {_TABLE}",
    ),
    (
        (".txt",),
        # A class, a box in shares of the image, and three points or more.
        rf"\A\s*\d+([ \t]+(0(\.\d*)?|1(\.0*)?|\d(\.\d*)?e-\d+)){{4}}({_NUMBER}){{6,}}[ \t]*(\r|\n|\Z)",
        "YOLO-pose labels",
        "export them from your labelling tool as COCO keypoints",
    ),
    (
        TABLE_SUFFIXES,
        r"\A\W*scorer\b.*\n\W*bodyparts\b",
        "DeepLabCut's table",
        "save it with one header line of image,nose_x,nose_y,... in place of its three",
    ),
    ((".tps", ".txt"), r"(?i)\A\s*LM3?\s*=\s*\d", "a TPS file", f"export {_TABLE}, with y downward"),
)


def describe(file: Path) -> str:
    """Says which of these formats the file has and what to export in its place, or nothing if it has none."""
    suffix = file.suffix.lower()
    if suffix == ".h5" and file.stem.startswith("CollectedData"):
        return f"it is DeepLabCut's HDF5 file, which isn't read; give {_TABLE}"
    possible = [each for each in _FORMATS if suffix in each[0]]
    text = attempt(read_text, file, _HEAD_BYTES) if possible else None
    for _, pattern, name, advice in possible:
        if isinstance(text, tuple) and re.search(pattern, text.content, re.DOTALL):
            return f"it is {name}, which isn't read; {advice}"
    return ""
