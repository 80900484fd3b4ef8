"""Exact draws, closed-form LOO, the Gaussian search and comparisons, each beside its peer."""

import shutil
import subprocess
import tempfile
import tracemalloc
import warnings
from functools import partial
from pathlib import Path

import arviz as az
import numpy as np
import pymc as pm
from common import PUBLISHED, best_time, report, timed
from sklearn.feature_selection import SequentialFeatureSelector
from sklearn.linear_model import LinearRegression

import pymc_bias as pb

LEAPS = """
a <- commandArgs(TRUE); n <- as.integer(a[2])
d <- matrix(readBin(a[1], "double", file.size(a[1]) / 8), nrow = n)
x <- d[, -1]; colnames(x) <- paste0("x", seq_len(ncol(x)))
run <- function() leaps::regsubsets(x, d[, 1], nvmax = 50, method = "forward", really.big = TRUE)
cat(min(replicate(2, system.time(run())[["elapsed"]])))
"""


def regression(n, p):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, p))
    return X, X[:, :20] @ rng.normal(size=20) + 3 * rng.standard_normal(n)


def search(*arguments, **options):
    """The path alone, which is the work that the peers do."""
    return pb.forward_search(*arguments, validate=False, progressbar=False, **options, **PUBLISHED)


def exact_draws():
    model = pb.bias_model("progression ~ .", "progression ~ bmi + ltg + bp", pb.load_diabetes())

    def seconds_per_thousand(sample):
        return best_time(sample, 2) / az.ess(sample(), var_names="delta")["delta"].item() * 1000

    def nuts(stored):
        fit = pm.sample(model=model, chains=4, random_seed=0, quiet=True)
        return pm.compute_log_likelihood(fit, model=model, progressbar=False) if stored else fit

    for stored in (False, True):
        ours = seconds_per_thousand(lambda s=stored: pb.sample_exact(model, log_likelihood=s))
        theirs = seconds_per_thousand(lambda s=stored: nuts(s))
        report(f"1,000 effective draws of δ, log-likelihood {stored}", ours, theirs, "warm NUTS")


def closed_form_loo():
    table = pb.simulate_blocks(2000, 15, random_seed=0)
    fit = pb.sample_exact(pb.bias_model("y ~ .", "y ~ 1", table))
    ours = best_time(lambda: pb.candidate_loo(["y ~ ."], table, prior="flat"))
    report("LOO, n = 2,000", ours, best_time(lambda: az.loo(fit, pointwise=True), 1), "az.loo")


def against_leaps():
    X, y = regression(10_000, 1000)
    ours, work = best_time(lambda: search(X, y, max_terms=50)), "n = 10,000, p = 1,000, 50 steps"
    if not shutil.which("Rscript"):
        return print(f"{work}: {ours:.3g} s; Rscript was not found, so leaps was not timed")
    with tempfile.TemporaryDirectory() as folder:
        np.vstack([y, X.T]).tofile(file := Path(folder) / "data")
        theirs = subprocess.check_output(
            ["Rscript", "-e", LEAPS.strip().replace("\n", ";"), file, str(len(y))]
        )
    report(work, ours, float(theirs), "leaps")


def against_scikit_learn():
    table = pb.simulate_blocks(400, 100, random_seed=0)
    ours = best_time(lambda: search("y ~ .", table, max_terms=30), 10)
    selector = SequentialFeatureSelector(LinearRegression(), n_features_to_select=30, cv=5)
    theirs = timed(lambda: selector.fit(table.drop(columns="y").to_numpy(), table["y"].to_numpy()))[
        0
    ]
    report("n = 400, p = 100, 30 steps", ours, theirs, "SequentialFeatureSelector")


def one_step():
    for n, p in ((10_000, 1000), (200_000, 100), (2000, 500)):
        X, y = regression(n, p)
        short, long = (best_time(lambda m=m, X=X, y=y: search(X, y, max_terms=m)) for m in (1, 21))
        product = min(best_time(lambda A=A, y=y: y @ A, 10) for A in (X, np.asfortranarray(X)))
        print(
            f"One step, {n:,} × {p:,}: {(long - short) / 20 / product:.1f} matrix-vector products"
        )


def factors_and_interactions():
    rng, table = np.random.default_rng(0), pb.simulate_blocks(10_000, 200, random_seed=0)
    factors = table[["y"]].assign(**{f"g{j}": rng.choice(list("abcde"), 10_000) for j in range(50)})
    cases = {
        "200 plain columns": ("y ~ .", table),
        "50 factors of 5 levels": ("y ~ .", factors),
        "20 columns and their 190 interactions": ("y ~ .**2", table.iloc[:, :21]),
    }
    for name, case in cases.items():
        print(
            f"n = 10,000, 30 steps, {name}: "
            f"{best_time(lambda c=case: search(*c, max_terms=30)):.3g} s"
        )


def many_rows():
    for n in (10_000, 100_000, 1_000_000):
        X, y = regression(n, 100)
        seconds = best_time(lambda X=X, y=y: search(X, y, max_terms=30), 1)
        tracemalloc.start()
        search(X, y, max_terms=30)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"n = {n:,}, p = 100, 30 steps: {seconds:.3g} s, {peak / X.nbytes:.2f} × the matrix")


def memory_over_candidates():
    X, y = regression(200, 5000)
    for steps in (2, 20):
        tracemalloc.start()
        search(X, y, max_terms=steps)
        print(
            f"{5000 * steps:,} candidates: peak {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB"
        )
        tracemalloc.stop()


def cost_of_validation():
    for n, p in ((400, 100), (10_000, 1000)):
        X, y = regression(n, p)
        alone = best_time(lambda X=X, y=y: search(X, y))
        for name, options in {"published": PUBLISHED, "default": {}}.items():
            validated = partial(pb.forward_search, X, y, progressbar=False, **options)
            ratio = best_time(validated, 2) / alone
            print(f"{n:,} × {p:,}, {name}, validated: the time of {ratio:.1f} bare searches")


def against_az_compare():
    table = pb.simulate_one_effect(2000, 1000, random_seed=0)
    loos = pb.candidate_loo({x: f"y ~ {x}" for x in table.columns[1:]}, table)
    theirs, their_table = timed(lambda: az.compare(loos, round_to="none"))
    report("K = 1,000, n = 2,000", best_time(lambda: pb.compare(loos)), theirs, "az.compare")
    densities = np.exp([loo.elpd_i for loo in loos.values()])
    ours, arviz = (
        np.log(t["weight"][list(loos)].to_numpy() @ densities).sum()
        for t in (pb.compare(loos).table, their_table)
    )
    print(f"Log score of our stacking weights less ArviZ's: {ours - arviz:+.4f}")


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    against_leaps()
    against_scikit_learn()
    one_step()
    factors_and_interactions()
    many_rows()
    memory_over_candidates()
    cost_of_validation()
    closed_form_loo()
    against_az_compare()
    exact_draws()
