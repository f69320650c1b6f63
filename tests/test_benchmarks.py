"""The benchmarks are too slow to run here, but they must keep up with the names in the package."""

import ast
import pkgutil
from pathlib import Path

import pytest

SCRIPTS = sorted((Path(__file__).parents[1] / "benchmarks").glob("*.py"))


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.name)
def test_what_a_script_imports_from_the_package_exists(script):
    nodes = ast.walk(ast.parse(script.read_text(encoding="utf-8")))
    imports = [node for node in nodes if isinstance(node, ast.ImportFrom) and node.module.startswith("twostage")]
    for name in (f"{node.module}.{alias.name}" for node in imports for alias in node.names):
        assert pkgutil.resolve_name(name) is not None
