"""Imports point one way."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import zombi_jax

ROOT = Path(zombi_jax.__file__).parent


def imported(path):
    """The packages that a module needs at once. Methods such as `write` reach further when called."""
    for node in ast.parse(path.read_text(encoding="utf-8")).body:
        if isinstance(node, ast.ImportFrom) and node.module.startswith("zombi_jax"):
            yield from node.module.split(".")[1:2] or [each.name for each in node.names]


def test_no_packages_need_each_other_and_the_engine_knows_no_biology():
    needs = {}
    for path in ROOT.rglob("*.py"):
        package = path.relative_to(ROOT).parts[0].removesuffix(".py")
        needs.setdefault(package, set()).update(set(imported(path)) - {package})
    order = list(TopologicalSorter(needs).static_order())
    assert order.index("engine") < order.index("species") < order.index("study")
    assert needs["engine"] <= {"errors", "execution", "inputs", "ragged"}
