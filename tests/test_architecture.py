import ast
import re
import subprocess
import sys
from pathlib import Path

import pymc_bias as pb

PACKAGE = Path(pb.__file__).parent
SHARED = ["common", "families", "design", "hosts", "engines", "storage"]
FEATURES = {"delta": [], "comparison": [], "averaging": [], "search": ["averaging"]}
LAYERS = [*SHARED, *FEATURES]


def imports_of(layer):
    for file in (PACKAGE / layer).rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name.split(".") for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield node.module.split(".")


def test_imports_run_one_way():
    assert {init.parent.name for init in PACKAGE.glob("*/__init__.py")} == set(LAYERS)
    for place, layer in enumerate(LAYERS):
        used = {parts[1] for parts in imports_of(layer) if parts[0] == "pymc_bias"}
        assert used <= {layer, *SHARED[:place], *FEATURES.get(layer, [])}, layer


def test_only_a_family_knows_its_link():
    for file in set(PACKAGE.rglob("*.py")) - set((PACKAGE / "families").glob("*.py")):
        is_old = "format1" in file.parts
        branches = re.findall(
            r"family\.(?:name|link) (?:[=!]=|in|not in) ", file.read_text("utf-8")
        )
        assert is_old or not branches, file


def test_rendering_reads_only_public_fields():
    for file in [*PACKAGE.glob("*/text.py"), *PACKAGE.glob("*/plots.py")]:
        nodes = ast.walk(ast.parse(file.read_text(encoding="utf-8")))
        assert not [n.attr for n in nodes if isinstance(n, ast.Attribute) and n.attr[0] == "_"], (
            file
        )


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


def test_any_stands_only_behind_a_named_alias():
    for layer in ("common", "families", "design", "engines", "delta"):
        for file in (PACKAGE / layer).rglob("*.py"):
            nodes = ast.walk(ast.parse(file.read_text(encoding="utf-8")))
            assert "Any" not in {n.id for n in nodes if isinstance(n, ast.Name)}, file
