"""What every engine must do, through the public result."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from oracles import pointwise_of

import pymc_bias as pb

QUICK = pb.MCMC(draws=400, chains=2)
ENGINES = {
    "conjugate": ("data", {}),
    "flat": ("data", {"prior": "flat"}),
    "logit": ("binary", {"family": "bernoulli"}),
    "probit": ("binary", {"family": "bernoulli", "link": "probit"}),
    "poisson": ("counts", {"family": "poisson"}),
    "r2d2": ("data", {"prior": "r2d2"}),
    "horseshoe": ("data", {"prior": "horseshoe"}),
    "logit horseshoe": ("binary", {"family": "bernoulli", "prior": "horseshoe"}),
    "mcmc": ("data", {"inference": QUICK}),
    "projection": ("data", {"method": "projection"}),
    "poisson projection": (
        "counts",
        {"family": "poisson", "method": "projection", "prior": "normal"},
    ),
}


@pytest.mark.parametrize("engine", ENGINES)
def test_contract(request, tmp_path, engine):
    fixture, options = ENGINES[engine]
    table = request.getfixturevalue(fixture).assign(copy=lambda t: -2 * t.a, one=1.0)
    before, new = table.copy(), table.head(6)
    path = pb.forward_search("y ~ a + g + d + copy + one", table, folds=2, **options)
    pd.testing.assert_frame_equal(table, before)
    assert path.order[0] == "a"
    assert set(path.order) == {"a", "g", "d"}
    assert set(path.set_aside) == {"copy", "one"}
    assert path.size >= 1
    assert path.table["elpd"][0] - 5 < path.validated_elpd < path.table["elpd"].max() + 5
    assert pointwise_of(path.loo(2)).sum() == pytest.approx(path.table["elpd"][2])

    shorter = pb.forward_search(
        "y ~ a + g + d + copy + one", table, validate=False, max_terms=1, **options
    )
    np.testing.assert_array_equal(shorter.table["elpd"], path.table["elpd"][:2])
    if path.method == "loo":
        assert path.candidates(1)["elpd"].max() == pytest.approx(path.table["elpd"][1], abs=0.7)

    # PyMC, given our draws, must find our own likelihood and predictions.
    draws, predicted = path.draws(3, random_seed=0), path.predict(new, 3)
    logs = pm.compute_log_likelihood(
        draws, model=path.to_pymc(3), extend_inferencedata=False, progressbar=False
    )
    np.testing.assert_allclose(logs["y"], draws.log_likelihood["y"], atol=1e-6)
    average = np.log(np.exp(logs["y"].values[..., :6]).mean(axis=(0, 1)))
    np.testing.assert_allclose(path.log_predictive(new, 3), average, atol=0.05)
    simulated = pm.sample_posterior_predictive(
        draws, path.to_pymc(3, new_data=new), random_seed=0, progressbar=False
    )
    np.testing.assert_allclose(
        simulated.posterior_predictive["y"].mean(("chain", "draw")), predicted["mean"], atol=0.25
    )
    assert (predicted["mean_lower"] < predicted["mean"]).all()
    assert (predicted["mean"] < predicted["mean_upper"]).all()

    pb.save(path, tmp_path / "path.nc")
    loaded = pb.load(tmp_path / "path.nc")
    assert str(loaded) == str(path)
    pd.testing.assert_frame_equal(loaded.table, path.table)
    pd.testing.assert_frame_equal(loaded.predict(new, 3), predicted)
