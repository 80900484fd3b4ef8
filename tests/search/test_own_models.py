import bambi
import numpy as np
import pymc as pm
import pytest

import pymc_bias as pb

QUICK = pb.MCMC(draws=400, tune=300, chains=2)


def build(terms, data):
    if "broken" in terms:
        raise ValueError("no such column")
    with pm.Model() as model:
        X = np.column_stack([np.ones(len(data)), data[terms]])
        mean = X @ pm.Normal("beta", 0, 10, shape=X.shape[1])
        pm.Normal("y", mean, pm.HalfNormal("sigma", 5), observed=data["y"])
    return model


def test_a_function_that_builds_models(data, tmp_path):
    folds, new = np.arange(80) % 2, data.head(5)
    path = pb.forward_search(
        build, data, terms=["d", "broken", "a"], max_terms=1, inference=QUICK, folds=folds
    )
    exact = pb.forward_search("y ~ d + a", data, prior="flat", max_terms=1, folds=folds)
    assert path.selected == ("a",)
    for column in ("elpd", "elpd_validated"):
        np.testing.assert_allclose(path.table[column], exact.table[column], atol=0.8)
    assert path.failures.values.tolist() == [[1, "broken", "ValueError: no such column"]]
    assert (path.candidates(1)["r_hat"] < 1.05).all()
    np.testing.assert_allclose(
        path.coefficients().loc[["beta[0]", "beta[1]"]], exact.coefficients(), atol=0.05
    )
    np.testing.assert_allclose(
        path.predict(new[["a"]])["mean"], exact.predict(new)["mean"], atol=0.2
    )
    assert set(path.draws().posterior.data_vars) == {"beta", "sigma"}
    assert path.to_pymc()["beta"].type.shape == (2,)
    with pytest.raises(pb.InputError, match="lack a column"):
        path.predict(new[["d"]])

    pb.save(path, tmp_path / "own.nc")
    with pytest.raises(pb.InputError, match="model="):
        pb.load(tmp_path / "own.nc").log_predictive(new)
    loaded = pb.load(tmp_path / "own.nc", model=build, data=data)
    assert str(loaded) == str(path)
    np.testing.assert_allclose(loaded.log_predictive(new), exact.log_predictive(new), atol=0.05)

    centring = pb.load(
        tmp_path / "own.nc", model=lambda t, d: build(t, d.assign(a=d.a - d.a.mean())), data=data
    )
    with pytest.raises(pb.InputError, match="standardise beforehand"):
        centring.log_predictive(new)


def test_a_function_without_data(data):
    path = pb.forward_search(lambda terms: build(terms, data), terms=["a"], inference=QUICK)
    assert (path.n, path.selected, path.validated_elpd) == (80, ("a",), None)


def test_a_bambi_model_with_group_level_terms(data):
    data["y"] += 2 * (data.g == "top")
    priors = {"a": bambi.Prior("Normal", mu=0, sigma=1e-3)}
    path = pb.forward_search(
        bambi.Model("y ~ a + (a|g)", data, priors=priors),
        inference=QUICK,
        max_terms=2,
        test=data.head(9),
    )
    assert path.order == ("1|g", "a")
    assert path.table["candidates"].tolist() == [0, 2, 1]
    assert abs(path.coefficients(2).loc["a", "mean"]) < 0.01
    assert path.table["elpd_test"][1] > path.table["elpd_test"][0]
    predicted = path.predict(data.drop(columns="y"), 1)["mean"]
    np.testing.assert_allclose(
        predicted.groupby(data.g).mean(), data.y.groupby(data.g).mean(), atol=0.3
    )
    assert isinstance(path.to_pymc(), pm.Model)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (build, {}, "terms="),
        (build, {"terms": ["a"], "prior": "r2d2"}, "its own 'prior'"),
        (build, {"terms": ["a"], "method": "projection"}, "from_fit"),
        (lambda terms, data: None, {"terms": ["a"]}, "pm.Model"),
        ("y ~ a", {"terms": ["a"]}, "formula"),
    ],
)
def test_unusable_requests_are_refused(data, model, options, message):
    with pytest.raises(pb.InputError, match=message):
        pb.forward_search(model, data, **options)
