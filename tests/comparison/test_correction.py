import io

import arviz as az
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles import pointwise_of
from scipy import stats

import pymc_bias as pb
from pymc_bias.common.correction import CorrectionRule
from pymc_bias.hosts.adapter.fits import is_arviz_1

FIELDS = ("best", "gain", "scale", "expected_max", "threshold", "bias", "corrected_gain")


def figures(result):
    return pytest.approx([getattr(result, name) for name in FIELDS])


def assert_same(first, second):
    assert [getattr(first, name) for name in FIELDS] == figures(second)
    pd.testing.assert_series_equal(first.table["corrected_gain"], second.table["corrected_gain"])


def typed(elpd, dse):
    return pd.DataFrame({"elpd": elpd, "dse": dse}, index=[f"m{j}" for j in range(len(elpd))])


@pytest.mark.parametrize(
    ("k", "expected"),
    [
        (1, 0),
        (2, 0.564190),
        (3, 0.846284),
        (5, 1.162964),
        (10, 1.538753),
        (100, 2.507594),
        (1000, 3.241436),
    ],
)
def test_expected_maximum(k, expected):
    assert pb.expected_max(k) == pytest.approx(expected, abs=1e-6)
    assert pb.expected_max(k, method="blom") == pytest.approx(stats.norm.ppf(1 - 0.5 / k))


def test_a_worked_example():
    # Five candidates with median -11; the upper half is 3, 1 and 0 above it.
    table, scale = typed([-8, -9.5, -10, -11, -12, -15], [0, 2, 2, 2, 2, 2]), np.sqrt(10 / 3)
    threshold = 1.162964 * scale
    result = pb.correct_comparison(table, "m1")
    assert figures(result) == [
        "m0",
        1.5,
        scale,
        1.162964,
        threshold,
        1.5 * threshold,
        1.5 - 1.5 * threshold,
    ]
    assert result.table.loc["m1", "elpd_corrected"] == -9.5
    assert pb.correct_comparison(table, "m1", bias_factor=1).bias == pytest.approx(threshold)
    assert pb.correct_comparison(table, "m1", expected_max="blom").expected_max == pytest.approx(
        1.281552
    )
    assert pb.correct_comparison(table).gain == 2.5


def test_the_guard_keeps_a_gain_that_is_large_for_its_own_error():
    table = typed([-8, -9.5, -10, -11, -12, -15], [0, 0.5, 2, 2, 2, 2])
    assert pb.correct_comparison(table, "m1").corrected_gain == 1.5
    assert pb.correct_comparison(table, "m1", guard=False).corrected_gain < 0


@pytest.mark.parametrize("baseline", [None, "base"])
def test_the_table_alone_agrees_with_the_pointwise_route(loos, table, baseline):
    before, exact = table.copy(), pb.compare(loos, baseline)
    alone, with_models = (
        pb.correct_comparison(table, baseline),
        pb.correct_comparison(table, baseline, models=loos),
    )
    assert_same(alone, exact)
    assert alone.gain_se == pytest.approx(exact.gain_se)
    assert (alone.p_chance, with_models.p_chance) == (None, exact.p_chance)
    pd.testing.assert_frame_equal(table, before)


def as_arviz_0(table, unit, scale, kind="loo"):
    elpd = table.filter(regex="^elpd(_loo)?$").squeeze()
    columns = {
        "rank": table["rank"],
        f"elpd_{kind}": unit * elpd,
        "elpd_diff": abs(unit * table.elpd_diff),
    }
    return pd.DataFrame(
        columns
        | {
            "weight": table.weight,
            "se": abs(unit) * table.se,
            "dse": abs(unit) * table.dse,
            "scale": scale,
        }
    )


@pytest.mark.parametrize(
    "change",
    [
        lambda t: t.sample(frac=1, random_state=0).iloc[:, ::-1],
        lambda t: pd.read_csv(io.StringIO(t.to_csv()), index_col=0),
        lambda t: pd.read_csv(io.StringIO(t.to_csv())),
        lambda t: as_arviz_0(t, 1, "log"),
        lambda t: as_arviz_0(t, -2, "deviance"),
        lambda t: as_arviz_0(t, -1, "negative_log", "waic"),
        lambda t: (
            as_arviz_0(t, 1, "log").rename(columns={"elpd_loo": "elpd"}).drop(columns="scale")
        ),
        lambda t: t.assign(**(t.filter(regex="^elpd(_loo)?$") - 300_000)),
    ],
)
def test_every_form_of_a_table_gives_the_same_answer(table, change):
    assert_same(pb.correct_comparison(change(table), "base"), pb.correct_comparison(table, "base"))


@pytest.mark.skipif(not is_arviz_1(), reason="only ArviZ 1.x rounds, or takes reference=")
def test_arviz_1_tables(loos, table, az_compare):
    exact = pb.correct_comparison(table, "base")
    assert_same(pb.correct_comparison(az_compare(loos, reference="x7"), "base"), exact)
    for rounded in (az.compare(loos), table.round(0)):
        assert_same(pb.correct_comparison(rounded, "base", models=loos), exact)
        with pytest.raises(pb.InputError, match=r'round_to="none".*pb\.compare'):
            pb.correct_comparison(rounded, "base")


def test_harmless_rounding_is_accepted_and_stated(table):
    rounded = pb.correct_comparison(table.round(3))
    assert rounded.threshold == pytest.approx(pb.correct_comparison(table).threshold, rel=0.01)
    assert any("rounded" in caution for caution in rounded.cautions)


def test_a_hopeless_model_barely_moves_the_scale(loos):
    values = {name: pointwise_of(loo) for name, loo in loos.items()}
    noise = np.random.default_rng(0).normal(-10, 10, 100)
    before, after = pb.compare(values), pb.compare(values | {"bad": values["base"] + noise})
    assert after.scale == pytest.approx(before.scale, rel=0.1)
    assert after.p_chance == pytest.approx(before.p_chance, abs=0.05)
    assert after.table["weight"].sum() == pytest.approx(1)
    assert "bad" not in after.best_set


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.assign(**t.filter(regex="^elpd(_loo)?$").drop("x3")), "'x3'"),
        (lambda t: t.assign(elpd_diff=t.elpd_diff.drop("x3")), "'x3'"),
        (lambda t: t.assign(subsampling_dse=1.0), "subsampled"),
        (lambda t: t[["rank"]], "az.compare"),
        (lambda t: t.drop("base"), "No model 'base'"),
    ],
)
def test_unusable_tables_are_refused(table, change, message):
    with pytest.raises(pb.InputError, match=message):
        pb.correct_comparison(change(table), "base")


def test_passing_the_threshold_is_not_called_a_test():
    verdict = pb.correct_comparison(typed([0, -9, -9.5, -10, -11], [0, 3, 3, 3, 3])).verdict
    assert "not evidence" in verdict


@given(st.lists(st.floats(-50, 0), min_size=2, max_size=40), st.floats(0.5, 8))
def test_the_correction_scales_with_the_scores_and_never_adds(elpd, factor):
    results = [pb.correct_comparison(typed(np.array(elpd) * k, np.nan)) for k in (1, factor)]
    assert results[1].threshold == pytest.approx(factor * results[0].threshold, abs=1e-9)
    assert results[0].corrected_gain <= results[0].gain


def test_a_rule_keeps_numpy_choices_as_plain_values():
    rule = CorrectionRule(guard=np.False_, expected_max=np.str_("blom"))
    assert rule.guard is False
    assert type(rule.expected_max) is str
