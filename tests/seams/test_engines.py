"""What every engine must do, through the public result."""

from contextlib import ExitStack

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from oracles import pointwise_of
from scipy import special
from uncompiled import TINY, without_compilers

import pymc_bias as pb

QUICK = pb.MCMC(draws=400, chains=2)
ENGINES = {
    "conjugate": ("data", {}),
    "flat": ("data", {"prior": "flat"}),
    "logit": ("binary", {"family": "bernoulli"}),
    "probit": ("binary", {"family": "bernoulli", "link": "probit"}),
    "poisson": ("counts", {"family": "poisson"}),
    "refit": ("data", {"rule": "corrected", "estimates": "refit"}),
    "trials": ("successes", {"family": "binomial", "trials": "m"}),
    "trials refit": ("successes", {"family": "binomial", "trials": "m", "estimates": "refit"}),
    "r2d2": ("data", {"prior": "r2d2"}),
    "horseshoe": ("data", {"prior": "horseshoe", "estimates": "refit"}),
    "logit horseshoe": ("binary", {"family": "bernoulli", "prior": "horseshoe"}),
    "mcmc": ("data", {"inference": QUICK, "estimates": "refit"}),
    "projection": ("data", {"method": "projection"}),
    "r2d2 projection": ("data", {"method": "projection", "prior": "r2d2"}),
    "trials projection": (
        "successes",
        {"family": "binomial", "trials": "m", "method": "projection"},
    ),
    "poisson projection": (
        "counts",
        {"family": "poisson", "method": "projection", "prior": "normal"},
    ),
}


@pytest.fixture
def successes(data):
    trials = np.arange(80) % 4 + 1
    return data.assign(
        m=trials, y=np.random.default_rng(0).binomial(trials, special.expit(data.y - 1))
    )


def own_model(terms, data):
    with pm.Model() as model:
        X = np.column_stack([np.ones(len(data)), data[sorted(terms)]])
        pm.Normal("y", X @ pm.Normal("beta", shape=X.shape[1]), 1.2, observed=data["y"])
    return model


@pytest.mark.parametrize("engine", [*ENGINES, "own model"])
def test_a_search_holds_together(request, tmp_path, engine):
    fixture, options = ENGINES.get(engine, ("data", {"inference": TINY}))
    table, is_own = request.getfixturevalue(fixture), engine == "own model"
    if is_own:
        request.addfinalizer((stack := ExitStack()).close)
        stack.enter_context(without_compilers())

    def search(terms, **more):
        given = (
            {"model": own_model, "terms": terms} if is_own else {"model": f"y ~ {'+'.join(terms)}"}
        )
        return pb.forward_search(data=table, **given, **options, **more)

    path = search(["d", "a"], folds=2, test=table.head(6))
    assert (path.order, path.complete, len(path.held_out)) == (("a", "d"), True, 80)
    assert path.table["elpd"][0] < path.validated_elpd < path.table["elpd"].max() + 5
    assert path.test_elpd == pytest.approx(path.log_predictive(table.head(6)).sum())
    assert pointwise_of(path.loo(2)).sum() == pytest.approx(path.table["elpd"][2])
    assert np.isfinite(path.metrics).all(axis=None)
    if path.method == "loo":  # the same set of terms, entered in the other order
        other = search(["a", "d"], force="d", validate=False)
        np.testing.assert_allclose(pointwise_of(other.loo(1)), pointwise_of(path.loo(2)), atol=1e-6)
    pb.save(path, tmp_path / "path.nc")
    loaded = pb.load(
        tmp_path / "path.nc", **({"model": own_model, "data": table} if is_own else {})
    )
    assert str(loaded) == str(path)
    pd.testing.assert_frame_equal(loaded.held_out, path.held_out)
    pd.testing.assert_frame_equal(loaded.predict(table.head(6)), path.predict(table.head(6)))


@pytest.mark.parametrize("engine", ENGINES)
def test_our_regressions_agree_with_pymc(request, tmp_path, engine):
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
