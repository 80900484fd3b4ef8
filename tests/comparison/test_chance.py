"""Runs of one model, a few unequal or nested models, and what the verdict says of them."""

from dataclasses import replace

import arviz as az
import numpy as np
import pandas as pd
import pytest
from oracles import loo_by_hat_matrix, pointwise_of
from scipy import signal, stats

import pymc_bias as pb
from pymc_bias.comparison.pointwise import read_scores
from pymc_bias.hosts.adapter.fits import is_arviz_1
from pymc_bias.hosts.containers import draws_container

pytestmark = pytest.mark.filterwarnings("ignore:Estimated shape")


def chain_fit(X, y, rho, rng, prior_precision=0):
    """Two chains with autocorrelation `rho`, for a regression with σ = 1."""
    covariance = np.linalg.inv(X.T @ X + prior_precision * np.eye(X.shape[1]))
    steps = rng.normal(size=(2, 400, X.shape[1])) * np.sqrt(1 - rho**2)
    noise = signal.lfilter([1], [1, -rho], steps, axis=1)[:, 200:].reshape(400, -1)
    beta = covariance @ X.T @ y + noise @ np.linalg.cholesky(covariance).T
    logs = stats.norm.logpdf(y, beta @ X.T)
    variables = {"beta": (("column",), beta)}
    return draws_container(variables, {"obs": range(len(y))}, 2, y, lambda r: logs[:, r], True)


def share_with_a_winner(runs, count):
    names, rng = list(range(len(runs))), np.random.default_rng(0)
    winners = []
    for _ in range(20):
        chosen = {j: runs[j] for j in rng.choice(names, count, replace=False).tolist()}
        alone, named = pb.compare(chosen), pb.compare(chosen, next(iter(chosen)))
        winners.append([alone.p_chance < 0.05, named.p_baseline < 0.05, len(alone.best_set) == 1])
    return np.mean(winners, axis=0).max()


@pytest.mark.parametrize(("columns", "rho"), [(2, -0.3), (2, 0.9), (20, 0.9)])
def test_runs_of_one_model_have_no_winner(columns, rho):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(60, columns)), rng.normal(size=60)
    loos = [az.loo(chain_fit(X, y, rho, rng), pointwise=True) for _ in range(16)]
    assert share_with_a_winner(loos, 2) <= 0.05
    assert share_with_a_winner(loos, 6) <= 0.05


@pytest.mark.parametrize(
    "options", [{"draws": 400}, {"prior": pb.R2D2()}, {"inference": pb.MCMC(draws=200, chains=2)}]
)
def test_sampled_candidates_have_no_winner_among_their_own_runs(data, options):
    runs = [
        pb.candidate_loo({"m": "y ~ a + b + g"}, data, random_seed=seed, **options)["m"]
        for seed in range(5)
    ]
    assert len({pointwise_of(run).sum() for run in runs}) == 5
    assert share_with_a_winner(runs, 2) <= 0.05


@pytest.mark.parametrize(("rho", "prior_precision"), [(0, 0), (0.8, 0), (0.8, 2000)])
def test_the_monte_carlo_variance_of_a_fit_matches_that_of_reruns(rho, prior_precision):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 3))
    y = X.sum(axis=1) + rng.normal(size=40)
    fits = {run: chain_fit(X, y, rho, rng, prior_precision) for run in range(40)}
    scored = read_scores(fits, None, is_waic=False).values()
    ratio = np.mean([s.monte_carlo for s in scored]) / np.var([s.values.sum() for s in scored])
    assert 0.5 < ratio < 2


def test_an_error_that_all_rows_share_is_no_lead():
    # A prior at odds with the data makes each run better or worse in every row at once.
    rng = np.random.default_rng(0)
    X, y = np.ones((30, 1)), 30 + rng.normal(size=30) / 10
    fits = [chain_fit(X, y, 0.9, rng, prior_precision=3000) for _ in range(8)]
    values = [pointwise_of(az.loo(fit, pointwise=True)) for fit in fits]
    assert share_with_a_winner(values, 2) > 0.2
    totals = np.sum(values, axis=1)
    extremes = {"high": fits[totals.argmax()], "middle": fits[np.argsort(totals)[4]]}
    assert pb.compare(extremes).p_chance > 0.05


def test_exact_loo_gets_no_allowance(loos):
    values = {name: pointwise_of(loo) for name, loo in loos.items()}
    first, second = pb.compare(loos, "base"), pb.compare(values, "base")
    assert (first.p_chance, first.p_baseline) == (second.p_chance, second.p_baseline)
    assert first.best_set == second.best_set


def simulated(effects, models, count=200, n=100):
    rng = np.random.default_rng(0)
    for _ in range(count):
        X = rng.normal(size=(n, len(effects)))
        y = X @ effects + rng.normal(size=n)
        yield np.column_stack([loo_by_hat_matrix(X[:, columns], y) for columns in models])


@pytest.mark.parametrize(
    ("effects", "models"),
    [
        ([0.1], [[0], []]),
        ([0.1] * 3, [[], [0], [0, 1], [0, 1, 2]]),
        ([0.5, 0.5], [[0], [1]]),
        ([0.5, 0.5, 0], [[0], [1], [2]]),
        ([0.4] * 6, [[j] for j in range(6)]),
    ],
)
def test_few_models_rarely_give_a_false_winner(effects, models):
    results = [(pb.compare(m), pb.compare(m, 0)) for m in simulated(effects, models)]
    limit = stats.binom.ppf(0.99, len(results), 0.05)
    is_poor = {j: bool(c) and not effects[c[0]] for j, c in enumerate(models)}
    false = [r.p_chance < 0.05 and not is_poor[r.table.index[len(models) // 2]] for r, _ in results]
    assert sum(false) <= limit
    assert sum(named.p_baseline < 0.05 for _, named in results) <= limit


@pytest.mark.parametrize(("good", "useless"), [(7, 5), (9, 3), (16, 14)])
def test_useless_models_make_no_winner_among_a_majority_of_equals(good, useless):
    models = [[j] for j in range(good + useless)]
    called = [
        pb.compare(m).p_chance < 0.05 for m in simulated([0.5] * good + [0] * useless, models)
    ]
    assert sum(called) <= stats.binom.ppf(0.99, len(called), 0.05)


UNLUCKY_BASELINE = pytest.mark.xfail(
    reason="a good baseline that scores like the median is taken for one of the field", strict=True
)


@pytest.mark.parametrize(
    ("good", "useless", "test"),
    [
        (2, 10, "p_baseline"),
        (2, 10, "p_chance"),
        (8, 22, "p_baseline"),
        pytest.param(8, 22, "p_chance", marks=UNLUCKY_BASELINE),
    ],
)
def test_a_good_baseline_is_not_beaten_by_its_few_equals(good, useless, test):
    matrices = simulated([0.5] * good + [0] * useless, [[j] for j in range(good + useless)])
    called = [getattr(pb.compare(matrix, 0), test) < 0.05 for matrix in matrices]
    assert sum(called) <= stats.binom.ppf(0.99, len(called), 0.05)


@pytest.mark.parametrize(("count", "power"), [(12, 0.75), (30, 0.72)])
def test_naming_a_baseline_keeps_the_power_and_each_sentence_has_its_own_test(count, power):
    matrices = list(simulated([0.436] + [0] * (count - 1), [[], *([j] for j in range(count))]))
    results = [pb.compare(matrix, 0) for matrix in matrices]
    assert sum(r.p_chance < 0.05 for r in results) >= stats.binom.ppf(0.01, len(results), power)
    assert any(r.p_chance < 0.05 <= r.p_baseline for r in results)
    for matrix, result in zip(matrices, results, strict=True):
        said = result.verdict
        assert ("ahead of the baseline by more" in said) == (result.p_baseline < 0.05)
        if result.p_chance < 0.05 <= result.p_baseline:
            assert result.p_chance == pb.compare(matrix).p_chance
            assert "ahead of the median model by more than chance (p_chance" in said
            assert "could be chance (p_baseline" in said
        if len(result.best_set) == 1:
            assert ("asks for less evidence" in said) == (
                "could be" in said or "not clearly" in said
            )


@pytest.mark.parametrize("count", [2, 4, 9])
def test_candidates_that_all_beat_the_baseline_are_said_to(count):
    models = [[], *([0, j] for j in range(1, count + 1))]
    for matrix in simulated([1] + [0] * count, models, 5, n=300):
        result = pb.compare(matrix, 0)
        assert result.p_baseline < 0.001
        assert "ahead of the baseline by more than chance (p_baseline < 0.001" in result.verdict
        assert f"best of {count}" in result.verdict
        assert "not clearly ahead of the median model (p_chance" in result.verdict


def test_the_baseline_test_of_independent_candidates_is_dunnetts():
    # Where totals are plainly normal, it is SciPy's many-to-one test, widened by a twelfth.
    noise = np.random.default_rng(0).normal(size=(2000, 6))
    matrix = 5 * (noise - noise.mean(axis=0)) / noise.std(axis=0) + [0, 0.33, 0, 0, 0, 0]
    expected = stats.dunnett(*matrix.T[1:], control=matrix[:, 0], alternative="greater").pvalue[0]
    matrix[:, 1] += 0.33 / 12
    assert pb.compare(matrix, 0).p_baseline == pytest.approx(expected, abs=0.015)


def test_two_models_print_their_whole_difference(data, az_compare):
    loos = pb.candidate_loo({"large": "y ~ a + b", "small": "y ~ b"}, data)
    table = az_compare(loos)
    expected = [f"{table.loc['small', column]:.1f}" for column in ("elpd_diff", "dse")]
    assert expected[0].startswith("-") == is_arviz_1()
    for result in (pb.compare(loos), pb.correct_comparison(table)):
        header, _, second = str(result).splitlines()[2:5]
        assert header.split()[2:4] == ["elpd_diff", "dse"]
        assert second.split()[2:4] == expected
        assert "median" not in str(result)


def test_sound_comparisons_raise_no_caution():
    results = [pb.compare(m) for m in simulated([0] * 100, [[j] for j in range(100)], 10)]
    assert sum(result.heavy_tail for result in results) > 5
    assert not any(result.cautions or result.doubtful_scale for result in results)
    assert all(("Pareto shape" in str(r)) == r.heavy_tail for r in results)


def test_a_saved_verdict_is_kept_and_a_missing_one_is_derived(loos, tmp_path):
    result = pb.compare(loos, "base")
    pb.save(replace(result, verdict="As decided then."), tmp_path / "result.nc")
    assert "As decided then." in str(pb.load(tmp_path / "result.nc"))
    derived = replace(result, verdict="", remarks=())
    assert (derived.verdict, derived.remarks) == (result.verdict, result.remarks)
    pd.testing.assert_frame_equal(derived.table, result.table)
