"""Finding the image that an annotation belongs to."""

import collections
import functools
import os
from collections.abc import Iterable
from pathlib import Path

from facealign_jax.errors import InputError
from facealign_jax.files import folded
from facealign_jax.media.images import image_files


def find_image(listing: Path, name: str, where: object, *folders: str) -> Path:
    """A listed image: beside the list, or in one of the `folders` beside it or up to two levels above."""
    name = name.strip().replace("\\", "/")
    places = [".", *(f"{'../' * level}{folder}" for folder in folders for level in range(3))]
    for place in places:
        if found := files_named(name, [listing.parent / place]):
            return found[0]
    raise InputError(f"{where}: no image {name!r} beside the list")


def files_named(name: str, folders: Iterable[Path]) -> list[Path]:
    """The file of this name in each of the folders that has one."""
    paths = (os.path.normpath(folder / name) for folder in folders)
    return [Path(path) for path in paths if os.path.isfile(path)]


class ImagesByName:
    """The images in a folder or, if it has none, in its parent: HELEN and BioID ship theirs apart."""

    def __init__(self, folder: Path) -> None:
        self._images = image_files(folder) or image_files(Path(os.path.normpath(folder / "..")))
        self._folders = {image.parent for image in self._images}

    def find(self, annotation: Path, *names: str) -> Path | None:
        """The image with the first of these names, in any case, and with or without its extension.

        It lies beside the annotation or, if no image does, anywhere.
        """
        folder = annotation.parent if annotation.parent in self._folders else None
        for name in names:
            found = self._index.get((folder, folded(name)), [])
            found = [i for i in found if i.name == name] or [i for i in found if i.stem == name] or found
            if len(found) > 1:
                raise InputError(f"{annotation}: may belong to {found[0]} or to {found[1]}; rename one")
            if found:
                return found[0]
        return None

    @functools.cached_property
    def _index(self) -> dict[tuple[Path | None, str], list[Path]]:
        index = collections.defaultdict(list)
        for image in self._images:
            for folder in (image.parent, None):
                for name in (image.stem, image.name):
                    index[folder, folded(name)].append(image)
        return index
