import inspect
import logging
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import bambi
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
import xarray as xr
from bambi.defaults.families import BUILTIN_FAMILIES
from scipy import special, stats
from uncompiled import TINY, draws_of, fit_all, uncompiled  # noqa: F401

import pymc_bias as pb
from pymc_bias.engines.own.design import OwnModelDesign
from pymc_bias.engines.own.engine import OwnModelEngineMaker, rows_only
from pymc_bias.engines.protocol import Context

N = 24
needs_hsgp = pytest.mark.skipif(
    "drop_first" not in inspect.signature(pm.gp.HSGP).parameters,
    reason="Bambi's hsgp does not run on this PyMC",
)


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    a, b, noise = rng.normal(size=(3, N))
    y = a + noise
    count = rng.poisson(np.exp(0.5 + 0.4 * a))
    columns = {
        "a": a,
        "b": b,
        "my age": rng.uniform(38, 42, N),
        "g": np.tile(["p", "q", "r"], N // 3),
        "y": y,
        "positive": np.exp(y / 3),
        "or_zero": np.exp(y / 3) * (b > -0.5),
        "share": special.expit(y),
        "count": count,
        "rest": 9 - count,
        "n": 9,
        "label": np.where(y > 0, "yes", "no"),
        "grade": pd.qcut(y, 3, labels=["low", "mid", "high"]),
        "status": np.where(b > 0.5, "right", "none"),
        "w": rng.uniform(0.5, 2, N),
    }
    return pd.DataFrame(columns)


def averaged(logs):
    return special.logsumexp(logs, axis=0) - np.log(len(logs))


def log_density(model):
    rng = np.random.default_rng(0)
    start = sorted(model.initial_point().items())
    point = {name: x + rng.uniform(0, 0.3, x.shape) for name, x in start}
    return sorted(point), pytest.approx(float(model.compile_logp()(point)), rel=1e-10)


def submodel(model, *names):
    design = pickle.loads(pickle.dumps(OwnModelDesign.read(model, None, None)))
    every = design.layout.names(range(len(design.layout.terms)))
    return design.submodels.pymc_model(names or every, design.table)


def built(model):
    model.build()
    return model.backend.model


def halve(x):
    return x / 2


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ I((`my age` - 40)**2) + `my age`:g",
        "y ~ I(a * 0.00001) + {a * (b - 100000000000000000000.0)} + I(-(a - b)) + I(a - (b - w))",
        "y ~ bs(a, df=(2 + 2)) + C(g, Treatment('q')) + halve(np.exp(b)) + offset(w)",
        "y ~ 0 + g + a + (0 + I((a + 1)**2)|g) + (b|g:status)",
        "label['yes'] ~ a",
        "I((y + 1) * 2) ~ a",
        pytest.param("y ~ hsgp(a, m=4, c=2)", marks=needs_hsgp),
    ],
)
def test_the_submodel_of_all_terms_is_the_users_model(table, formula):
    family = "bernoulli" if "label" in formula else "gaussian"
    model = bambi.Model(formula, table, family, extra_namespace={"halve": halve})
    assert log_density(submodel(model)) == log_density(built(model))


def test_a_submodel_keeps_priors_aliases_and_potentials_in_any_order(table):
    def make(terms, potentials):
        formula = bambi.Formula(f"y ~ {terms}", "sigma ~ I((b + 1)**2)")
        model = bambi.Model(formula, table, priors={"a": slope}, potentials=potentials)
        model.set_alias({"mu": {"a": "slope"}, "y": "outcome"})
        return model

    slope = bambi.Prior("Laplace", mu=1, b=2)
    rules = [(("slope", "b"), lambda a, b: -((a - b - 1) ** 2)), ("b", lambda b: pt.log(b))]
    full = make("0 + a + b + g + status", rules)
    expected = make("0 + a + g + status", [("slope", lambda a: -((a - 1) ** 2))])
    design = OwnModelDesign.read(full, None, None)
    found = design.submodels.pymc_model(("status", "a", "g"), table)
    assert log_density(found) == log_density(built(expected))


RESPONSES = {
    "positive": "exponential gamma lognormal wald weibull",
    "or_zero": "hurdle_gamma hurdle_lognormal",
    "share": "beta",
    "label": "bernoulli",
    "grade": "categorical cumulative sratio",
    "count": "poisson negativebinomial hurdle_poisson hurdle_negativebinomial "
    "zero_inflated_poisson zero_inflated_negativebinomial",
    "p(count, n)": "binomial beta_binomial zero_inflated_binomial",
    "c(count, rest)": "multinomial dirichlet_multinomial",
}


@pytest.mark.parametrize("family", BUILTIN_FAMILIES)
def test_each_family_scores_and_predicts_as_bambi_does(table, family):
    response = next((name for name, those in RESPONSES.items() if family in those.split()), "y")
    link = "log" if family in ("gamma", "wald") else None
    table["x"] = table.a  # one family has a parameter called a
    priors = {"alpha": 2} if family == "hurdle_negativebinomial" else {}  # its gradient is slow
    model = bambi.Model(f"{response} ~ x", table, family, priors, link)
    path = fit_all(model, "x")
    assert np.isfinite(path.table["elpd"]).all()
    fit = path.draws()
    model.compute_log_likelihood(fit)
    (logs,) = fit.log_likelihood.data_vars.values()
    np.testing.assert_allclose(path.log_predictive(table[3:4]), averaged(logs.values[0])[3:4], 1e-5)

    needed = ["x", "n"] + ["count", "rest"] * ("multinomial" in family)
    predicted = path.predict(table.loc[[*range(N), 0], needed])
    np.testing.assert_array_equal(predicted.iloc[0], predicted.iloc[-1])
    if response == "grade":
        assert list(predicted) == ["P(low)", "P(mid)", "P(high)"]
        np.testing.assert_allclose(predicted[:N], fit.posterior["p"].mean(("chain", "draw")))
    else:
        model.predict(fit, kind="response", random_seed=1)
        (simulated,) = fit.posterior_predictive.data_vars.values()
        if family != "vonmises":  # whose mean is a direction
            simulated = simulated.values[0].reshape(TINY.draws, N, -1)
            errors = (simulated - predicted[:N].filter(like="mean").to_numpy())[..., 0]
            assert abs(errors.mean()) < 5 * errors.std() / np.sqrt(errors.size)


@pytest.mark.parametrize("response", ["censored(y, status)", "weighted(y, w)", "truncated(y, -4)"])
def test_censoring_weights_and_truncation_are_honoured(table, response):
    priors = {"sigma": 1.5, **dict.fromkeys(["Intercept", "a"], bambi.Prior("Normal", sigma=2))}
    path = fit_all(bambi.Model(f"{response} ~ a", table, priors=priors), "a")
    draws = draws_of(path)
    mean = draws["Intercept"] + draws["a"] * table.a.values
    normal = stats.norm(mean, 1.5)
    logs = {
        "c": np.where(table.status == "right", normal.logsf(table.y), normal.logpdf(table.y)),
        "w": table.w.values * normal.logpdf(table.y),
        "t": normal.logpdf(table.y) - normal.logsf(-4),
    }[response[0]]
    np.testing.assert_allclose(path.log_predictive(table), averaged(logs), 1e-6)
    np.testing.assert_allclose(path.predict(table[["a"]])["mean"], mean.mean(axis=0))


def test_new_rows_are_coded_as_in_training(table):
    formula = "scale(y) ~ scale(a) + g + offset(b) + offset(w)"
    model = bambi.Model(formula, table)
    model.set_alias({"mu": "location", "sigma": "noise", "scale(a)": "slope"})
    path, new = fit_all(model, ["scale(a)", "g"]), table[table.g == "r"].assign(a=3.0)
    draws = draws_of(path)
    assert set(draws) == {"Intercept", "slope", "g", "noise"}
    mean = draws["Intercept"] + draws["slope"] * (3 - table.a.mean()) / table.a.std(ddof=0)
    mean = mean + draws["g"][:, 1:] + (new.b + new.w).values
    logs = stats.norm.logpdf((new.y - table.y.mean()) / table.y.std(ddof=0), mean, draws["noise"])
    np.testing.assert_allclose(path.log_predictive(new), averaged(logs))
    with pytest.raises(pb.InputError, match="Use predict"):
        path.to_pymc(new_data=new)


def test_each_label_gets_its_own_probability(table):
    path = fit_all(bambi.Model("label ~ a", table, "bernoulli"), "a")
    row = pd.DataFrame({"a": [1.5]})
    no, yes = (np.exp(path.log_predictive(row.assign(label=label))[0]) for label in ("no", "yes"))
    assert no + yes == pytest.approx(1)
    assert yes > 0.6


@pytest.mark.parametrize(
    ("response", "order", "label"),
    [
        ("label", None, "no"),
        ("label['yes']", None, "yes"),
        ("label", pd.CategoricalDtype(["yes", "no"]), "no"),
        ("label", pd.CategoricalDtype(["yes", "no"], ordered=True), "yes"),
    ],
)
def test_the_description_names_the_label_that_bambi_codes_as_one(table, response, order, label):
    model = bambi.Model(f"{response} ~ a", table.astype({"label": order or object}), "bernoulli")
    design = OwnModelDesign.read(model, None, None)
    assert design.description == f"P(label = {label}), your own model"
    graph = design.submodels.pymc_model(("a",), design.table)
    coded = graph.rvs_to_values[graph.observed_RVs[0]].data
    np.testing.assert_array_equal(coded, table.label == label)


def test_a_saved_search_names_its_label_and_takes_the_model_alone(table, tmp_path):
    model, file = bambi.Model("label ~ a", table, "bernoulli"), tmp_path / "path.nc"
    pb.save(fit_all(model, "a"), file)
    assert "for P(label = no), your own model (n" in str(pb.load(file))
    path, row = pb.load(file, model=model), table.head(1).assign(label="no")
    assert path.predict(row)["mean"].item() == pytest.approx(np.exp(path.log_predictive(row)[0]))
    with pytest.raises(pb.InputError, match=r"its own data\. Remove data=\.$"):
        pb.load(file, model=model, data=table)


def test_a_new_group_comes_from_the_population_of_groups(table):
    design = OwnModelDesign.read(
        bambi.Model("y ~ 0 + (1|g)", table, priors={"sigma": 1}), None, None
    )
    effects = np.broadcast_to([1.0, 2, 3], (1, 2000, 3))
    variables = {
        "1|g": (("chain", "draw", "g__factor_dim"), effects),
        "1|g_sigma": (("chain", "draw"), np.full((1, 2000), 2.0)),
    }
    new = pd.DataFrame({"g": ["a", "q", "z"], "y": 2.0})
    (joined,) = design.submodels.join(("1|g",), table, xr.Dataset(variables), new, True)
    logs = np.array([x[N:] for (x,) in joined.scored.evaluate([joined.scored.log_likelihood()])])
    expected = stats.norm.logpdf(2, [0, 2, 0], [5**0.5, 1, 5**0.5])
    np.testing.assert_allclose(averaged(logs), expected, atol=0.1)


@pytest.mark.parametrize(
    ("formula", "family", "terms"),
    [
        ("grade ~ g + (a|status)", "categorical", ["g", "1|status"]),
        ("y ~ (0 + g|status)", "gaussian", ["g|status"]),
        pytest.param("y ~ hsgp(a, m=4, c=2)", "t", ["hsgp(a, m=4, c=2)"], marks=needs_hsgp),
    ],
)
def test_effects_of_several_dimensions_line_up(table, formula, family, terms):
    path = fit_all(bambi.Model(formula, table, family), terms)
    model = bambi.Model(formula.replace("(a|", "(1|"), table, family)
    model.build()
    new = table[:6].assign(a=table.a.max() + 0.5)
    fit = model.predict(path.draws(), data=new, inplace=False)
    expected = fit.posterior[model.family.likelihood.parent].mean(("chain", "draw"))
    found = path.predict(new).drop(columns=["lower", "upper"], errors="ignore")
    np.testing.assert_allclose(found.squeeze(), expected)


def test_a_model_without_parameters_is_scored_exactly(table, tmp_path):
    model = bambi.Model("count ~ 0 + a + offset(b)", table, "poisson")
    pb.save(fit_all(model, ()), tmp_path / "empty.nc")
    path = pb.load(tmp_path / "empty.nc", model=model)
    assert path.table["elpd"][0] == pytest.approx(
        stats.poisson.logpmf(table["count"], np.exp(table.b)).sum()
    )
    np.testing.assert_allclose(path.predict(table)["mean"], np.exp(table.b))
    assert path.coefficients().empty


@pytest.mark.parametrize(
    ("formula", "family", "split"),
    [
        ("grade ~ a", "cumulative", {"folds": 2}),
        ("censored(y, status) ~ 0 + a", "gaussian", {"folds": 2}),
        ("label ~ (1|g)", "bernoulli", {"folds": np.tile([0, 0, 1], N // 3)}),
    ],
)
def test_validated_searches_in_threads(table, formula, family, split):
    def settings():
        return logging.getLogger("pymc").level, list(warnings.filters), pytensor.config.mode

    model = bambi.Model(formula, table, family)
    before = settings()
    with ThreadPoolExecutor(3) as threads:
        path = pb.forward_search(model, inference=TINY, executor=threads, **split)
    assert settings() == before
    assert path.failures.empty
    assert len(path.order) == 1
    np.testing.assert_allclose(path.table["elpd_validated"], path.table["elpd"], rtol=0.35)


def test_a_fold_predicts_in_the_units_of_the_whole_response(table):
    design = OwnModelDesign.read(bambi.Model("scale(y) ~ a", table), None, None)
    rows = rows_only(design.layout, N)
    training, held_out = rows.take_rows(np.arange(16)), rows.take_rows(np.arange(16, N))
    engine = OwnModelEngineMaker(design.submodels, design.table, TINY)(training, Context(0))
    fit = engine.accept((0,))
    np.testing.assert_allclose(fit.posterior.observed, stats.zscore(table.y)[:16])
    draws = fit.posterior.posterior.mean()
    predicted = engine.predict((0,), fit, held_out, 0.9)
    assert list(predicted) == ["mean", "lower", "upper"]
    expected = float(draws["Intercept"]) + float(draws["a"]) * table.a[16:]
    np.testing.assert_allclose(predicted["mean"], expected)


def test_rows_that_cannot_be_scored_are_found_without_sampling(table, monkeypatch):
    monkeypatch.delattr(pm, "sample")
    model = bambi.Model("count ~ bs(a, df=4) + status + (b|g)", table, "poisson")
    design = OwnModelDesign.read(model, None, None)
    design.check_new_rows(table[:1].assign(g="new"))
    for new, message in [
        (table.drop(columns="count"), "lack a column.*'count'"),
        (table.assign(a=np.nan), "missing values in 'a'"),
        (table.assign(status="left"), "not seen.*'left'"),
        (table.assign(count=-1), "no finite likelihood"),
        (table[:0], "empty"),
        ([1, 2, 3], "table|frame"),
    ]:
        with pytest.raises(pb.InputError, match=message):
            design.check_new_rows(new)
