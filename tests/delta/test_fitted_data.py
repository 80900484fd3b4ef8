"""δ and a projection's reference are those of the data and the likelihood that were fitted."""

import bambi
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from uncompiled import uncompiled  # noqa: F401

import pymc_bias as pb
from pymc_bias.hosts.adapter.fits import make_container, read_group

FEW = {"draws": 10, "tune": 10, "chains": 1, "progressbar": False, "random_seed": 0}


def test_set_data_after_sampling_changes_nothing(data):
    X = data[["a", "b"]].to_numpy()
    with pm.Model() as model:
        mu = pm.Data("k", 2.0) * pm.Data("X", X) @ pm.Normal("beta", shape=2)
        pm.Normal("y", mu, pm.HalfNormal("sigma"), observed=pm.Data("seen", data.y))
        fit = pm.sample(nuts_sampler="pymc", **FEW)
    for rows in (X[::-1], X[:7]):
        pm.set_data({"X": rows, "k": 5.0, "seen": rows[:, 0]}, model=model)
        np.testing.assert_allclose(pb.delta_from_fit(fit, X, model=model), 0, atol=1e-12)
        means = pb.Reference.from_fit(fit, model).linear_predictor
        np.testing.assert_allclose(means, 2 * fit.posterior["beta"].values @ X.T)
    np.testing.assert_array_equal(model["X"].get_value(), X[:7])
    with pytest.raises(pb.InputError, match="does not record the data"):
        pb.Reference.from_fit(make_container({"posterior": read_group(fit, "posterior")}), model)
    with model:
        pm.Potential("weights", pt.sum(mu))
    with pytest.raises(pb.InputError, match="potential"):
        pb.Reference.from_fit(fit, model)


def test_a_bambi_fit_with_aliases_a_fixed_sigma_and_a_potential(data):
    def make(rows):
        options = {"priors": {"sigma": 2}, "potentials": [("slope", lambda a: -(a**2))]}
        model = bambi.Model("scale(y) ~ a + b", rows, **options)
        model.set_alias({"a": "slope"})
        return model

    model = make(data)
    fit = model.fit(**FEW)
    left = data.b - np.polyval(np.polyfit(data.a, data.b, 1), data.a)
    expected = fit.posterior["b"] ** 2 * np.sum(left**2) / 4
    np.testing.assert_allclose(pb.delta_from_fit(fit, "y ~ a", model=model), expected)
    with pytest.raises(pb.InputError, match="order"):
        pb.delta_from_fit(fit, "y ~ a", data.sort_values("b"), model=model)
    with pytest.raises(pb.InputError, match="order"):
        pb.Reference.from_fit(fit, make(data[::-1]))


@pytest.mark.parametrize(
    "response", ["weighted(y, w)", "censored(y, s)", "truncated(y, -9)", "constrained(y, -9)"]
)
def test_a_likelihood_that_is_not_plain_is_refused(data, response):
    priors = {"sigma": 1, **dict.fromkeys(["Intercept", "a"], bambi.Prior("Normal", sigma=2))}
    data = data.assign(w=2.0, s=np.where(data.b > 1, "right", "none"))
    model = bambi.Model(f"{response} ~ a", data, priors=priors)
    fit = model.fit(**FEW)
    with pytest.raises(pb.InputError, match="without weights, censoring"):
        pb.Reference.from_fit(fit, model)
    with pytest.raises(pb.InputError, match="without weights, censoring"):
        pb.delta_from_fit(fit, "y ~ 1", model=model)
