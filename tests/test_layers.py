"""Imports run one way."""

import ast
from pathlib import Path

import unsettled

LAYERS = [
    {"__main__", "__init__"},
    {"cli"},
    {"api"},
    {"config"},
    {"composition"},
    {"reports"},
    {"early_exit", "discussion", "debate"},
    {"engines", "grading"},
    {"cluster"},
    {"store"},
    {"settings", "progress"},
    {"errors"},
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}
PACKAGE = Path(unsettled.__file__).parent


def imports():
    """Each file's path within the package, with the dotted names that it imports."""
    for path in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for alias in node.names:
                    yield path.relative_to(PACKAGE).with_suffix(""), (prefix + alias.name).split(".")


def test_no_part_imports_one_above_or_beside_it():
    upward = [
        (str(path), name[1])
        for path, name in imports()
        if name[0] == "unsettled" and len(name) > 1 and name[1] != path.parts[0]
        if DEPTH[name[1]] <= DEPTH[path.parts[0]]
    ]
    assert upward == []


def test_hydra_stays_at_the_door_and_ray_at_the_edges():
    assert {str(path) for path, name in imports() if name[0] in ("hydra", "omegaconf")} == {"composition"}
    assert {path.parts[0] for path, name in imports() if name[0] == "ray"} == {"cluster", "engines"}
