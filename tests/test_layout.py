"""The source's structure: layers, cycles and class names. Imports inside functions count too."""

import ast
from collections import defaultdict
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = ("kernels", "models", "transforms", "pipeline")


def modules(folder):
    """Each module's dotted name, its package and its syntax tree."""
    for path in sorted(folder.rglob("*.py")):
        parts = path.relative_to(folder.parent).with_suffix("").parts
        name = ".".join(parts).removesuffix(".__init__")
        yield name, ".".join(parts[:-1]), ast.parse(path.read_text("utf-8"))


def imports(folder):
    """The modules of `folder` that each of its modules imports."""
    found = list(modules(folder))
    graph = {name: set() for name, _, _ in found}
    for name, package, tree in found:
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                graph[name] |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                source = resolve_name("." * node.level + (node.module or ""), package)
                named = [f"{source}.{alias.name}" for alias in node.names]
                graph[name] |= {each if each in graph else source for each in named}
    return {name: targets & graph.keys() for name, targets in graph.items()}


def cycle(graph):
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return error.args[1]
    return None


def layer(module):
    """The public modules at the top of the package, such as isoline.sklearn, count as models."""
    part = [*module.split("."), ""][1]
    return LAYERS.index(part if part in LAYERS else "pipeline" if part == "__main__" else "models")


@pytest.mark.parametrize("folder", ["isoline", "benchmarks"])
def test_there_is_no_import_cycle(folder):
    assert cycle(imports(ROOT / folder)) is None


def test_a_cycle_through_a_function_is_found(tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app" / "a.py").write_text("from app import b")
    (tmp_path / "app" / "b.py").write_text("def later():\n    from .a import name")
    assert set(cycle(imports(tmp_path / "app"))) == {"app.a", "app.b"}


def test_a_layer_imports_only_itself_and_the_layers_before_it():
    graph = imports(ROOT / "isoline")
    assert [(name, target) for name in graph for target in graph[name] if layer(target) > layer(name)] == []


def test_no_class_name_is_used_twice():
    places = defaultdict(list)
    for name, _, tree in modules(ROOT / "isoline"):
        for node in ast.walk(tree):
            if isinstance(node, ast.ClassDef):
                places[node.name.lstrip("_")].append(name)
    for name in ("Monitor", "Classify"):  # Beam YAML jobs name these transforms by their documented paths.
        places[name] = [place for place in places[name] if place != "isoline.transforms.yaml"]
    assert {name: found for name, found in places.items() if len(found) > 1} == {}
