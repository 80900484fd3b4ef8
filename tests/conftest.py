import os
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
from hypothesis import settings

matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def public_data():
    """The folder of third-party data sets, which is not part of the project."""
    folder = Path(os.environ.get("PYMC_BIAS_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            "set PYMC_BIAS_DATA to the public data"
        )
    return folder


@pytest.fixture
def data():
    """`y` depends on a, b and the factor g; c and d are noise."""
    rng, n = np.random.default_rng(0), 80
    table = pd.DataFrame(rng.normal(size=(n, 4)), columns=list("abcd"))
    table["g"] = rng.choice(["low", "mid", "top"], n).astype(object)
    table["y"] = 1 + table.a + 0.6 * table.b + 1.2 * (table.g == "top") + rng.normal(size=n)
    return table


@pytest.fixture
def binary(data):
    return data.assign(y=(data.y > data.y.median()).astype(int))


@pytest.fixture
def counts(data):
    return data.assign(
        y=np.random.default_rng(1).poisson(np.exp(0.5 + 0.5 * data.a + 0.3 * data.b))
    )
