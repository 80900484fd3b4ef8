"""A verdict speaks only of what the comparison at hand has."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import pymc_bias as pb


def scores(**totals):
    """Pointwise values with these totals, whose differences have a standard error near 6."""
    noise = np.random.default_rng(0).normal(0, 0.3, (200, len(totals)))
    values = noise - noise.mean(axis=0) + np.array(list(totals.values())) / 200 - 1
    return pd.DataFrame(values, columns=list(totals))


def said(result):
    return " ".join([*result.remarks, result.verdict])


@pytest.mark.parametrize(("gain", "side"), [(-20, "behind"), (20, "ahead of")])
def test_one_candidate_has_no_threshold(gain, side):
    text = said(pb.compare(scores(base=0, a=gain), "base"))
    assert "'a' is 20.0 (se" in text
    assert f"{side} the baseline. With one candidate" in text
    assert "hreshold" not in text


def test_a_baseline_that_wins_is_not_to_be_stacked():
    result = pb.compare(scores(base=0, a=-1, b=-2), "base")
    assert len(result.best_set) == 3
    assert result.verdict.endswith("no reason to replace it.")


def test_stacking_is_not_advised_where_it_picks_one_model():
    best = scores(a=0).a
    result = pb.compare(pd.DataFrame({"a": best, "b": best - 0.001, "c": best - 0.002}))
    assert "Stacking gives all the weight to 'a'" in result.verdict


@pytest.mark.parametrize("count", [2, 3])
def test_a_bare_table_gets_no_advice_that_needs_a_test(count):
    table = pb.compare(scores(a=21, b=0, c=-1).iloc[:, :count]).table
    result = pb.correct_comparison(table.drop(columns="in_best_set"))
    assert result.best_set is None
    assert result.verdict.endswith("For a test, give models= or use pb.compare.")


def test_two_runs_of_one_model_have_no_winner(data):
    runs = {
        seed: pb.candidate_loo(["y ~ a"], data, inference="mcmc", random_seed=seed)["y ~ a"]
        for seed in (1, 2)
    }
    assert "Monte Carlo error, so there is no winner" in pb.compare(runs).verdict


def test_nesting_is_not_guessed():
    verdict = pb.compare(scores(a=0, b=0.1)).verdict
    assert "nested" not in verdict
    assert "stack the two" in verdict


def test_each_test_names_its_rival():
    verdict = pb.compare(scores(base=0, a=60, b=1, c=2), "base").verdict
    assert "ahead of the baseline by more than chance (p_baseline" in verdict
    assert "also clearly ahead of the median model (p_chance" in verdict


def test_html_has_a_list_only_for_cautions():
    result = pb.compare(scores(a=0, b=1))
    assert "<ul>" not in result._repr_html_()
    assert "<ul><li>Doubt.</li></ul>" in replace(result, cautions=("Doubt.",))._repr_html_()
