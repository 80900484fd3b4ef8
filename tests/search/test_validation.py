from functools import partial
from itertools import product

import numpy as np
import pytest

import pymc_bias as pb

published = partial(pb.forward_search, rule="corrected", estimates="refit")


@pytest.fixture
def table():
    return pb.simulate_blocks(90, 20, random_seed=0).assign(fold=np.arange(90) % 3)


def test_validation_is_the_whole_search_repeated_by_hand(table):
    path = published("y ~ .", table, folds="fold")
    rows, length = table.drop(columns="fold"), len(path.order)
    headline, curve, chosen = [], 0, []
    for fold in range(3):
        training, held_out = rows[table.fold != fold], rows[table.fold == fold]
        own = published("y ~ .", training, validate=False)
        long = published("y ~ .", training, validate=False, max_terms=length)
        headline += list(own.log_predictive(held_out))
        curve += np.array([long.log_predictive(held_out, size).sum() for size in range(length + 1)])
        chosen += own.selected
    assert path.validated_elpd == pytest.approx(sum(headline))
    assert path.validated_se == pytest.approx(np.std(headline) * np.sqrt(90))
    np.testing.assert_allclose(path.table["elpd_validated"], curve)
    assert path.stability["selected"].to_dict() == {
        t: chosen.count(t) / 3 for t in path.stability.index
    }
    assert "fold" not in path.order


def test_a_held_out_response_does_not_reach_its_fold(table):
    changed = table.assign(y=np.where(table.fold == 0, 5 * table.x20, table.y))
    first, second = (
        pb.forward_search("y ~ .", t, folds="fold").held_out[t.fold == 0] for t in (table, changed)
    )
    np.testing.assert_array_equal(first, second)


def test_the_folds_score_the_averaged_estimates(table):
    path, rows = pb.forward_search("y ~ .", table, folds="fold"), table.drop(columns="fold")
    by_hand = {"averaged": 0, "refit": 0}
    for fold, estimates in product(range(3), by_hand):
        own = pb.forward_search(
            "y ~ .", rows[table.fold != fold], estimates=estimates, max_terms=12, validate=False
        )
        by_hand[estimates] += own.log_predictive(rows[table.fold == fold], 12).sum()
    # A fold's average has fewer draws than a search's own.
    assert path.table["elpd_validated"][12] == pytest.approx(by_hand["averaged"], abs=1)
    assert by_hand["averaged"] > by_hand["refit"] + 3


@pytest.mark.parametrize("option", ["groups", "folds"])
def test_labels_follow_their_index_beside_a_bare_matrix(table, option):
    X, shuffled = table.filter(like="x").to_numpy(), table.fold.sample(frac=1, random_state=0)
    with pytest.raises(pb.InputError, match="different orders"):
        pb.forward_search(X, table.y, **{option: shuffled})
    assert pb.forward_search(X, table.y, validate=np.False_).validated_elpd is None


def test_groups_stay_together_and_expose_repeated_rows(table):
    repeated = (
        table.drop(columns="fold").iloc[np.arange(270) // 3].assign(person=np.arange(270) // 3)
    )
    grouped = pb.forward_search("y ~ .", repeated, groups="person")
    leaky = pb.forward_search("y ~ .", repeated.drop(columns="person"))
    # Copies of a row get one prediction only if they share a fold.
    assert (np.ptp(grouped.held_out["mean"].to_numpy().reshape(90, 3), axis=1) < 1e-9).all()
    assert grouped.validated_elpd < leaky.validated_elpd
    assert grouped.validated_se > 1.5 * leaky.validated_se


def test_a_test_set(data):
    training, test = data.head(60), data.tail(20)
    path = pb.forward_search("y ~ a + b + c", training, test=test, validate=False)
    assert path.test_elpd == pytest.approx(path.log_predictive(test).sum())
    columns = ["a", "b", "c"]
    arrays = pb.forward_search(
        training[columns].to_numpy(), training.y, test=(test[columns].to_numpy(), test.y)
    )
    np.testing.assert_allclose(arrays.table["elpd_test"], path.table["elpd_test"])
    assert path.validated_elpd is None


def test_validation_exposes_the_optimism_on_noise():
    paths = [published("y ~ .", pb.simulate_one_effect(random_seed=seed)) for seed in range(10)]
    fooled = [path for path in paths if path.size]
    assert fooled
    for path in fooled:
        assert path.validated_elpd < path.table["elpd_corrected"][path.size]
    assert np.mean(["may be noise" in " ".join(path.cautions) for path in fooled]) > 0.8


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 1}, "at least 2"),
        ({"folds": [0, 1]}, "one label for each"),
        ({"folds": np.zeros(80)}, "two folds"),
        ({"groups": [None, *range(79)]}, "missing in 1"),
        ({"folds": np.arange(80) % 2, "groups": "g"}, "several folds"),
        ({"folds": 5, "validate": False}, "for validation"),
        ({"validate": "yes"}, "'auto'"),
    ],
)
def test_unusable_folds_are_refused(data, options, message):
    with pytest.raises(pb.InputError, match=message):
        pb.forward_search("y ~ a + b", data, **options)
