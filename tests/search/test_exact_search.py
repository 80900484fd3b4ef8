from functools import partial

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import statsmodels.formula.api as smf
from oracles import greedy, loo_by_hat_matrix, loo_by_refits, pointwise_of, standardise
from scipy import stats

import pymc_bias as pb

search = partial(pb.forward_search, validate=False, rule="corrected", estimates="refit")


def assert_is_greedy(path, blocks, y, loo):
    order, history = greedy(blocks, np.asarray(y), len(path.order), loo)
    assert list(path.order) == order
    for size, scores in enumerate(history, start=1):
        assert path.candidates(size)["elpd"].to_dict() == pytest.approx(scores, abs=1e-8, rel=0)
        assert path.table["elpd"][size] == pytest.approx(max(scores.values()), abs=1e-8, rel=0)


@pytest.mark.parametrize(
    ("prior", "scale"), [("flat", None), ("normal", 10), (pb.Normal(0.3), 0.3)]
)
def test_the_path_is_a_greedy_search_with_refits(data, prior, scale):
    dummies = pd.get_dummies(data.g, drop_first=True).to_numpy(float)
    blocks = {name: standardise(data[name]) for name in "abcd"}
    blocks["g"] = np.linalg.qr(standardise(dummies))[0] * np.sqrt(len(data))
    assert_is_greedy(
        search("y ~ .", data, prior=prior), blocks, data.y, partial(loo_by_refits, scale=scale)
    )


def test_more_terms_than_rows():
    table = pb.simulate_blocks(15, 25, random_seed=0)
    path = search("y ~ .", table, prior=pb.Normal(1), max_terms=20)
    blocks = {name: standardise(table[name]) for name in table.columns[1:]}
    assert len(path.order) == 20
    assert_is_greedy(path, blocks, table.y, partial(loo_by_refits, scale=1))
    assert len(search("y ~ .", table, prior="flat", max_terms=20).order) < 14


def test_crime(public_data):
    table = pd.read_csv(public_data / "crime_1992x102.csv")
    X, y = table.drop(columns="log_violentPerPop"), table["log_violentPerPop"].to_numpy()
    path = search(X, y, prior="flat", max_terms=8)
    assert_is_greedy(path, {name: standardise(X[name]) for name in X}, y, loo_by_hat_matrix)
    whole = search(X, y, prior="flat", max_terms=200)
    assert (len(whole.order), len(whole.set_aside)) == (100, 2)
    assert whole.table["elpd"].iloc[-1] == pytest.approx(
        loo_by_hat_matrix(standardise(X[list(whole.order)]), y).sum(), abs=1e-8
    )


def test_no_drift_after_hundreds_of_updates():
    table = pb.simulate_blocks(600, 305, rho=0.99, random_seed=0)
    path = search("y ~ .", table, prior="flat", max_terms=300)
    for term, elpd in path.candidates(300)["elpd"].items():
        assert elpd == pytest.approx(
            loo_by_hat_matrix(table[[*path.order[:299], term]], table.y).sum(), abs=1e-8
        )


def test_each_step_is_corrected_by_the_papers_rule():
    path = search("y ~ .", pb.simulate_blocks(random_seed=0), max_terms=15, guard=False)
    table, corrected = path.table, [path.table["elpd"][0]]
    for size in range(1, 16):
        gains = path.candidates(size)["elpd"] - table["elpd"][size - 1]
        upper = gains[gains >= gains.median()] - gains.median()
        threshold = pb.expected_max(101 - size) * np.sqrt(np.mean(upper**2))
        corrected.append(
            corrected[-1] + gains.max() - 1.5 * threshold * (abs(gains.max()) < threshold)
        )
        change = pointwise_of(path.loo(size)) - pointwise_of(path.loo(size - 1))
        assert table.loc[size, ["threshold", "gain_se"]].tolist() == pytest.approx(
            [threshold, 10 * change.std()]
        )
    np.testing.assert_allclose(table["elpd_corrected"], corrected)
    assert path.size == np.argmax(corrected[: table["elpd"].idxmax() + 1])
    assert path.sizes["raw_peak"] == table["elpd"].idxmax()
    assert path.sizes["gain_2se"] == (table["gain"] <= 2 * table["gain_se"])[1:].idxmax() - 1


@pytest.mark.parametrize("n", [300, 1000, 5000])
def test_thirty_equal_effects_are_all_found(n):
    rng = np.random.default_rng(n)
    X = rng.normal(size=(n, 100))
    y = 0.5 * X[:, :30].sum(axis=1) + rng.normal(size=n)
    path = search(X, y)
    assert {f"x{j}" for j in range(30)} <= set(path.selected)
    assert len(path.order) < 60


def test_noise_and_one_strong_predictor():
    for effect, selected in [(0, ()), (0.8, ("x1",))]:
        paths = [
            search("y ~ .", pb.simulate_one_effect(200, 5, effect=effect, random_seed=s))
            for s in range(20)
        ]
        right = [path for path in paths if path.selected == selected]
        assert len(right) > 10
        assert right[0].size == right[0].table["elpd_corrected"].idxmax() == len(selected)
        assert f"suggested size {len(selected)}" in right[0].plot().get_legend_handles_labels()[1]


def test_a_search_cut_short_says_so():
    path = search("y ~ .", pb.simulate_blocks(400, 20, random_seed=0), max_terms=2)
    assert (path.size, path.stop_reason) == (2, "it reached max_terms")
    assert "cut short" in str(path)


def test_hierarchy(data):
    path = search("y ~ a*b*c", data.assign(y=data.y + 5 * data.a * data.b * data.c))
    for size, term in enumerate(path.order):
        assert set(term.split(":")) <= {*path.order[:size], term}
    assert path.order[-1] == "a:b:c"
    assert path.table["candidates"].tolist()[:3] == [0, 3, 2]
    assert "a:b:c" in path.selected


def test_forced_terms(data):
    path = search("y ~ c*d + a + bs(b, df=4)", data, force="d:c")
    assert path.forced == ("c", "d", "c:d")
    assert path.table["candidates"].tolist() == [0, 2, 1]
    assert path.coefficients(0).index.tolist() == ["Intercept", "c", "d", "c:d"]
    assert len(path.coefficients(2)) == 9
    everything = pb.forward_search("y ~ a + b", data, force=["a", "b"])
    assert (everything.size, everything.selected) == (0, ("a", "b"))
    with pytest.raises(pb.InputError, match="No term 'z'"):
        search("y ~ a", data, force="z")


@pytest.mark.parametrize("formula", ["y ~ a * g + np.exp(b)", "y ~ 0 + a + g"])
def test_a_size_gives_what_statsmodels_gives(data, formula):
    path, ols, new = search(formula, data, prior="flat"), smf.ols(formula, data).fit(), data.head(5)
    size, expected = len(path.order), ols.get_prediction(new).summary_frame(alpha=0.1)
    coefficients = path.coefficients(size).loc[ols.params.index]
    np.testing.assert_allclose(coefficients[["lower", "upper"]], ols.conf_int(0.1))
    np.testing.assert_allclose(
        path.predict(new.drop(columns="y"), size), expected.drop(columns="mean_se")
    )
    spread = np.sqrt(expected["mean_se"] ** 2 + ols.scale)
    np.testing.assert_allclose(
        path.log_predictive(new, size),
        stats.t.logpdf(new.y, ols.df_resid, expected["mean"], spread),
    )


def test_the_pymc_model_has_the_same_posterior(data):
    path = search("y ~ a + g", data, prior=pb.Normal(0.2))
    fit = pm.sample(model=path.to_pymc(2), chains=2, cores=1, random_seed=0, progressbar=False)
    beta, exact = fit.posterior["beta"], path.coefficients(2)
    np.testing.assert_allclose(beta.mean(("chain", "draw")), exact["mean"], atol=0.03)
    np.testing.assert_allclose(beta.std(("chain", "draw")), exact["sd"], rtol=0.1)


@pytest.mark.parametrize("rho", [0, 0.5, 0.9])
def test_the_block_simulation_has_the_stated_r2(rho):
    table = pb.simulate_blocks(100_000, 20, rho=rho, random_seed=0)
    assert 1 - 1 / table.y.var() == pytest.approx(0.7, abs=0.005)
    assert table[["x1", "x2", "x6"]].corr().iloc[0].tolist() == pytest.approx([1, rho, 0], abs=0.01)


def test_the_one_effect_simulation_has_unit_variance():
    table = pb.simulate_one_effect(100_000, 2, effect=0.4, random_seed=0)
    assert [table.y.mean(), *table.cov()["y"]] == pytest.approx([1, 1, 0.4, 0], abs=0.015)
