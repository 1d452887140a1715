"""Imports point one way. Those inside functions, and those that only annotations need, count too."""

import ast
import sys
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path
from typing import NamedTuple

import zombi_jax

ROOT = Path(zombi_jax.__file__).parent
# A package imports only from itself and from those before it.
LAYERS = """
    errors execution verdicts inputs columns engine
    io rates models trees
    store results run
    gillespie species fixed_tree traits lineages genomes joint coalescent sequences
    stats pure encode convert validate inference
    directory study cli __main__
""".split()  # noqa: SIM905
# What is worth importing late: the libraries that are slow to load, and the optional extras.
SLOW_OR_OPTIONAL = {
    "numpy",
    "jax",
    "scipy",
    "pyarrow",
    "tqdm",
    "dendropy",
    "gffutils",
    "libsbml",
    "matplotlib",
    "h5py",
    "distributed",
}
FILES = {
    ".".join(x.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): x
    for x in ROOT.rglob("*.py")
}
del FILES["__init__"]  # it names every package, and imports each only when it is asked for


class Import(NamedTuple):
    """`name` is a module of ours, or a library. `place` is "top", "function" or "annotations"."""

    name: str
    place: str
    is_ours: bool


def _imports_in(node, place):
    for child in ast.iter_child_nodes(node):
        names = []
        if isinstance(child, ast.Import):
            names = [each.name for each in child.names]
        elif isinstance(child, ast.ImportFrom):
            names = [f"{child.module}.{each.name}" for each in child.names]
        elif isinstance(child, ast.Attribute) and ast.unparse(child.value) == "zombi_jax":
            names = [ast.unparse(child)]
        for top, *rest in (name.split(".") for name in names):
            if top == "zombi_jax":
                modules = (".".join(rest[:end]) for end in range(len(rest), 0, -1))
                yield from [Import(module, place, True) for module in modules if module in FILES][:1]
            elif top not in sys.stdlib_module_names or place == "function":
                yield Import(".".join([top, *rest[: top == "scipy"]]), place, False)
        is_for_types = isinstance(child, ast.If) and ast.unparse(child.test) == "TYPE_CHECKING"
        inner = "annotations" if is_for_types else "function" if isinstance(child, ast.FunctionDef) else place
        yield from _imports_in(child, inner)


@cache
def imports_of(module):
    return set(_imports_in(ast.parse(FILES[module].read_text(encoding="utf-8")), "top"))


@cache
def libraries_loaded_by(module):
    """Those that are loaded as soon as it is."""
    first = [each for each in imports_of(module) if each.place == "top"]
    return {name for x in first for name in (libraries_loaded_by(x.name) if x.is_ours else [x.name])}


def test_each_package_imports_only_from_lower_layers():
    def height(module):
        return LAYERS.index(module.partition(".")[0])

    upwards = [
        (x, each.name)
        for x in FILES
        for each in imports_of(x)
        if each.is_ours and height(each.name) > height(x)
    ]
    assert not upwards


def test_no_modules_import_each_other_in_a_circle():
    graph = {module: {each.name for each in imports_of(module) if each.is_ours} for module in FILES}
    assert len(list(TopologicalSorter(graph).static_order())) == len(FILES)


def test_a_function_imports_only_to_put_off_a_slow_or_optional_library():
    def is_justified(module, each):
        brought = (libraries_loaded_by(each.name) if each.is_ours else {each.name}) - libraries_loaded_by(
            module
        )
        return any(name.partition(".")[0] in SLOW_OR_OPTIONAL for name in brought)

    late = [(module, each) for module in FILES for each in imports_of(module) if each.place == "function"]
    assert late and not [(module, each.name) for module, each in late if not is_justified(module, each)]
