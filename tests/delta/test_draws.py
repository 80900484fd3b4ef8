import arviz as az
import numpy as np
import pymc as pm
import pytest
import statsmodels.formula.api as smf
from oracles import pointwise_of
from scipy import stats

import pymc_bias as pb

FULL = "y ~ a + b + c + d"
CASES = [("y ~ a + b + c", "flat"), ("y ~ a", "flat"), ("y ~ a", "calibrated")]


@pytest.fixture
def awkward(data):
    """Badly scaled and strongly correlated."""
    return data.assign(a=1e6 + 1e3 * data.a, b=1e-4 * (data.a + 0.02 * data.b), y=500 * data.y)


@pytest.fixture
def model(data):
    return pb.bias_model(FULL, "y ~ a + b", data)


@pytest.mark.parametrize(("reduced", "prior"), CASES)
def test_exact_draws_and_nuts_follow_the_closed_form(awkward, reduced, prior):
    model, posterior = (
        pb.bias_model(FULL, reduced, awkward, prior=prior),
        getattr(pb.model_bias(FULL, reduced, awkward), prior),
    )
    exact = pb.sample_exact(model, random_seed=0)
    assert stats.kstest(exact.posterior["delta"].values.ravel(), posterior.cdf).pvalue > 0.001
    nuts = pm.sample(model=model, chains=2, cores=1, random_seed=0, progressbar=False)
    assert not nuts.sample_stats["diverging"].any()
    assert pb.check_draws(nuts, model).passed
    assert pb.check_draws(exact, model).passed
    assert set(nuts.posterior.data_vars) == set(exact.posterior.data_vars)
    for name in ("beta", "sigma"):
        ours, theirs = (fit.posterior[name] for fit in (exact, nuts))
        assert (
            abs(ours.mean(("chain", "draw")) - theirs.mean(("chain", "draw")))
            < 0.15 * ours.std(("chain", "draw"))
        ).all()
    recomputed = pm.compute_log_likelihood(
        exact, model=model, extend_inferencedata=False, progressbar=False
    )
    np.testing.assert_allclose(recomputed["y"], exact.log_likelihood["y"], atol=1e-6)


@pytest.mark.parametrize("reduced", ["y ~ a + b + c", "y ~ a"])
def test_algorithm_a_follows_the_closed_form(awkward, reduced):
    draws = pb.algorithm_a(FULL, reduced, awkward, draws=20_000, random_seed=0)
    assert stats.kstest(draws, pb.model_bias(FULL, reduced, awkward).flat.cdf).pvalue > 0.001


def test_exact_draws_match_least_squares_and_serve_arviz(data, model):
    fit, ols = pb.sample_exact(model, 5000, random_seed=0), smf.ols(FULL, data).fit()
    beta = fit.posterior["beta"].sel(coefficient=list(ols.params.index))
    np.testing.assert_allclose(beta.mean(("chain", "draw")), ols.params, atol=0.005)
    np.testing.assert_allclose(beta.std(("chain", "draw")), ols.bse * np.sqrt(75 / 73), rtol=0.03)
    exact = pb.candidate_loo([FULL], data, prior="flat")[FULL]
    np.testing.assert_allclose(
        pointwise_of(az.loo(fit, pointwise=True)), pointwise_of(exact), atol=0.05
    )
    assert "beta[a]" in az.summary(fit).index


def test_posterior_prediction_on_old_and_new_rows(data, model):
    fit, ols = pb.sample_exact(model, random_seed=0), smf.ols(FULL, data).fit()
    options = {"random_seed": 0, "progressbar": False}
    old = pm.sample_posterior_predictive(fit, model, **options).posterior_predictive["y"]
    np.testing.assert_allclose(old.mean(("chain", "draw")), ols.fittedvalues, atol=0.1)
    rows = data.head(3).drop(columns="y").assign(a=[5, 6, 7])
    new = pm.sample_posterior_predictive(
        fit, pb.prediction_model(model, rows), predictions=True, **options
    )
    np.testing.assert_allclose(
        new.predictions["y"].mean(("chain", "draw")), ols.predict(rows), atol=0.1
    )


def test_check_fails_wrong_draws_and_allows_for_autocorrelation(data, model):
    right = pb.sample_exact(model, random_seed=0).posterior["delta"].values
    assert not pb.check_draws(1.25 * right, model).passed
    assert not pb.check_draws(
        pb.model_bias(FULL, "y ~ a + b", data).calibrated.rvs(4000, random_seed=0), model
    ).passed
    sticky = pb.check_draws(right[:, :100].repeat(10, axis=1), model)
    assert sticky.passed
    assert sticky.effective_draws < 600
    assert not pb.check_draws(right[0, :20], model).passed


@pytest.mark.parametrize(
    "alter",
    [
        lambda m: pm.Potential("extra", -m["delta"]),
        lambda m: pm.Normal("more", m["sigma"], observed=1.0),
    ],
)
def test_an_altered_model_is_refused(model, alter):
    with model:
        alter(model)
    with pytest.raises(pb.InputError, match="altered"):
        pb.sample_exact(model)


def test_other_models_are_refused(model):
    for other in (pm.Model(), pm.do(model, {"sigma_z": 0.0})):
        with pytest.raises(pb.InputError, match=r"pm\.sample"):
            pb.sample_exact(other)


def test_the_design_cannot_be_swapped(model):
    assert not model.data_vars


def test_the_seed_decides_the_draws(model):
    first, again, other = (
        pb.sample_exact(model, 10, random_seed=s).posterior["delta"] for s in (1, 1, 2)
    )
    assert first.equals(again)
    assert not first.equals(other)
