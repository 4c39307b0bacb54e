"""Imports point one way."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
BASE = {"_core"}
MAY_IMPORT = {
    "arc/_core": set(),
    "arc/testing": set(),
    "arc/_models": BASE,
    "arc/_tools": BASE,
    "arc/_agent": BASE | {"_tools"},
    "arc/_mcp": BASE | {"_tools"},
    "arc/_skills": BASE | {"_tools"},
    "arc/_sources": BASE | {"_tools"},
    "arc/_tables": BASE | {"_tools"},
    "arc/_runtime": BASE | {"_tools", "_agent", "_skills", "_sources", "_tables"},
    "arc/_workers": BASE | {"_tools", "_agent", "_runtime"},
    "arc/_flows": BASE | {"_tools", "_skills", "_agent", "_runtime"},
    "arc/_rerun": BASE | {"_tools", "_skills", "_sources", "_runtime", "sandbox"},
    "arc/_replay": BASE | {"_tools", "_agent", "_runtime"},
    "arc/_tracing": BASE | {"_models"},
    "stores": BASE,
    "sandbox": BASE | {"_tools"},
    "consolidation": BASE,
    "arc/_facade": BASE
    | {
        "_models",
        "_tools",
        "_agent",
        "_skills",
        "_mcp",
        "_runtime",
        "_workers",
        "_flows",
        "_replay",
        "_rerun",
        "_sources",
        "_tables",
        "_tracing",
        "stores",
        "sandbox",
        "consolidation",
    },
    "arc/_demo": BASE | {"_facade", "testing"},
    "arc/lab": BASE | {"_facade", "_models", "_tools", "consolidation", "stores"},
    "arc/_viewer": BASE | {"_facade", "_tools"},
    "arc/_cli": BASE | {"_facade", "_demo", "_mcp", "_viewer", "lab"},
}


def parts_imported_by(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            assert node.level <= 1, f"{path} has a relative import from outside its folder"
            names = [] if node.level else [node.module]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        for package, _, rest in (name.partition(".") for name in names):
            if package == "arc":
                yield rest.partition(".")[0] or "_facade"


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_a_folder_imports_only_the_layers_below_it(folder):
    allowed = MAY_IMPORT[folder] | {Path(folder).name}
    wrong = {
        (str(path.relative_to(ROOT)), part)
        for path in (ROOT / folder).rglob("*.py")
        for part in parts_imported_by(path)
        if part not in allowed
    }
    assert wrong == set()


def test_every_folder_has_its_place():
    assert {f"arc/{p.parent.name}" for p in ROOT.glob("arc/*/__init__.py")} <= MAY_IMPORT.keys()


def test_no_module_imports_itself_through_others():
    """Imports inside a function, or only for type checking, count too."""
    graph = {}
    for folder in ("arc", "stores", "sandbox", "consolidation"):
        for path in (ROOT / folder).rglob("*.py"):
            name = ".".join(path.relative_to(ROOT).with_suffix("").parts).removeprefix("arc.")
            nodes = (n for n in ast.walk(ast.parse(path.read_text())) if type(n) is ast.ImportFrom)
            graph[name] = {node.module.removeprefix("arc.") for node in nodes if node.module}
    assert set(TopologicalSorter(graph).static_order()) >= graph.keys()  # or a CycleError names it
