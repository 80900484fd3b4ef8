"""Labels, transforms and options that look odd but are ordinary."""

import formulaic
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.interpolate import BSpline, CubicSpline

import pymc_bias as pb
from pymc_bias.common.checks import check_choice
from pymc_bias.design.inputs import read_models


def repeated(labels):
    return np.resize(np.array(labels, dtype=object), 80)


@pytest.mark.parametrize(
    "labels",
    [
        ["<=60", ">60", ">60"],
        ["<50", ">50"],
        ["0", "1", "2+"],
        ["1", "2", "3", "4 or more"],
        ["0", "1", "2", "3-5", "≥6"],
        ["1", "2", "3", "4a"],
        ["AA", "Aa", "aa"],
        ["AaBb", "AABb", "aabb"],
        ["A/A", "A/a"],
    ],
    ids=str,
)
def test_bands_and_genotypes_are_factors(data, labels):
    column = repeated(labels)
    bias = pb.model_bias("y ~ .", "y ~ 1", data[["y"]].assign(band=column))
    assert bias.rss_full == pytest.approx(sm.OLS(data.y, 1.0 * pd.get_dummies(column)).fit().ssr)
    assert bias.threshold == len(set(labels)) - 1


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["<0.5", "0.7", "1.3"], "numbers as text"),
        ([*map(str, range(70, 90)), "90+"], "numbers as text"),
        (["1", "2", "3", "?"], "numbers as text"),
        (["Male", "male", "Female"], "only in case"),
        (["M", "m", "F"], "only in case"),
        (["No", "NO", "Yes"], "only in case"),
        (["Aa", "Aa."], "only in case or form"),
    ],
    ids=str,
)
def test_measurements_and_slips_are_still_refused(data, labels, message):
    with pytest.raises(pb.InputError, match=message):
        pb.model_bias("y ~ .", "y ~ 1", data.assign(g=repeated(labels)))


@pytest.mark.parametrize(("name", "start"), [("age", 0), ("day", 1)])
def test_a_predictor_that_counts_up(data, name, start):
    table = data.assign(**{name: start + np.arange(80), "y": data.y + np.arange(80)})
    assert pb.forward_search("y ~ .", table, validate=False).order[0] == name


@pytest.fixture
def table(data):
    return data.assign(
        flag=data.c > 0,
        other=data.d > 0,
        k=np.arange(80) % 3,
        size=pd.Categorical(repeated(["S", "M", "L", "XL"]), ["S", "M", "L", "XL"], ordered=True),
        grade=pd.Categorical(repeated([2, 10, 1]), [1, 2, 10], ordered=True),
        code=pd.Categorical(np.arange(80) % 5),
    )


@pytest.mark.parametrize(
    "terms",
    [
        "I(~flag)",
        "I(flag & (a > 0))",
        "I(flag | ~other)",
        "I(flag ^ other)",
        "{(flag | other) & (a > 0)}",
        "center(1.0 * ~flag)",
        "I(flag.astype(int) * a)",
        "C(~flag)",
        "C(flag, Treatment(True))",
        "C(flag, levels=[True, False])",
        "I(size > 'M')",
        "I((size >= 'M') & flag)",
        "I(size.cat.codes)",
        "I(grade >= 2)",
        "I(code == 2)",
        "I(code.isin([1, 3]))",
        "C(grade)",
        "C(size, contr.poly)",
        "C(g, contr.poly(scores=[1, 2, 5]))",
        "C(g, Sum)",
        "C(g, contr.helmert(scale=True))",
        "C(g, contr.diff(backward=False))",
        "C(g, contr.SAS)",
        "C(g, contr.treatment('mid'))",
        "C(k, Treatment(reference=2))",
        "C(g, [[1, 0], [0, 1], [-1, -1]])",
        "C(g, np.array([[1], [0], [-1]]))",
        "C(g, contrasts={'linear': [-1, 0, 1], 'bend': [1, -2, 1]})",
        "C(g, {'linear': [-1, 0, 1]}, levels=['top', 'low', 'mid'])",
        "C(g, [[1], [5], [2], [3]], levels=['low', 'none', 'mid', 'top'])",
        "C(g, contr.custom([[1], [0], [-1]], names=['ends']))",
        "0 + C(g, [[1], [0], [-1]])",
        "a:C(g, [[1], [0], [-1]])",
        "C(g, spans_intercept=False)",
    ],
)
def test_the_columns_are_formulaics(table, terms):
    expected = formulaic.model_matrix(terms, table).to_numpy(float)
    design = read_models([f"y ~ {terms}"], table)
    np.testing.assert_allclose(design.regression.X.T, expected, atol=1e-12)
    # New rows have few of the levels, and have lost the categories' dtype.
    new = pd.DataFrame(table.iloc[[6, 1]].to_dict("list"))
    found = design.encoder.encode(new, need_response=False)[0].X.T
    np.testing.assert_allclose(found, expected[[6, 1]], atol=1e-12)


def test_booleans_still_add_up(table):
    X = read_models(["y ~ 0 + I(flag + other)"], table).regression.X
    np.testing.assert_array_equal(X[0], table[["flag", "other"]].sum(axis=1))


def test_a_file_keeps_the_order_of_categories(table, tmp_path):
    terms = ["I(size > 'M')", "I(grade > 1)", "C(g, [[1], [0], [-1]])"]
    path = pb.forward_search("y ~ " + " + ".join(terms), table, force=terms, validate=False)
    pb.save(path, tmp_path / "path.nc")
    new = table.astype({"size": object, "grade": int})
    pd.testing.assert_frame_equal(pb.load(tmp_path / "path.nc").predict(new), path.predict(table))
    with pytest.raises(pb.InputError, match="not seen: 'XXL'"):
        path.predict(new.assign(size="XXL"))


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("I(~a)", "need booleans"),
        ("I(k^2)", r"x\*\*2"),
        ("C(g, [[1], [2]])", "a row for each of the 3 levels"),
        ("C(g, 'sum')", "contrasts"),
        ("bs(a, df='four')", "Cannot evaluate"),
    ],
)
def test_misused_transforms_are_refused(table, terms, message):
    with pytest.raises(pb.InputError, match=message):
        pb.model_bias(f"y ~ {terms}", "y ~ 1", table)


@pytest.mark.parametrize("floor", [-np.inf, 0], ids=["distinct", "tied at the lower end"])
def test_a_b_spline_continues_its_end_pieces(data, floor, tmp_path):
    x = data.a.clip(lower=floor)
    path = pb.forward_search("y ~ bs(a, df=6)", data.assign(a=x), prior="flat", validate=False)
    inner = [knot for knot in x.quantile([0.25, 0.5, 0.75]) if knot > x.min()]
    knots = [*[x.min()] * 4, *inner, *[x.max()] * 4]
    fitted = sm.OLS(data.y, BSpline.design_matrix(x, knots, 3).toarray()).fit()
    new = pd.DataFrame({"a": [x.min() - 0.1, x.min(), 0.3, x.max(), x.max() + 0.1]})
    pb.save(path, tmp_path / "path.nc")
    found = pb.load(tmp_path / "path.nc").predict(new, 1)["mean"]
    np.testing.assert_allclose(found, BSpline(knots, fitted.params.to_numpy(), 3)(new.a))


def test_a_natural_spline_continues_as_a_line(data):
    path = pb.forward_search("y ~ cr(a, df=4)", data, validate=False)
    knots = data.a.quantile(np.linspace(0, 1, 4)).to_numpy()
    curve = CubicSpline(knots, path.predict({"a": knots}, 1)["mean"], bc_type="natural")
    ends, steps = knots[[0, -1]], np.array([-0.5, 0.5])
    found = path.predict({"a": ends + steps}, 1)["mean"]
    np.testing.assert_allclose(found, curve(ends) + steps * curve(ends, 1))


def test_numpy_values_as_options(data):
    assert check_choice("validate", np.False_, ("auto", True, False)) is False
    assert type(check_choice("method", np.str_("loo"), ("loo", "projection"))) is str
    for wrong in (1, np.int64(1), np.array([True]), "True"):
        with pytest.raises(pb.InputError, match="not known"):
            check_choice("guard", wrong, (True, False))
    options = {"family": "gaussian", "prior": "flat", "method": "loo", "guard": False}
    from_numpy = {name: np.array(value)[()] for name, value in options.items()}
    found, expected = (pb.forward_search("y ~ .", data, **o) for o in (from_numpy, options))
    assert str(found) == str(expected)
