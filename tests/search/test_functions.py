import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special
from uncompiled import TINY, draws_of, fit_all, uncompiled  # noqa: F401

import pymc_bias as pb
from pymc_bias.engines.one_by_one import describe_failure
from pymc_bias.engines.own.design import OwnModelDesign
from pymc_bias.hosts.nuts import PymcSampler, Run


def linear(terms, data):
    X = np.column_stack([np.ones(len(data)), data[terms]])
    return X @ pm.Normal("beta", shape=X.shape[1])


def normal(terms, data):
    with pm.Model() as model:
        pm.Normal("y", linear(terms, data), observed=data["y"])
    return model


def raising(error, when):
    def build(terms, data):
        if when(terms, data):
            raise error
        return normal(terms, data)

    return build


@pytest.mark.parametrize("kind", [NameError, TypeError, AttributeError, KeyError, IndexError])
def test_a_mistake_in_the_function_is_raised_before_sampling(data, monkeypatch, kind):
    monkeypatch.delattr(pm, "sample")
    build = raising(kind("oops"), lambda terms, _: "b" in terms)
    with pytest.raises(kind, match=r"terms \['b'\]"):
        pb.forward_search(build, data, terms=["a", "b"], inference=TINY)


def test_a_mistake_that_needs_two_terms_is_raised_too(data):
    build = raising(NameError("oops"), lambda terms, _: len(terms) > 1)
    with pytest.raises(NameError):
        pb.forward_search(build, data, terms=["a", "b"], inference=TINY)


def test_a_mistake_in_a_fold_spares_the_search(data):
    build = raising(KeyError("oops"), lambda _, rows: len(rows) < len(data))
    path = pb.forward_search(build, data, terms=["a"], inference=TINY, folds=2)
    assert (path.order, path.validated_elpd) == (("a",), None)


def test_any_lack_of_memory_is_listed_by_that_name(data):
    class OutOfRoom(MemoryError):
        pass

    assert describe_failure(OutOfRoom("9 GB")) == "MemoryError: 9 GB"
    build = raising(MemoryError("9 GB"), lambda terms, _: "b" in terms)
    path = pb.forward_search(build, data, terms=["a", "b"], max_terms=1, inference=TINY)
    assert path.failures.values.tolist() == [[1, "b", "MemoryError: 9 GB"]]


@pytest.mark.parametrize("has_slope", [True, False])
def test_discrete_parameters_are_sampled_whatever_is_installed(data, has_slope):
    def build(terms, data):
        with pm.Model() as model:
            slope = pm.Normal("slope", 1, 0.2) if has_slope else 1
            pm.Normal("y", 1 + pm.Bernoulli("on", 0.5) * slope * data.a.values, observed=data.y)
        return model

    settings = pb.MCMC(draws=50, tune=20, chains=1)
    path = pb.forward_search(build, data, terms=["a"], force="a", inference=settings)
    assert path.coefficients().loc["on", "mean"] == 1


def test_a_reused_sampler_follows_each_runs_target():
    with pm.Model() as model:
        pm.Deterministic("output", pm.Normal("x", shape=2) * 1)
    sampler = PymcSampler(model, "output")

    def share_moving(target):
        values = sampler.sample({}, Run(100, 100, 1, target, 0)).values[0, :, 0]
        return np.mean(np.diff(values) != 0)

    assert share_moving(0.1) < 0.5 < 0.85 < share_moving(0.95)


def test_the_predicted_mean_is_exact(data):
    path = fit_all(normal, "a", data, terms=["a"])
    beta = draws_of(path)["beta"].mean(axis=0)
    np.testing.assert_allclose(path.predict(data)["mean"], beta[0] + beta[1] * data.a)


def test_identical_rows_agree_where_the_mean_must_be_simulated(data):
    def build(terms, data):
        with pm.Model() as model:
            latent = pm.Normal.dist(linear(terms, data))
            pm.Censored("y", latent, lower=0, upper=None, observed=data.y.clip(0))
        return model

    predicted = fit_all(build, "a", data, terms=["a"]).predict(pd.DataFrame({"a": [2, -3, 2]}))
    np.testing.assert_array_equal(predicted.iloc[0], predicted.iloc[2])
    assert 0 <= predicted["mean"][1] < 0.5 < predicted["mean"][0]


def test_an_ordinal_model_gives_class_probabilities(data):
    def build(terms, data):
        with pm.Model() as model:
            classes = np.digitize(data.y, [0, 2])
            pm.OrderedLogistic("y", linear(terms, data), [0, 2], observed=classes, compute_p=False)
        return model

    path = fit_all(build, "a", data, terms=["a"])
    below = special.expit(np.array([-np.inf, 0, 2, np.inf]) - draws_of(path)["beta"] @ [[1], [0.5]])
    predicted = path.predict(pd.DataFrame({"a": [0.5]}))
    assert list(predicted) == ["P(0)", "P(1)", "P(2)"]
    np.testing.assert_allclose(predicted.iloc[0], np.diff(below).mean(axis=0))


def test_rows_that_cannot_be_scored_are_found_without_sampling(data, monkeypatch):
    def grouped(terms, data):
        with pm.Model() as model:
            effects = pm.Normal("effects", shape=len(data.g.cat.categories))
            mean = linear(terms, data) + effects[data.g.cat.codes.values] + (data.d > 0).values
            pm.Normal("y", mean, observed=data["y"])
        return model

    def check(build, new, table=data):
        OwnModelDesign.read(build, table, ["a", "b"]).check_new_rows(new)

    monkeypatch.delattr(pm, "sample")
    new = data.head(3).drop(columns="c")
    data["g"] = data.g.astype("category")
    check(grouped, new)
    check(raising(ValueError(), lambda terms, _: "b" in terms), new)
    for arguments, message in [
        ((grouped, new.drop(columns="b")), "lack a column.*'b'"),
        ((grouped, new.drop(columns="y")), "lack a column.*'y'"),
        ((grouped, new.assign(d=[1, np.nan, 1])), "missing values.*'d'"),
        ((grouped, new.assign(g="other")), "unseen level"),
        ((grouped, "rows"), "table|frame"),
        ((lambda t, d: normal(t, d.assign(a=d.a - d.a.mean())), new), "each row on its own"),
        ((lambda t, _: normal(t, data), new), "data that the function is passed"),
        ((lambda t: normal(t, data), new, None), r"function of \(terms, data\)"),
    ]:
        with pytest.raises(pb.InputError, match=message):
            check(*arguments)
