"""Models and responses that break tools of this kind."""

import numpy as np
import pandas as pd
import pytest

import pymc_bias as pb

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
DELTA_FUNCTIONS = [pb.model_bias, pb.bias_model, pb.algorithm_a]


def test_results_say_which_rows_and_columns_were_left_out(data):
    table = data.assign(c=data.c.where(data.index > 4), total=data.a + data.b)
    bias, path = pb.model_bias("y ~ .", "y ~ a", table), pb.forward_search("y ~ .", table)
    for result in (bias, path, pb.compare(pb.candidate_loo(["y ~ a", "y ~ c"], table))):
        assert "Left out of every model: 5 rows, for missing values in 'c' (5)." in result.cautions
    assert (bias.p_full, bias.dependent) == (7, ("total",))
    assert len(path.set_aside) == 1
    assert "Set aside" in str(path)


def test_a_column_named_in_the_formula_is_trusted(data):
    table = data.assign(id=np.arange(len(data)))
    assert pb.model_bias("y ~ a + id", "y ~ a", table).threshold == 1
    assert "id" not in pb.forward_search("y ~ . - id", table).order


def test_nesting_is_by_column_space(data):
    assert pb.model_bias("y ~ a + b", "y ~ I(a + b)", data).threshold == 1
    assert pb.model_bias("y ~ b:a + g", "y ~ a:b", data).threshold == 2
    assert pb.model_bias("y ~ 0 + g", "y ~ 1", data).threshold == 2


def test_longley_less_two_columns_is_nested(public_data):
    table = pd.read_csv(public_data / "nist_longley.csv")
    assert pb.model_bias("y ~ .", "y ~ x1 + x2 + x3 + x4", table).threshold == 2


@pytest.mark.parametrize("function", DELTA_FUNCTIONS)
@pytest.mark.parametrize(
    ("full", "reduced", "rows", "message"),
    [
        ("y ~ a", "y ~ b", 80, "not nested.*'b'"),
        ("y ~ a", "y ~ a + b", 80, "larger model first"),
        ("y ~ a + b", "y ~ I(a + b) + b", 80, "nothing is dropped"),
        ("y ~ a + b + c + d", "y ~ a", 5, "σ cannot be estimated"),
        ("y ~ a + b", "c ~ a", 80, "different responses"),
    ],
)
def test_undefined_delta_is_refused(data, function, full, reduced, rows, message):
    with pytest.raises(pb.InputError, match=message):
        function(full, reduced, data.head(rows))


def test_too_few_rows_for_the_flat_prior(data):
    with pytest.raises(pb.InputError, match="prior='normal'"):
        pb.candidate_loo(["y ~ a + b + c + d"], data.head(5), prior="flat")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"prior": "flat"},
        {"prior": "r2d2", "folds": 3},
        {"method": "projection", "prior": "normal"},
    ],
)
def test_a_level_with_one_row(data, options):
    data.loc[0, "g"] = "only"
    path = pb.forward_search("y ~ a + g", data, **options)
    assert np.isfinite(
        [*path.table["elpd"], *path.table["elpd_validated"], path.validated_elpd]
    ).all()
    assert ("g" in path.set_aside) == (options == {"prior": "flat"})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.assign(g="new"), "not seen: 'new'"),
        (lambda t: t.drop(columns="a"), "No column 'a'"),
        (lambda t: t.assign(a=np.nan), "'a' is missing"),
        (lambda t: t.assign(a="x"), "held numbers"),
    ],
)
def test_unusable_new_rows_are_refused(data, change, message):
    path, new = pb.forward_search("y ~ a + g", data, force="g"), change(data.head())
    model, averaged = (
        pb.bias_model("y ~ a + g", "y ~ a", data),
        pb.compare(pb.candidate_loo(["y ~ a + g"], data)),
    )
    calls = [
        path.predict,
        path.log_predictive,
        averaged.predict,
        lambda rows: pb.prediction_model(model, rows),
        lambda rows: pb.forward_search("y ~ a + g", data, test=rows),
    ]
    for call in calls:
        with pytest.raises(pb.InputError, match=message):
            call(new)


def test_new_rows_use_the_fitted_encoding_and_only_the_chosen_columns(data):
    path = pb.forward_search(
        "y ~ cr(a, df=3) + scale(b) + g + d", data, force=["cr(a, df=3)", "scale(b)", "g"]
    )
    pd.testing.assert_frame_equal(
        path.predict(data[["a", "b", "g"]].iloc[[7]], 0), path.predict(data, 0).iloc[[7]]
    )


@pytest.mark.parametrize("labels", [(False, True), ("no", "yes"), ("benign", "malignant")])
def test_a_binary_response_in_any_form(binary, labels):
    expected = pb.forward_search("y ~ .", binary, family="bernoulli")
    path = pb.forward_search(
        "y ~ .", binary.assign(y=np.array(labels)[binary.y]), family="bernoulli"
    )
    pd.testing.assert_frame_equal(path.table, expected.table)
    pd.testing.assert_frame_equal(path.coefficients(), expected.coefficients())
    assert f"P(y = {labels[1] if isinstance(labels[1], str) else 1})" in str(path)


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_perfect_separation(data, link):
    path = pb.forward_search("y ~ .", data.assign(y=data.a > 0), family="bernoulli", link=link)
    assert path.selected[0] == "a"
    assert -25 < path.validated_elpd < 0
    assert np.isfinite(path.coefficients().values).all()


def test_ionosphere(public_data):
    table = pd.read_csv(public_data / "ionosphere.csv")
    path = pb.forward_search("Class ~ .", table, family="bernoulli", max_terms=5)
    assert path.set_aside == {"V2": "constant"}
    assert np.isfinite(path.validated_elpd)


@pytest.mark.parametrize(
    ("family", "values"), [("bernoulli", [1, 2]), ("poisson", [0, 1.5]), ("poisson", [-1, 3])]
)
def test_a_response_outside_its_family_is_refused(data, family, values):
    with pytest.raises(pb.InputError, match="The response 'y' holds"):
        pb.forward_search("y ~ a", data.assign(y=values * 40), family=family)
