import arviz as az
import pytest

import pymc_bias as pb
from pymc_bias.hosts.adapter.fits import is_arviz_1


@pytest.fixture(scope="session")
def loos():
    """A baseline and thirty useless predictors."""
    table = pb.simulate_one_effect(100, 30, random_seed=0)
    return pb.candidate_loo({"base": "y ~ 1"} | {x: f"y ~ {x}" for x in table.columns[1:]}, table)


@pytest.fixture(scope="session")
def az_compare():
    """`az.compare` without rounding."""
    return lambda models, **options: az.compare(
        models, **options, **({"round_to": "none"} if is_arviz_1() else {})
    )


@pytest.fixture
def table(loos, az_compare):
    return az_compare(loos, method="pseudo-BMA")
