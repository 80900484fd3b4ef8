import bambi
import numpy as np
import pymc as pm
import pytest

import pymc_bias as pb


def by_hand(means, sigmas, reduced):
    omitted = means - means @ reduced @ np.linalg.pinv(reduced)
    return np.sum(omitted**2, axis=-1) / sigmas**2


@pytest.fixture
def X(data):
    return np.column_stack([np.ones(len(data)), data[["a", "b", "c"]]])


@pytest.fixture
def model(data, X):
    with pm.Model() as model:
        mu = pm.Data("X", X) @ pm.Normal("beta", 0, 3, shape=4)
        sigma = pm.HalfNormal("noise", 2)
        pb.add_delta(mu, sigma, X[:, :3])
        pm.Normal("y", mu, sigma, observed=data.y)
    return model


def test_delta_in_and_from_a_pymc_model(data, X, model):
    fit = pm.sample(200, tune=200, chains=2, cores=1, model=model, random_seed=0, progressbar=False)
    expected = by_hand(fit.posterior["beta"].values @ X.T, fit.posterior["noise"].values, X[:, :3])
    np.testing.assert_allclose(fit.posterior["delta"], expected, atol=1e-8)
    np.testing.assert_allclose(
        pb.delta_from_fit(fit, "y ~ a + b", data, model=model), expected, atol=1e-8
    )
    with pytest.raises(pb.InputError, match="no 'mu'"):
        pb.delta_from_fit(fit, X[:, :3])


def test_changing_the_data_cannot_corrupt_delta(X, model):
    pm.set_data({"X": X[::-1]}, model=model)
    with pytest.raises(AssertionError, match="changed since add_delta"):
        pm.draw(model["delta"])


def test_a_reduced_design_of_other_rows_is_refused(X, model):
    with model, pytest.raises(pb.InputError, match="10 rows"):
        pb.add_delta(model["X"] @ model["beta"], model["noise"], X[:10], name="other")


def test_delta_from_a_bambi_fit(data, X):
    model = bambi.Model("y ~ a + b + c", data)
    fit = model.fit(200, tune=200, chains=2, cores=1, random_seed=0, progressbar=False)
    beta = np.stack([fit.posterior[name] for name in ("Intercept", "a", "b", "c")], axis=-1)
    expected = by_hand(beta @ X.T, fit.posterior["sigma"].values, X[:, :2])
    np.testing.assert_allclose(pb.delta_from_fit(fit, "y ~ a", model=model), expected)
