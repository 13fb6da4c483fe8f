"""The package's two wings, and the one training interface."""

import ast
import re

import jax
import pytest
from helpers import ROOT

import facealign_jax as fa

PACKAGE = ROOT / "facealign_jax"
# From the top down. The rooms of one floor don't import one another.
HOST = ["cli extend", "evaluation", "training", "photos", "data"]
PURE = ["model", "srd cfss", "learned detector transfer", "cascade", "solvers", "core configs"]
FLOORS = {room: floor for floor, rooms in enumerate(HOST + PURE) for room in rooms.split()}
MODULES = [path for path in sorted(PACKAGE.rglob("*.py")) if path.parent != PACKAGE or path.stem == "extend"]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, path
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def room_of(path):
    return path.relative_to(PACKAGE).with_suffix("").parts[0]


def test_imports_point_down():
    edges = {
        (room_of(path), name[1]) for path in MODULES for name in imports(path) if name[0] == PACKAGE.name
    }
    assert len(edges) > 30
    assert [(own, other) for own, other in edges if own != other and FLOORS[other] <= FLOORS[own]] == []


def test_the_pure_wing_needs_no_library_of_the_host():
    libraries = {name[0] for path in MODULES if FLOORS[room_of(path)] >= len(HOST) for name in imports(path)}
    assert "jax" in libraries and not libraries & {"cv2", "PIL", "av", "absl", "matplotlib", "tensorboardX"}


def test_only_a_methods_own_code_and_the_registry_ask_which_it_is():
    question = r"\.method (==|!=|(not )?in )|is(instance|subclass)\(.*\b(Sdm|O?[Ss]rd|Cfss|Learned|Cascade)\b"
    asking = [path for path in MODULES if re.search(question, path.read_text())]
    assert asking == [PACKAGE / "training/recipes/__init__.py"]


@pytest.mark.parametrize("name", ["sdm", "osrd", "cfss_practical", "learned", "detector"])
def test_jax_export_knows_records_by_the_names_that_they_were_released_with(name):
    serialised = jax.export.export(jax.jit(lambda model: 0))(fa.load(name)).serialize()
    found = set(re.findall(rb"facealign_jax[\w.]+#1", serialised))
    assert len(found) > 4 and found <= set((ROOT / "tests/data/record_names.txt").read_bytes().split())
