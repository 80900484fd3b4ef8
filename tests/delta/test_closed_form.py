import json

import mpmath
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

import pymc_bias as pb


def from_ratio(q, dof, ratio):
    return pb.model_bias_from_rss(
        rss_full=1, rss_reduced=1 + ratio, n=dof + q + 1, p_full=q + 1, p_reduced=1
    )


def assert_figures(bias, mallows, unbiased, prob, interval):
    found = bias.mallows, bias.fujikoshi_satoh, bias.flat.prob_reduced_better
    assert found == pytest.approx((mallows, unbiased, prob), abs=1e-6)
    assert bias.flat.interval(0.9) == pytest.approx(interval, rel=2e-6)
    assert (bias.threshold, bias.preferred) == (1, "reduced")


def test_the_papers_printed_sums_of_squares():
    bias = pb.model_bias_from_rss(rss_full=3.084, rss_reduced=3.109, n=54, p_full=5, p_reduced=4)
    assert_figures(bias, -0.602789, -0.619001, 0.592922, (0.00583960, 5.256933))


def test_the_earlier_edition_gives_the_papers_probability():
    bias = pb.model_bias_from_rss(
        rss_full=0.10978, rss_reduced=0.10987, n=54, p_full=5, p_reduced=4
    )
    assert bias.flat.prob_reduced_better == pytest.approx(0.673, abs=5e-4)


def test_surgical_unit(public_data):
    table = pd.read_csv(public_data / "surgical_unit.csv")
    bias = pb.model_bias("lny ~ x1 + x2 + x3 + x4", "lny ~ x1 + x2 + x3", table)
    assert_figures(bias, -0.609492, -0.625431, 0.594336, (0.00580093, 5.234986))


@pytest.mark.parametrize(
    ("name", "formula"), [("Longley", "y ~ ."), ("Pontius", "y ~ x + I(x**2)")]
)
def test_nist_certified_values(public_data, name, formula):
    certified = json.loads((public_data / "nist_certified.json").read_text())[name]
    table = pd.read_csv(public_data / f"nist_{name.lower()}.csv")
    bias = pb.model_bias(formula, "y ~ 1", table)
    assert bias.rss_full == pytest.approx(certified["residual_sum_of_squares"], rel=1e-9)
    assert bias.rss_reduced - bias.rss_full == pytest.approx(
        certified["regression_sum_of_squares"], rel=1e-9
    )
    path = pb.forward_search(formula, table, prior="flat", validate=False, max_terms=6)
    found = path.coefficients(len(path.order)).sort_index(key=lambda i: i.str.replace("I(x", "y"))
    assert found["mean"].tolist() == pytest.approx(certified["coefficients"], rel=1e-8)


def test_ingredients_match_statsmodels(data):
    formulas = "y ~ a * g + b + c", "y ~ a + b"
    bias, (full, reduced) = (
        pb.model_bias(*formulas, data),
        (smf.ols(f, data).fit() for f in formulas),
    )
    f_value, _, q = full.compare_f_test(reduced)
    assert (bias.rss_full, bias.rss_reduced, bias.threshold) == pytest.approx(
        (full.ssr, reduced.ssr, q)
    )
    assert bias.mallows == pytest.approx(q * (f_value - 1))


@pytest.mark.parametrize("q", [1, 3, 40])
@pytest.mark.parametrize(
    ("dof", "signal"), [(5, 0.01), (5, 300), (1000, 8), (10**9, 3), (10**9, 1e7)]
)
def test_flat_posterior_is_a_mixture_of_noncentral_chi_squares(q, dof, signal):
    flat, precision = from_ratio(q, dof, signal / dof).flat, stats.chi2(dof)
    for prob in (0.02, 0.5, 0.97):
        x = flat.ppf(prob)
        expected = integrate.quad(
            lambda u, x=x: stats.ncx2.cdf(x, q, flat.ratio * precision.ppf(u)), 0, 1, epsabs=1e-8
        )[0]
        assert expected == pytest.approx(prob, abs=1e-6)


@pytest.mark.parametrize(
    ("q", "dof", "ratio"), [(2, 6, 0.3), (5, 100, 0.05), (50, 100, 1.0), (4, 30, 0)]
)
def test_calibrated_posterior_matches_its_series(q, dof, ratio):
    gamma, share, half = mpmath.gamma, mpmath.mpf(ratio) / (1 + ratio), mpmath.mpf(0.5)
    weights = [
        share**j
        * gamma((dof + q - 1) * half + j)
        * gamma(half + j)
        / gamma(j + 1)
        / gamma(q * half + j)
        for j in range(600)
    ]
    total = sum(weights)
    weights, dofs = np.array([float(w / total) for w in weights]), 1 + 2 * np.arange(600)
    posterior = from_ratio(q, dof, ratio).calibrated
    for x in (0.2, q, 3 * q):
        assert posterior.cdf(x) == pytest.approx(weights @ stats.chi2.cdf(x, dofs), abs=1e-8)
        assert posterior.pdf(x) == pytest.approx(weights @ stats.chi2.pdf(x, dofs), rel=1e-6)
    assert posterior.mean() == pytest.approx(weights @ dofs)
    assert stats.kstest(posterior.rvs(3000, random_seed=0), posterior.cdf).pvalue > 0.001


@given(st.integers(1, 300), st.floats(0.5, 9), st.floats(-12, 6), st.floats(0.001, 0.999))
def test_distribution_functions_invert_each_other(q, log_dof, log_ratio, prob):
    bias = from_ratio(q, int(10**log_dof), 10**log_ratio)
    for posterior in (bias.flat, bias.calibrated):
        assert posterior.cdf(posterior.ppf(prob)) == pytest.approx(prob, abs=1e-6)


def test_verdict_comes_from_the_calibrated_prior():
    bias = from_ratio(10, 100, 0.1)  # F = 1: ten useless columns
    assert bias.flat.prob_reduced_better < 0.5
    assert bias.preferred == "reduced"
    assert "flat prior disagrees" in str(bias)


def test_arrays_and_several_models_agree_with_single_calls(data):
    several = pb.model_bias("y ~ a + b + c", ["y ~ a + b", "y ~ a"], data)
    X = np.column_stack([np.ones(len(data)), data[["a", "b", "c"]]])
    assert several["y ~ a"].mallows == pytest.approx(pb.model_bias(X, X[:, :2], data.y).mallows)
    assert several.table["threshold"].to_dict() == {"y ~ a + b": 1, "y ~ a": 2}


def test_only_fujikoshi_satoh_is_lost_with_two_spare_rows():
    bias = from_ratio(1, 2, 0.5)
    assert bias.fujikoshi_satoh is None
    assert 0 < bias.flat.prob_reduced_better < 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rss_reduced": 1}, "swapped"),
        ({"n": 5}, "p_full < n"),
        ({"rss_full": 0}, "rss_full"),
        ({"n": 5.5}, "whole"),
    ],
)
def test_impossible_sums_of_squares_are_refused(change, message):
    with pytest.raises(pb.InputError, match=message):
        pb.model_bias_from_rss(
            **{"rss_full": 2, "rss_reduced": 3, "n": 50, "p_full": 5, "p_reduced": 4} | change
        )
