import arviz as az
import numpy as np
import pytest
from oracles import glm_loo_by_grid, loo_by_refits, pointwise_of, standardise
from scipy import special, stats

import pymc_bias as pb
from pymc_bias.common.pareto import psis_loo
from pymc_bias.hosts.containers import arviz_loo


def loo_of(formula, data, **options):
    return pointwise_of(pb.candidate_loo([formula], data, **options)[formula])


@pytest.mark.parametrize(
    ("prior", "scale"), [("flat", None), ("normal", 10), (pb.Normal(0.2), 0.2)]
)
def test_closed_form_matches_refits(data, prior, scale):
    expected = loo_by_refits(standardise(data[["a", "b", "c"]]), data.y, scale)
    np.testing.assert_allclose(loo_of("y ~ a + b + c", data, prior=prior), expected, atol=1e-8)


def test_more_columns_than_rows():
    table = pb.simulate_blocks(20, 40, random_seed=0)
    expected = loo_by_refits(standardise(table.iloc[:, 1:]), table.y, 1)
    np.testing.assert_allclose(loo_of("y ~ .", table, prior=pb.Normal(1)), expected, atol=1e-8)


def test_the_default_prior_does_not_inflate_a_tiny_sigma(data):
    precise = data.assign(y=1e4 * data.a + data.c)
    assert loo_of("y ~ a", precise).sum() == pytest.approx(
        loo_of("y ~ a", precise, prior="flat").sum(), abs=0.5
    )


def test_draws_and_arrays_agree_with_the_closed_form(data):
    exact = loo_of("y ~ a + b", data)
    assert 0 < np.abs(loo_of("y ~ a + b", data, draws=4000) - exact).max() < 0.05
    X = np.column_stack([np.ones(len(data)), data.a, data.b])
    np.testing.assert_allclose(pointwise_of(pb.candidate_loo({"m": X}, data.y)["m"]), exact)


def test_results_are_arviz_results(data):
    loos = pb.candidate_loo({"small": "y ~ a", "large": "y ~ a + b"}, data)
    sampled = az.loo(
        pb.sample_exact(pb.bias_model("y ~ a + b + g", "y ~ a", data), random_seed=0),
        pointwise=True,
    )
    assert az.compare(loos | {"sampled": sampled}).index.tolist() == ["sampled", "large", "small"]
    assert "elpd_loo" in str(loos["small"])
    assert type(loos["small"]) is type(sampled)


@pytest.mark.parametrize("inference", ["auto", pb.MCMC(draws=2000)])
@pytest.mark.parametrize("kind", ["logit", "probit", "binomial", "poisson"])
def test_glm_loo_matches_integration(binary, counts, kind, inference):
    trials = np.maximum(counts.y, 5).to_numpy() if kind == "binomial" else None
    table = (counts if kind in ("binomial", "poisson") else binary).assign(exposure=binary.d / 3)
    y, offset = table.y.to_numpy(), table.exposure.to_numpy()
    options, likelihood = {
        "logit": ({"family": "bernoulli"}, lambda e: stats.bernoulli.logpmf(y, special.expit(e))),
        "probit": (
            {"family": "bernoulli", "link": "probit"},
            lambda e: special.log_ndtr((2 * y - 1) * e),
        ),
        "binomial": (
            {"family": "binomial", "trials": trials},
            lambda e: stats.binom.logpmf(y, trials, special.expit(e)),
        ),
        "poisson": (
            {"family": "poisson", "offset": "exposure"},
            lambda e: stats.poisson.logpmf(y, np.exp(e + offset)),
        ),
    }[kind]
    expected = glm_loo_by_grid(standardise(table.a), likelihood, 25 if kind == "poisson" else 2.5)
    found = loo_of("y ~ a", table, inference=inference, **options)
    assert found.sum() == pytest.approx(expected.sum(), abs=0.1 if inference == "auto" else 0.2)
    np.testing.assert_allclose(
        found, expected, rtol=0.01, atol=0.02 if inference == "auto" else 0.08
    )


@pytest.mark.parametrize("sampler", ["nutpie", "pymc"])
@pytest.mark.parametrize("prior", ["flat", pb.Normal(0.1)])
def test_mcmc_matches_the_closed_form_as_the_data_change(data, prior, sampler):
    for formula, rows in [("y ~ a + g + I(2 * a)", data), ("y ~ b", data.head(50))]:
        sampled = loo_of(formula, rows, prior=prior, inference=pb.MCMC(chains=2, sampler=sampler))
        assert sampled.sum() == pytest.approx(loo_of(formula, rows, prior=prior).sum(), abs=0.4)


def test_vectorised_psis_matches_arviz():
    rng = np.random.default_rng(0)
    draws = rng.normal(size=(4000, 1))
    logs = -0.5 * (0.5 * draws - np.linspace(0, 4, 30)) ** 2
    # One heavy tail at four sizes, of which three leave the weights nearly equal.
    tails = np.exp(0.9 * rng.exponential(size=(4000, 1))) * [1e-6, 1e-5, 1e-4, 1e-2]
    logs = np.column_stack([logs, -np.log1p(tails)])
    is_even = np.exp(logs.min(axis=0) - logs).mean(axis=0) > 0.5
    theirs, (pointwise, pareto_k) = arviz_loo(logs, draws, 4), psis_loo(logs.T)
    np.testing.assert_allclose(pointwise, theirs.pointwise, atol=0.01)
    their_k = np.asarray(theirs.pareto_k)
    np.testing.assert_allclose(pareto_k[~is_even], their_k[~is_even], atol=0.06)
    assert their_k[-4:].min() > 0.7
    assert pareto_k[is_even].tolist() == [0.5] * 3


def test_a_doubtful_approximation_that_cannot_be_checked_gets_a_caution(binary, monkeypatch):
    def candidate(formula):
        return pb.candidate_loo([formula], binary, family="bernoulli")

    sound = candidate("y ~ a") | candidate("y ~ b")
    assert not pb.compare(sound).cautions
    monkeypatch.setattr("pymc_bias.engines.laplace.engine.DOUBTFUL_GAP", 0)
    monkeypatch.setattr("pymc_bias.engines.choose.MAX_DRAW_VALUES", 0)
    (caution,) = pb.compare(sound | candidate("y ~ c")).cautions
    assert "Expectation propagation is in doubt for 'y ~ c', and" in caution


def test_a_model_without_loo_is_named(data):
    data.loc[0, "g"] = "only"
    with pytest.raises(pb.InputError, match=r"Model 'lonely'.*prior='normal'"):
        pb.candidate_loo({"fine": "y ~ a", "lonely": "y ~ g"}, data, prior="flat")
