"""The calls behind tests/stored/format1, and the answers by which a result is known again.

Run as a script under release 0.1 (commit 745cc84), it writes the files and that release's answers
to the folder that it is given.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import pymc_bias as pb

QUICK = pb.MCMC(draws=100, tune=100, chains=1, sampler="pymc")


def simulate(seed=0, n=36):
    """Rounded, so that every platform hashes the same numbers."""
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(rng.normal(size=(n, 4)), columns=list("abcd"))
    rows["g"] = np.resize(["low", "NA", "é/x"], n).astype(object)
    rows["site"], rows["tries"], rows["flat"] = np.arange(n) % 6, rng.integers(2, 9, n), 1.0
    signal = rows.a + 0.7 * rows.b + (rows.g == "low")
    rows["y"] = signal + 0.7 * rng.normal(size=n)
    rows["event"] = np.where(rows.y > 0.3, "yes", "no").astype(object)
    rows["wins"] = rng.binomial(rows.tries, 1 / (1 + np.exp(-signal)))
    rows["count"] = rng.poisson(rows.tries * np.exp(0.4 * signal))
    rows["gaps"] = rows.c.where(np.arange(n) % 11 > 0)
    return rows.round(3)


def build(terms, data):
    import pymc as pm

    with pm.Model() as model:
        X = np.column_stack([np.ones(len(data)), data[terms]])
        pm.Normal("y", X @ pm.Normal("beta", 0, 3, shape=X.shape[1]), 1, observed=data["y"])
    return model


def searches(rows):
    """Name -> arguments."""
    rng, formula = np.random.default_rng(0), "y ~ a + b + c + d"
    eta = ((rows.a + 0.7 * rows.b).to_numpy() + 0.2 * rng.normal(size=(50, len(rows)))).round(3)
    splines = "y ~ bs(a, df=4) + C(g, Sum) * b + poly(c, 2) + scale(d) + cr(b, df=3) + flat"
    cases = {
        "tested": (formula, {"test": rows.head(7), "groups": "site", "force": "d"}),
        "splines": (splines, {"folds": 3}),
        "contrasts": ("y ~ C(g, Treatment('NA')) + a:g + gaps", {"prior": "flat", "folds": "site"}),
        "trials": ("wins ~ a + b + c", {"family": "binomial", "trials": "tries", "link": "probit"}),
        "labels": ("event ~ a + b + g", {"family": "bernoulli", "max_terms": 1, "folds": 3}),
        "offset": ("count ~ a + c + offset(log(tries))", {"family": "poisson", "folds": 3}),
        "unvalidated": (formula, {"validate": False, "prior": pb.Normal(2), "guard": False}),
        "intercept": (formula, {"max_terms": 0, "folds": 2}),
        "limited": (formula, {"max_terms": 2, "folds": 3}),
        "projected": (formula, {"method": "projection", "max_terms": 2, "folds": 3}),
        "projected_unvalidated": (
            formula,
            {"method": "projection", "prior": "normal", "max_terms": 1, "validate": False},
        ),
        "reference": (formula, {"reference": pb.Reference(eta, np.ones(50)), "folds": 3}),
        "reference_counts": (
            "count ~ a + b",
            {"reference": pb.Reference(1.5 + eta / 2), "family": "poisson", "folds": 2},
        ),
        "mcmc": ("y ~ a + b", {"inference": QUICK, "max_terms": 1}),
        "own": (build, {"terms": ["a", "c"], "inference": QUICK, "max_terms": 1, "folds": 2}),
    }
    return {
        name: {"model": model, "data": rows, "progressbar": False} | options
        for name, (model, options) in cases.items()
    }


CHECKPOINTS = {
    # The search's name -> which of its writes to keep, counted from 0. -1 is the finished one.
    "limited": [0, 1, 4, -1],
    "tested": [7],
    "contrasts": [-1],
    "trials": [1],
    "unvalidated": [2],
    "projected": [1, 4],
    "reference": [-2],
    "reference_counts": [-1],
    "own": [-2],
}


def other_results(rows):
    formulas = {("a", 1): "y ~ a", "NA": "y ~ a + b", 3: "y ~ g", "é/x": "y ~ gaps"}
    loos = pb.candidate_loo(formulas, rows)
    scores = -50 + np.random.default_rng(0).pareto(0.8, 30).round(2)
    table = pd.DataFrame({"elpd_loo": scores}, [f"m{j}" for j in range(30)])
    return {
        "comparison": pb.compare(loos, 3),
        "pair": pb.compare(pb.candidate_loo(["y ~ a", "y ~ a + c"], rows)),
        "table": pb.correct_comparison(table),
        "bias": pb.model_bias("y ~ a + b + gaps + d + flat", "y ~ a + b", rows),
        "biases": pb.model_bias("y ~ a + b + c", {1: "y ~ a", "NA": "y ~ a + b"}, rows),
    }


def answers(result, rows):
    names = (
        "verdict cautions size selected order forced sizes n method stop_reason complete set_aside "
        "validated_elpd validated_se test_elpd test_se reference_elpd table failures best baseline "
        "best_set p_chance gain corrected_gain threshold mallows preferred"
    )
    found = {name: getattr(result, name) for name in names.split() if hasattr(result, name)}
    new = rows.dropna().head(3)
    if isinstance(result, pb.SearchPath):
        sizes = range(len(result.order) + 1)
        found["candidates"] = [result.candidates(size) for size in sizes[1:]]
        found["coefficients"] = result.coefficients()
        found["log_predictive"] = [result.log_predictive(new, size) for size in sizes]
        if result.validated_elpd is not None:
            found["stability"] = result.stability
        if "beta[0]" not in found["coefficients"].index:  # an own model's are simulated
            found["predict"] = result.predict(new)
    elif isinstance(result, pb.Comparison) and result.n:
        found |= {"predict": result.predict(new), "log_predictive": result.log_predictive(new)}
    return json.loads(json.dumps(found, default=_plain))


def _plain(value):
    return value.to_dict("split") if isinstance(value, pd.DataFrame) else value.tolist()


def write_all(folder, rows, cases):
    from pymc_bias.workflows.search import checkpoint, runner

    write, record, results = checkpoint.write, runner.record, other_results(rows)
    for name, arguments in cases.items():
        copies, file = [], folder / "checkpoint.nc"
        checkpoint.write = lambda *what, to=copies: (write(*what), to.append(what[1].read_bytes()))
        results[name] = pb.forward_search(**arguments, checkpoint=file)
        file.unlink()
        for number in CHECKPOINTS.get(name, []):
            (folder / f"{name}.checkpoint{number}.nc").write_bytes(copies[number])

    def interrupt(file, state):
        record(file, state)
        if len(state.path.steps) == 2:
            raise KeyboardInterrupt

    runner.record = interrupt
    results["interrupted"] = pb.forward_search("y ~ a + b + c + d", rows)
    runner.record, checkpoint.write = record, write
    for name, result in results.items():
        pb.save(result, folder / f"{name}.nc")
        (folder / f"{name}.json").write_text(json.dumps(answers(result, rows)) + "\n")


if __name__ == "__main__":
    write_all(Path(sys.argv[1]), simulate(), searches(simulate()))
