import ast
import subprocess
import sys
from pathlib import Path

import pymc_bias as pb

PACKAGE = Path(pb.__file__).parent
LAYERS = [
    "common",
    "families",
    "design",
    "hosts",
    "engines",
    "storage",
    "delta",
    "comparison",
    "search",
]


def imports_of(layer):
    for file in (PACKAGE / layer).rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name.split(".") for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield node.module.split(".")


def test_each_layer_imports_only_from_those_before_it():
    for place, layer in enumerate(LAYERS):
        used = {parts[1] for parts in imports_of(layer) if parts[0] == "pymc_bias"}
        assert used <= set(LAYERS[: place + 1]), layer


def test_libraries_stay_in_their_layers():
    libraries = {layer: {parts[0] for parts in imports_of(layer)} for layer in LAYERS}
    assert [layer for layer in LAYERS if "formulaic" in libraries[layer]] == ["design"]
    assert [layer for layer in LAYERS if "arviz" in libraries[layer]] == ["hosts"]


def test_importing_loads_no_heavy_library():
    script = (
        "import sys, pymc_bias; print({'pymc', 'arviz', 'numba', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_every_public_name_is_documented():
    assert [name for name in pb.__all__ if not getattr(pb, name).__doc__] == []
