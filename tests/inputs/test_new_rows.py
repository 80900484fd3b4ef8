"""A new row gets the columns that it would have had in the fit, or is refused."""

import numpy as np
import pytest
from scipy import stats

import pymc_bias as pb
from pymc_bias.design.inputs import read_models
from pymc_bias.design.jacobian import log_jacobian


def columns(design, new):
    return design.encoder.encode(new, need_response=False)[0].X


def fit(formula, data):
    return pb.forward_search(formula, data, force=[formula.split("~ ")[1]], validate=False)


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I(a - a.mean())", lambda new, old: new.a - old.a.mean()),
        ("I(a > np.median(a))", lambda new, old: new.a > old.a.median()),
        ("I(a / a.max())", lambda new, old: new.a / old.a.max()),
        ("I(a * a.min()**2)", lambda new, old: new.a * old.a.min() ** 2),
        ("I(a - a.sum() / len(a))", lambda new, old: new.a - old.a.mean()),
        ("I(a - a[b > 0].mean())", lambda new, old: new.a - old.a[old.b > 0].mean()),
        ("I(a - a.iloc[0])", lambda new, old: new.a - old.a[0]),
        ("I(a - (b > 0).mean())", lambda new, old: new.a - (old.b > 0).mean()),
        ("I(g == g.mode()[0])", lambda new, old: new.g == old.g.mode()[0]),
        ("np.minimum(a, a.max())", lambda new, old: np.minimum(new.a, old.a.max())),
        ("C(a > a.median())", lambda new, old: new.a > old.a.median()),
        ("center(a / a.std())", lambda new, old: (new.a - old.a.mean()) / old.a.std()),
        ("I(a / center(a).max())", lambda new, old: new.a / (old.a.max() - old.a.mean())),
        ("I(center(a) * center(a))", lambda new, old: (new.a - old.a.mean()) ** 2),
        ("np.maximum(a, np.zeros(len(a)))", lambda new, old: new.a.clip(0)),
    ],
)
def test_new_rows_get_the_fitted_summaries(data, term, expected):
    design = read_models([f"y ~ {term}"], data)
    np.testing.assert_allclose(design.regression.X[1], expected(data, data), atol=1e-12)
    shifted = data.assign(a=3 * data.a + 1)
    for new in (shifted, shifted[:1], shifted[5:9]):
        np.testing.assert_allclose(columns(design, new)[1], expected(new, data), atol=1e-12)


@pytest.mark.parametrize(
    "term",
    [
        "bs(a, knots=np.quantile(a, [0.3, 0.6]))",
        "bs(a - a.mean(), df=5)",
        "cr(a, df=4, constraints='center')",
        "cc(a, df=4)",
        "poly(a / a.max(), 6)",
        "standardize(a)",
        "I(np.exp(scale(a)) / (1 + np.exp(scale(a))) + scale(a))",
        "np.where(a > a.mean(), 'high', 'low')",
        "I(g.str.startswith('l'))",
    ],
)
def test_transforms_that_learn_are_not_refused(data, term):
    design = read_models([f"y ~ {term}"], data)
    np.testing.assert_allclose(columns(design, data[7:8]), design.regression.X[:, 7:8], atol=1e-12)


@pytest.mark.parametrize(
    "term",
    [
        "I(a.rank())",
        "I(a.rank() / len(a))",
        "I(a.rank() > 79)",
        "C(a.rank() > 40)",
        "I(a.cumsum())",
        "I(a.shift().fillna(0))",
        "I(a - a.groupby(g).transform('mean'))",
        "I(g.factorize()[0])",
        "np.arange(len(a))",
        "np.sort(a)",
        "np.digitize(a, np.quantile(a, [0.3, 0.6]))",
        "scale(a.rank())",
        "offset(a.rank())",
    ],
)
def test_other_terms_that_depend_on_other_rows_are_fitted_but_not_predicted(data, term):
    design = read_models([f"y ~ b + {term}"], data)
    with pytest.raises(pb.InputError, match=r"depends on the other rows.*beforehand"):
        columns(design, data)


def test_summaries_are_of_the_complete_rows(data):
    design = read_models(["y ~ I(a - a.mean())"], data.assign(y=data.y.where(data.a > -1)))
    expected = data.a[0] - data.a[data.a > -1].mean()
    assert columns(design, data[:1])[1, 0] == pytest.approx(expected)


def test_responses(data):
    encoder = read_models(["I(y - y.mean()) ~ a"], data).encoder
    found = encoder.encode(data[:2], need_response=True)[0].rows.y
    np.testing.assert_allclose(found, data.y[:2] - data.y.mean())
    ranked = read_models(["I(y.rank()) ~ a"], data)
    np.testing.assert_array_equal(ranked.regression.rows.y, stats.rankdata(data.y))
    np.testing.assert_array_equal(columns(ranked, data[:2])[1], data.a[:2])
    with pytest.raises(pb.InputError, match="depends on the other rows"):
        ranked.encoder.encode(data[:2], need_response=True)


def test_files_keep_summaries_and_refusals(data, tmp_path):
    pb.save(fit("y ~ I(a - a.mean())", data), tmp_path / "mean.nc")
    beforehand = data.assign(a=data.a - data.a.mean())
    expected = fit("y ~ a", beforehand).log_predictive(beforehand[:1])
    np.testing.assert_allclose(pb.load(tmp_path / "mean.nc").log_predictive(data[:1]), expected)
    pb.save(fit("y ~ I(a.rank())", data), tmp_path / "rank.nc")
    with pytest.raises(pb.InputError, match="depends on the other rows"):
        pb.load(tmp_path / "rank.nc").predict(data[:1])


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("(a > 0) + (b > 0)", lambda p, q: p + q),
        ("(a > 0) - (b > 0)", lambda p, q: p - q),
        ("-(a > 0)", lambda p, q: -p),
        ("(a > 0) * (b > 0) + (b > 0)", lambda p, q: p * q + q),
        ("((a > 0) | (b > 0)) + ~(b > 0)", lambda p, q: np.maximum(p, q) + 1 - q),
        ("a.gt(0) + b.between(0, 99)", lambda p, q: p + q),
        ("(a > 0) ** (b > 0)", lambda p, q: p**q),
        ("np.add(a > 0, b > 0)", lambda p, q: p + q),
        ("np.exp(a > 0)", lambda p, q: np.exp(p)),
        ("np.sign(a).where((a > 0) * (b > 0), 0)", lambda p, q: p * q),
    ],
)
def test_comparisons_count_as_0_and_1(data, code, expected):
    design = read_models([f"y ~ 0 + I({code})"], data)
    values = expected(1.0 * (data.a > 0), 1.0 * (data.b > 0))
    np.testing.assert_allclose(design.regression.X[0], values)
    np.testing.assert_allclose(columns(design, data[:3])[0], values[:3])


def test_arithmetic_on_functions_keeps_its_jacobian(data):
    response = read_models(["I(np.log(np.exp(y) + 1) - 2 * y) ~ a"], data).encoder.response
    expected = np.log(2 - stats.logistic.cdf(data.y))
    np.testing.assert_allclose(log_jacobian(response.factor, data), expected)


def test_no_rows_cannot_be_scored(data):
    X, y = data[["a", "b"]].to_numpy(), data.y.to_numpy()
    for score in (
        lambda: pb.forward_search("y ~ a + b", data, test=data[:0]),
        lambda: fit("y ~ a", data).log_predictive(data[:0]),
        lambda: pb.forward_search(X, y, validate=False).log_predictive(X[:0], y=y[:0]),
        lambda: pb.model_average("y ~ a + b", data).log_predictive(data[:0]),
        lambda: pb.compare(pb.candidate_loo(["y ~ a", "y ~ b"], data)).log_predictive(data[:0]),
    ):
        with pytest.raises(pb.InputError, match="empty"):
            score()
