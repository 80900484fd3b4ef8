"""Responses on different scales, labelled values, and methods that do not mix."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
from oracles import loo_by_refits, pointwise_of, predictive
from scipy import stats

import pymc_bias as pb
from pymc_bias.hosts.adapter.fits import is_arviz_1


@pytest.fixture
def positive(data):
    return data.assign(y=np.exp(3 + data.y / 4))


def exact_fit(formula, table):
    return pb.sample_exact(pb.bias_model(formula, "y ~ 1", table), 250, random_seed=0)


def on_scale_of_y(distribution, transform, y):
    """By differencing the distribution function, which needs no Jacobian."""
    step = 1e-5 * y
    mass = distribution.cdf(transform(y + step)) - distribution.cdf(transform(y - step))
    return np.log(np.abs(mass) / (2 * step))


@pytest.mark.parametrize(
    ("text", "transform"),
    [
        ("np.log(y)", np.log),
        ("log2(y)", np.log2),
        ("np.log10(y + 2)", lambda y: np.log10(y + 2)),
        ("log1p(y)", np.log1p),
        ("np.sqrt(y)", np.sqrt),
        ("np.cbrt(y)", np.cbrt),
        ("I(1 / y)", np.reciprocal),
        ("I(-y / 1000)", lambda y: -y / 1000),
        ("{(y**0.3 - 1) / 0.3}", lambda y: (y**0.3 - 1) / 0.3),
        ("np.power(y, -2)", lambda y: y**-2),
        ("np.log(y / (500 - y))", lambda y: np.log(y / (500 - y))),
        ("np.arcsin(np.sqrt(y / 500))", lambda y: np.arcsin(np.sqrt(y / 500))),
        ("np.arcsinh(y)", np.arcsinh),
        ("scale(y)", lambda y: y),
        ("center(y)", lambda y: y),
        ("standardize(np.log(y))", np.log),
    ],
)
def test_a_transformed_response_is_scored_on_the_scale_of_y(positive, text, transform):
    loos = pb.candidate_loo({"raw": "y ~ a", "other": f"{text} ~ a"}, positive, prior="flat")
    X, y = positive[["a"]].to_numpy(), positive.y.to_numpy()
    refits = [predictive(np.delete(X, i, 0), transform(np.delete(y, i)), X[[i]]) for i in range(80)]
    student = stats.t(*(np.ravel(part) for part in zip(*refits, strict=True)))
    expected = on_scale_of_y(student, transform, y)
    np.testing.assert_allclose(pointwise_of(loos["other"]), expected, atol=1e-4)
    np.testing.assert_allclose(pointwise_of(loos["raw"]), loo_by_refits(X, y))
    assert pb.compare(loos).transformed == ("other",)


def test_mixed_scales_share_their_rows_and_average_on_the_scale_of_y(positive, tmp_path):
    positive.loc[:4, "b"], positive.loc[0, "y"] = np.nan, -1
    loos = pb.candidate_loo({"log": "np.log(y) ~ a", "root": "sqrt(y) ~ b"}, positive, prior="flat")
    pb.save(pb.compare(loos), tmp_path / "result.nc")
    result, used, new = pb.load(tmp_path / "result.nc"), positive[5:], positive[10:14]
    assert result.n == 75
    assert az.compare(loos).index[0] == result.best
    expected = 0
    for name, x, transform in (("log", "a", np.log), ("root", "b", np.sqrt)):
        student = stats.t(*predictive(used[[x]], transform(used.y), new[[x]]))
        density = np.exp(on_scale_of_y(student, transform, new.y.to_numpy()))
        expected += result.table["weight"][name] * density
    np.testing.assert_allclose(np.exp(result.log_predictive(new)), expected, rtol=1e-5)
    with pytest.raises(pb.InputError, match=r"transformed.*log_predictive"):
        result.predict(new)


def test_one_shared_transform_stays_on_its_own_scale(positive):
    loos = pb.candidate_loo(["np.log(y) ~ a", "np.log(y)~b"], positive, prior="flat")
    expected = loo_by_refits(positive[["a"]].to_numpy(), np.log(positive.y))
    np.testing.assert_allclose(pointwise_of(loos["np.log(y) ~ a"]), expected)


@pytest.mark.parametrize(
    ("other", "options", "message"),
    [
        ("I((y - 25)**2) ~ a", {}, "changes sign"),
        ("np.round(y) ~ a", {}, "Jacobian.*not known"),
        ("I(y / y.max()) ~ a", {}, "Jacobian.*not known"),
        ("c ~ a", {}, "different responses"),
        ("np.log(y) ~ a", {"offset": "c"}, "offset="),
    ],
)
def test_responses_without_a_jacobian_are_refused(positive, other, options, message):
    with pytest.raises(pb.InputError, match=message):
        pb.candidate_loo(["y ~ a", other], positive, **options)


@pytest.mark.parametrize("response", ["np.log(y)", "np.sqrt(y)", "I(y / 2)"])
def test_a_lead_that_comes_from_the_scale_is_questioned(positive, az_compare, response):
    fits = {
        name: pb.sample_exact(pb.bias_model(f"{y} ~ a", f"{y} ~ 1", positive), 250, random_seed=0)
        for name, y in (("raw", "y"), ("other", response))
    }
    loos = {name: az.loo(fit, pointwise=True) for name, fit in fits.items()}
    for result in (pb.compare(loos), pb.correct_comparison(az_compare(loos))):
        assert result.doubtful_scale == ("raw",)
        assert "different scales" in result.verdict


def test_a_skewed_response_is_questioned_too(data, az_compare):
    skewed = data.assign(y=np.exp(10 + data.y))
    loos = pb.candidate_loo(["y ~ a"], skewed) | pb.candidate_loo(["np.log(y) ~ a"], skewed)
    assert pb.correct_comparison(az_compare(loos)).doubtful_scale == ("y ~ a",)
    assert pb.compare({name: pointwise_of(loo) for name, loo in loos.items()}).doubtful_scale


def test_a_true_lead_is_not_questioned(data):
    strong = pb.candidate_loo(["y ~ 1", "y ~ a"], data.assign(y=data.y + 2 * data.a))
    assert not pb.compare({name: pointwise_of(loo) for name, loo in strong.items()}).doubtful_scale
    huge = pb.candidate_loo(["y ~ 1", "y ~ a"], data.assign(y=data.y + 200 * data.a))
    assert not pb.compare(huge).doubtful_scale


@pytest.mark.parametrize("labels", [range(80), [f"row {j}" for j in range(80)]])
def test_a_series_is_aligned_by_its_index(data, labels):
    loos = pb.candidate_loo({"small": "y ~ a", "large": "y ~ a + b"}, data.set_axis(labels))
    small, large = (pd.Series(pointwise_of(loo), labels) for loo in loos.values())
    shuffled, expected = large.sample(frac=1, random_state=0), np.std(large - small) * 80**0.5
    for other in (small, loos["small"]):
        for models in ({"s": other, "l": shuffled}, {"l": shuffled, "s": other}):
            assert pb.compare(models).table["dse"].max() == pytest.approx(expected)
    for bad in (shuffled.set_axis(range(1, 81)), shuffled.set_axis([0] * 80)):
        with pytest.raises(pb.InputError, match="row labels"):
            pb.compare({"small": small, "large": bad})
    with pytest.raises(pb.InputError, match="'plain' has no labels"):
        pb.compare({"plain": small.to_numpy(), "small": small, "large": shuffled})


@pytest.mark.skipif(is_arviz_1(), reason="only ArviZ 0.23 has WAIC")
@pytest.mark.filterwarnings("ignore:For one or more samples")
def test_waic_is_treated_as_arviz_treats_it(data):
    data.loc[0, "y"] = 30
    fits = {"small": exact_fit("y ~ a", data), "large": exact_fit("y ~ a + b", data)}
    waic = az.waic(fits["small"], pointwise=True)
    for loo in (az.loo(fits["large"], pointwise=True), pb.candidate_loo(["y ~ b"], data)["y ~ b"]):
        with pytest.raises(pb.InputError, match=r"waic.*loo"):
            pb.compare({"small": waic, "large": loo})
    table = az.compare(fits | {"small": waic})
    for result in (
        pb.compare(fits | {"small": waic}),
        pb.correct_comparison(table),
        pb.correct_comparison(table, models=fits),
    ):
        np.testing.assert_allclose(result.table["elpd_waic"], table["elpd_waic"])
        assert result.waic_warning == tuple(table.index[table["warning"]]) != ()
        assert "WAIC is unreliable" in str(result.cautions)
        assert "Pareto" not in str(result)


def test_a_waic_table_is_neither_mixed_with_loo_nor_said_to_have_a_pareto_k(data):
    table = pd.DataFrame({"elpd_waic": [-5.5, -9.1], "warning": [True, False]}, ["a", "b"])
    result = pb.correct_comparison(table)
    assert (result.waic_warning, result.high_pareto_k) == (("a",), ())
    with pytest.raises(pb.InputError, match="same method"):
        pb.correct_comparison(pd.concat([table, pd.DataFrame({"elpd_loo": [-7.2]}, ["c"])]))
    with pytest.raises(pb.InputError, match="same method"):
        pb.correct_comparison(table, models=pb.candidate_loo({"a": "y ~ a", "b": "y ~ b"}, data))
