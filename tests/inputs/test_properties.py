import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pymc_bias as pb

seeds, families = st.integers(0, 10**6), st.sampled_from(["gaussian", "bernoulli", "poisson"])


def table_for(family, rng):
    table = pb.simulate_blocks(70, 15, rho=0.5, random_seed=rng).iloc[:, :7]
    responses = {
        "gaussian": table.y,
        "bernoulli": table.y > 0,
        "poisson": rng.poisson(np.exp(table.y / 3)),
    }
    return table.assign(y=responses[family], g=rng.choice(list("pqr"), 70))


def rearranged(table, rng):
    numbers = table.filter(like="x")
    moved = table.assign(
        **(numbers + rng.normal(0, 50, 6)) * rng.choice([-1, 1], 6) * 10 ** rng.uniform(-8, 8, 6)
    )
    return moved.sample(frac=1, random_state=rng).sample(frac=1, axis=1, random_state=rng)


@given(seeds, families)
def test_a_search_ignores_order_scale_and_origin(seed, family):
    rng = np.random.default_rng(seed)
    table = table_for(family, rng)
    first, second = (
        pb.forward_search("y ~ . + x1:x2 + x1:g", t, family=family, folds=3)
        for t in (table, rearranged(table, rng))
    )
    assert [set(term.split(":")) for term in first.order] == [
        set(term.split(":")) for term in second.order
    ]
    columns = ["elpd", "elpd_corrected", "elpd_validated"]
    np.testing.assert_allclose(first.table[columns], second.table[columns], atol=1e-2)


@given(seeds, st.floats(-8, 8))
def test_delta_ignores_order_scale_and_origin(seed, log_unit):
    rng = np.random.default_rng(seed)
    table = table_for("gaussian", rng)
    other = rearranged(table, rng).assign(y=lambda t: t.y * 10**log_unit)
    first, second = (pb.model_bias("y ~ .", "y ~ x1 + x2 + x3", t) for t in (table, other))
    assert second.calibrated.interval() == pytest.approx(first.calibrated.interval())


@given(seeds, families, st.integers(0, 6))
def test_a_shorter_search_is_a_prefix_and_a_seed_repeats(seed, family, length):
    table = table_for(family, np.random.default_rng(seed))
    short, long = (
        pb.forward_search("y ~ .", table, family=family, max_terms=m, folds=2, random_seed=seed)
        for m in (length, 7)
    )
    pd.testing.assert_frame_equal(short.table, long.table.head(length + 1))


@given(seeds, families, st.text(min_size=1, max_size=8))
def test_save_then_load_is_the_identity(tmp_path_factory, seed, family, name):
    table = table_for(family, np.random.default_rng(seed)).rename(columns={"x1": f"x {name}"})
    path = pb.forward_search(
        "y ~ . + poly(x2, 2):g + bs(x3, df=4)", table, family=family, folds=2, max_terms=9
    )
    pb.save(path, file := tmp_path_factory.mktemp("saved") / "path.nc")
    loaded, size = pb.load(file), len(path.order)
    pd.testing.assert_frame_equal(loaded.table, path.table)
    pd.testing.assert_frame_equal(loaded.stability, path.stability)
    np.testing.assert_array_equal(
        loaded.log_predictive(table, size), path.log_predictive(table, size)
    )
