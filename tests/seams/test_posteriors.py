"""What every posterior must do: its summaries and predictions are those of its own draws."""

import numpy as np
import pytest
from scipy import special, stats

from pymc_bias.common.rows import Rows
from pymc_bias.engines.posteriors import Conjugate, NormalApproximation
from pymc_bias.families import as_family

MEAN, ROOT = np.array([0.5, -1.0]), np.array([[0.3, 0.1], [0.0, 0.2]])
GAUSSIAN = Conjugate(as_family("gaussian", None), MEAN, ROOT, 12.0, 9)
POISSON = NormalApproximation(as_family("poisson", None), MEAN, ROOT)
POSTERIORS = {
    "conjugate": GAUSSIAN,
    "normal, Poisson": POISSON,
    "normal, binomial": NormalApproximation(as_family("binomial", "logit"), MEAN, ROOT),
    "draws, Gaussian": GAUSSIAN.draw(40_000, np.random.default_rng(1)),
    "draws, Poisson": POISSON.draw(40_000, np.random.default_rng(1)),
}


@pytest.mark.parametrize("name", POSTERIORS)
def test_contract(name):
    posterior, probs, rng = POSTERIORS[name], np.array([0.1, 0.9]), np.random.default_rng(0)
    Z, to_raw = np.array([[1.0, 1, 1], [-1, 0, 2]]), np.array([[1.0, 0], [-3, 2]])
    trials = np.array([9, 4, 20]) if posterior.family.has_trials else np.ones(3, int)
    rows = Rows(np.array([3.0, 1, 0]), np.array([0.2, 0, -0.1]), 1.0 * trials, np.arange(3))
    draws = posterior.draw(40_000, rng)
    raw, eta = draws.beta @ to_raw, draws.beta @ Z + rows.offset
    expected = [raw.mean(axis=0), raw.std(axis=0), *np.quantile(raw, probs, axis=0)]
    np.testing.assert_allclose(np.vstack(posterior.summarise(to_raw, probs)), expected, atol=0.02)

    if draws.sigma is not None:
        outcome = stats.norm(eta, draws.sigma[:, None])
    else:
        is_binomial = posterior.family.has_trials
        outcome = (
            stats.binom(trials, special.expit(eta)) if is_binomial else stats.poisson(np.exp(eta))
        )
    density = (outcome.pmf if draws.sigma is None else outcome.pdf)(rows.y).mean(axis=0)
    np.testing.assert_allclose(posterior.log_predictive(Z, rows), np.log(density), atol=0.02)
    mean, of_mean, of_outcome = posterior.predict(Z, rows, probs)
    np.testing.assert_allclose(mean, outcome.mean().mean(axis=0), atol=0.02)
    np.testing.assert_allclose(of_mean, np.quantile(outcome.mean(), probs, axis=0), atol=0.04)
    for prob, ends in zip(probs, of_outcome, strict=True):
        assert (outcome.cdf(ends).mean(axis=0) > prob - 0.015).all()
        assert (outcome.cdf(ends - 1e-6).mean(axis=0) < prob + 0.015).all()
