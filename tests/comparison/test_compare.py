import copy

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from oracles import pointwise_of, predictive
from scipy import special, stats

import pymc_bias as pb
from pymc_bias.common.correction import tail_shape
from pymc_bias.hosts.adapter.fits import is_arviz_1, make_container, read_group, with_groups


def one_predictor_loos(effect, seed, count=20):
    table = pb.simulate_one_effect(100, count, effect=effect, random_seed=seed)
    return pb.candidate_loo([f"y ~ {x}" for x in table.columns[1:]], table)


def exact_fit(formula, table):
    return pb.sample_exact(
        pb.bias_model(formula, formula.split("~")[0] + "~ 1", table), 250, random_seed=0
    )


def test_the_table_matches_arviz_and_plots_there(loos, az_compare):
    ours, theirs = pb.compare(loos).table, az_compare(loos)
    assert ours.index.tolist() == theirs.index.tolist()
    for column in ("elpd" if is_arviz_1() else "elpd_loo", "elpd_diff", "dse", "rank"):
        np.testing.assert_allclose(ours[column], theirs[column].astype(float), atol=1e-9)
    np.testing.assert_allclose(ours["weight"], theirs["weight"], atol=0.02)
    # ArviZ's bootstrap is not seeded, so one run of it could stray by the whole tolerance.
    runs = [az_compare(loos, method="BB-pseudo-BMA")["weight"] for _ in range(8)]
    np.testing.assert_allclose(ours["weight_bma"], np.mean(runs, axis=0), atol=0.03)
    assert az.plot_compare(ours) is not None


@pytest.mark.parametrize(
    ("count", "n", "spread"), [(3, 50, 1), (200, 300, 1), (60, 20, 300), (150, 3000, 0.01)]
)
def test_stacking_weights_meet_the_conditions_for_an_optimum(count, n, spread):
    logs = spread * np.random.default_rng(0).normal(size=(n, count)) - 800
    weights = pb.compare(logs).table["weight"].sort_index().to_numpy()
    densities = special.softmax(logs, axis=1)
    assert weights.min() >= 0
    assert weights.sum() == pytest.approx(1)
    assert np.mean(densities / (densities @ weights)[:, None], axis=0).max() < 1 + 1e-6


def test_chance_is_rarely_taken_for_a_winner_and_a_real_effect_is_found():
    def share_called_real(effect):
        return np.mean(
            [pb.compare(one_predictor_loos(effect, s, 12)).p_chance < 0.05 for s in range(60)]
        )

    assert share_called_real(0) <= 0.075
    assert share_called_real(0.4) >= 0.6


def test_the_best_set_covers_an_equally_good_model():
    rng = np.random.default_rng(0)
    results = [pb.compare(rng.normal(size=(100, 8)) * np.linspace(0.5, 1.5, 8)) for _ in range(200)]
    assert min(np.mean([model in r.best_set for r in results]) for model in (0, 7)) >= 0.88
    assert np.mean([r.p_chance < 0.05 for r in results]) <= 0.075


def test_a_clear_winner_stands_alone():
    result = pb.compare(one_predictor_loos(0.7, 0))
    assert result.best_set == ("y ~ x1",)
    assert result.p_chance < 0.001
    assert result.heavy_tail
    assert "more than chance" in result.verdict


@pytest.mark.parametrize("count", [12, 30, 100, 1000])
def test_the_tail_diagnostic_has_its_stated_false_alarm_rate(count):
    rng = np.random.default_rng(1)
    alarms = [np.greater(*tail_shape(rng.normal(size=count))) for _ in range(1000)]
    assert 0.02 < np.mean(alarms) < 0.08


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("count", [1, 2, 11, 12])
@pytest.mark.parametrize("identical", [False, True])
def test_few_or_identical_models(count, identical):
    logs = np.random.default_rng(0).normal(size=(40, count))
    result = pb.compare(logs[:, [0] * count] if identical else logs)
    assert np.isfinite([result.threshold, result.corrected_gain, result.p_chance]).all()
    assert "nan" not in str(result)
    has_threshold = count > 2 and not identical
    assert ("fewer than 12" in " ".join(result.remarks)) == (has_threshold and count < 12)
    assert ("fewer than 100 rows" in " ".join(result.remarks)) == (count > 1)
    assert not result.cautions
    assert not identical or (result.p_chance == 1 and len(result.best_set) == count)


def test_order_of_rows_and_models_and_a_common_level_change_nothing(loos):
    frame = pd.DataFrame({name: pointwise_of(loo) for name, loo in loos.items()})
    first, second = pb.compare(frame, "base"), pb.compare(frame.iloc[::-1, ::-1] - 3000, "base")
    assert (second.p_chance, second.threshold) == pytest.approx(
        (first.p_chance, first.threshold), abs=1e-3
    )
    assert second.best_set == first.best_set


def test_fits_and_loo_results_mix_and_align_by_their_labels(data):
    loos = pb.candidate_loo({"small": "y ~ a", "large": "y ~ a + b"}, data, prior="flat")
    shuffled = exact_fit("y ~ a + b", data.sample(frac=1, random_state=0))
    expected = pb.compare(loos)
    for large in (shuffled, az.loo(shuffled, pointwise=True)):
        result = pb.compare({"small": loos["small"], "large": large})
        assert (result.gain, result.gain_se) == pytest.approx(
            (expected.gain, expected.gain_se), abs=0.2
        )


def test_transposed_observations_are_paired_by_dimension():
    values = xr.DataArray(np.random.default_rng(0).normal(size=(6, 6)), dims=("site", "year"))
    assert pb.compare({"one": values, "same": values.T}).table["dse"].max() == 0


@pytest.mark.parametrize(
    ("formula", "change", "message"),
    [
        ("np.log(y + 10) ~ a", lambda d: d, "different responses"),
        ("y ~ a", lambda d: d.iloc[::-1].reset_index(drop=True), "different order"),
        ("y ~ a", lambda d: d.head(70), "70 and 80 rows"),
        ("y ~ a", lambda d: d.set_axis(d.index + 5), "row labels"),
    ],
)
def test_fits_to_other_data_are_refused(data, formula, change, message):
    with pytest.raises(pb.InputError, match=message):
        pb.compare({"one": exact_fit("y ~ b", data), "other": exact_fit(formula, change(data))})


def test_unusable_models_are_refused_with_the_remedy(data):
    fit = exact_fit("y ~ a", data)
    logs = read_group(fit, "log_likelihood")
    two = with_groups(fit, log_likelihood=logs.assign(z=logs["y"]))
    cases = {
        "compute_log_likelihood": make_container({"posterior": read_group(fit, "posterior")}),
        "var_name=": two,
        "pointwise=True": az.loo(fit, pointwise=False),
        "NaN or infinite": with_groups(fit, log_likelihood=logs.where(logs.obs > 0, -np.inf)),
        "cannot be ranked": np.append(np.zeros(79), np.nan),
        "candidate_loo": "y ~ a",
    }
    for message, model in cases.items():
        with pytest.raises(pb.InputError, match=f"'bad'.*{message}"):
            pb.compare({"good": fit, "bad": model})
    assert pb.compare({"one": fit, "two": two}, var_name="y").gain == 0


@pytest.mark.skipif(not is_arviz_1(), reason="only ArviZ 1.x subsamples")
def test_subsampled_loo_is_refused(data):
    fit = exact_fit("y ~ a", data)
    with pytest.raises(pb.InputError, match="subsampled"):
        pb.compare({"all": fit, "some": az.loo_subsample(fit, observations=20, pointwise=True)})


@pytest.mark.skipif(not is_arviz_1(), reason="only ArviZ 1.x has K-fold results")
def test_k_fold_results_mix_with_loo(data):
    class Refit(az.SamplingWrapper):
        def sel_observations(self, idx):
            return data.drop(index=idx), data.iloc[idx]

        def sample(self, rows):
            return exact_fit("y ~ a + b", rows)

        def get_inference_data(self, fit):
            return fit

        def log_likelihood__i(self, rows, fit):
            beta, sigma = (fit.posterior[name].values for name in ("beta", "sigma"))
            mean = beta @ np.column_stack([np.ones(len(rows)), rows[["a", "b"]]]).T
            logs = stats.norm.logpdf(rows.y, mean, sigma[..., None])
            return xr.DataArray(logs, {"obs": rows.index}, ("chain", "draw", "obs"))

    k_fold = az.loo_kfold(
        exact_fit("y ~ a + b", data), Refit(None), pointwise=True, folds=np.arange(80) % 4 + 1
    )
    result = pb.compare({"k-fold": k_fold} | pb.candidate_loo(["y ~ 1"], data))
    assert result.best == "k-fold"
    assert "K-fold" in result.cautions[0]
    assert result.table["elpd"].iloc[0] == pytest.approx(k_fold.elpd)


@pytest.mark.skipif(is_arviz_1(), reason="only ArviZ 0.23 has WAIC and other scales")
def test_waic_and_deviance_results(data):
    fits = {"small": exact_fit("y ~ a", data), "large": exact_fit("y ~ a + b", data)}
    waics = {name: az.waic(fit, pointwise=True, scale="deviance") for name, fit in fits.items()}
    assert pb.compare(waics).gain == pytest.approx(pb.compare(fits).gain, abs=0.1)
    assert pb.correct_comparison(az.compare(waics, ic="waic", scale="deviance")).best == "large"


@pytest.mark.filterwarnings("ignore:Estimated shape")
def test_high_pareto_k_is_reported(data, az_compare):
    data.loc[0, ["c", "y"]] = 12, 30  # an outlier that only c accounts for
    fits = {"without c": exact_fit("y ~ a", data), "with c": exact_fit("y ~ c", data)}
    assert az.loo(fits["without c"], pointwise=True).pareto_k.max() > 1
    for result in (pb.compare(fits), pb.correct_comparison(az_compare(fits))):
        assert "without c" in result.high_pareto_k
        assert "Pareto k" in str(result)


def test_advice_knows_nested_models(data):
    def advice(*formulas):
        return pb.compare(pb.candidate_loo(formulas, data)).verdict

    assert "take the larger" in advice("y ~ a + b + g", "y ~ a + b + g + c")
    assert "gives all the weight to 'y ~ a + c'" in advice("y ~ a + c", "y ~ a + d")


def test_averaged_predictions_are_the_weighted_mixture(data):
    result = pb.compare(pb.candidate_loo({"a": "y ~ a", "b": "y ~ b"}, data, prior="flat"))
    new, weights = data.head(4), result.table["weight"]
    parts = {x: stats.t(*predictive(data[[x]], data.y, new[[x]])) for x in "ab"}
    found = result.predict(new)
    assert weights.min() > 0.05
    np.testing.assert_allclose(found["mean"], sum(weights[x] * t.mean() for x, t in parts.items()))
    np.testing.assert_allclose(
        sum(weights[x] * t.cdf(found["upper"]) for x, t in parts.items()), 0.95, atol=0.015
    )
    np.testing.assert_allclose(
        np.exp(result.log_predictive(new)), sum(weights[x] * t.pdf(new.y) for x, t in parts.items())
    )


def test_results_cannot_be_changed(loos):
    result = pb.compare(copy.deepcopy(loos))
    table = result.table
    table["gain"] = 0
    assert result.table["gain"].any()
    with pytest.raises(AttributeError):
        result.gain = 0
