"""The package fits into an environment that someone else set up."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from numba.core.errors import NumbaError
from packaging.requirements import Requirement

import pymc_bias as pb
from pymc_bias.common.compiled import OPTIONS, compiled, compiled_in_place

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))
SEARCH = """
import json, sys
import numba, pandas as pd, pymc_bias as pb
from pymc_bias.families.kernel import compile_density

try:
    numba.njit(cache=True)(pb.load_diabetes)
except RuntimeError:
    pass
else:
    sys.exit("Numba still has a folder for its cache")
path = pb.forward_search("y ~ a + b", pd.read_csv("rows.csv"), family="poisson", validate=False)
assert compile_density.cache_info().currsize, "no density was compiled"
print(json.dumps(path.table["elpd"].tolist()))
"""


def test_a_search_runs_where_numba_cannot_write(counts, tmp_path):
    # Permissions do not stop root, but a file in the place of a folder does.
    copy = tmp_path / "pymc_bias"
    shutil.copytree(Path(pb.__file__).parent, copy, ignore=shutil.ignore_patterns("__pycache__"))
    for module in copy.rglob("*.py"):
        (module.parent / "__pycache__").touch()
    nowhere = str(copy / "__pycache__" / "cache")
    folders = dict.fromkeys(["NUMBA_CACHE_DIR", "XDG_CACHE_HOME", "HOME"], nowhere)
    counts.to_csv(tmp_path / "rows.csv", index=False)
    # Optimising the kernels would take most of the time.
    environment = os.environ | folders | {"NUMBA_OPT": "0", "PYTHONPATH": str(tmp_path)}
    printed = subprocess.check_output([sys.executable, "-c", SEARCH], cwd=tmp_path, env=environment)
    expected = pb.forward_search("y ~ a + b", counts, family="poisson", validate=False)
    np.testing.assert_allclose(json.loads(printed), expected.table["elpd"])


def test_numba_still_compiles_without_counting_references(monkeypatch):
    """`_nrt` is private. Where it is honoured, a kernel cannot allocate."""
    monkeypatch.setitem(OPTIONS, "cache", False)

    def allocate(size):
        return len(np.empty(size))

    assert compiled(allocate)(3) == 3
    with pytest.raises(NumbaError, match="empty"):
        compiled_in_place(allocate)(3)


def test_the_python_version_does_not_choose_the_generation():
    project = PROJECT["project"]
    extras = project["optional-dependencies"].values()
    requirements = map(Requirement, sum(extras, project["dependencies"]))
    hosts = [r for r in requirements if r.name in ("pymc", "arviz", "bambi", "nutpie")]
    assert len(hosts) == 4
    assert [str(host) for host in hosts if host.marker] == []
