"""The GLM, MCMC and shrinkage engines beside hand-written PyMC loops.

The slow loops are timed on a sample of candidates, spread over the sizes, and scaled up.
"""

import warnings

import arviz as az
import numpy as np
import nutpie
import pymc as pm
from accuracy import standardised
from common import PUBLISHED, best_time, data_folder, read_real, report, timed

import pymc_bias as pb


def search(table, **options):
    return pb.forward_search(
        "y ~ .", table, validate=False, progressbar=False, **options, **PUBLISHED
    )


def logistic(X, y):
    with pm.Model() as model:
        eta = pm.Normal("intercept", 0, 2.5) + pm.Data("X", X) @ pm.Normal("beta", shape=X.shape[1])
        pm.Bernoulli("y", logit_p=eta, observed=y)
    return model


def r2d2(X, y):
    with pm.Model() as model:
        sigma = pm.HalfNormal("sigma", 3)
        beta = pb.prior_coefficients("beta", "r2d2", sigma=sigma, shape=X.shape[1])
        pm.Normal("y", pm.Normal("intercept", 0, 2.5) + pm.Data("X", X) @ beta, sigma, observed=y)
    return model


def sampled_candidates(path, table, sizes):
    """The columns of the runner-up at each size."""
    return [
        standardised(table, [*path.order[: size - 1], path.candidates(size).index[1]])
        for size in sizes
    ]


def compile_once_loop(build, candidates, y):
    """Seconds a candidate, compilation left out."""
    seconds = []
    for X in candidates:
        with build(X, y) as model:
            pm.Deterministic("logs", pm.logp(model["y"], y))
        compiled = nutpie.compile_pymc_model(model)

        def fit(compiled=compiled, X=X):
            found = nutpie.sample(
                compiled.with_data(X=X), chains=4, progress_bar=False, save_warmup=False
            )
            found["log_likelihood"] = found.posterior.to_dataset()[["logs"]]
            return az.loo(found, reff=1)

        seconds.append(best_time(fit, 1))
    return np.mean(seconds)


def whole_search(name, table, build, sizes, **options):
    path = search(table, **options)
    count = path.table["candidates"].sum()
    each = compile_once_loop(build, sampled_candidates(path, table, sizes), table["y"].to_numpy())
    ours = best_time(lambda: search(table, **options), 2)
    report(
        f"{name}, {count:,} candidates",
        ours,
        each * count,
        f"compile-once nutpie loop at {each:.2f} s each",
    )


def smallest_ess(fit):
    return az.ess(fit, var_names="beta")["beta"].min().item()


def mcmc_per_candidate(table):
    y, order = table["y"].to_numpy(), search(table, family="bernoulli", max_terms=9).order

    def by_hand():
        with logistic(standardised(table, order), y):
            fit = pm.sample(chains=4, quiet=True, random_seed=0)
            pm.compute_log_likelihood(fit, progressbar=False)
        az.loo(fit)
        return fit

    def ours(draws, **options):
        return search(
            table, family="bernoulli", force=order[:-1], inference=pb.MCMC(draws=draws), **options
        )

    theirs, their_ess = best_time(by_hand, 2), smallest_ess(by_hand())
    # A candidate gets half of `draws`, so a reported model with half as many shows its ESS.
    reported = pb.forward_search(
        "y ~ .",
        table,
        family="bernoulli",
        force=order,
        inference=pb.MCMC(draws=500),
        max_terms=0,
        **PUBLISHED,
    )
    draws = 2 * int(500 * their_ess / smallest_ess(reported.draws()))
    seconds, path = timed(lambda: ours(draws, max_terms=1))
    each = seconds / path.table["candidates"].sum()
    report(
        f"One of 52 MCMC candidates at ESS {their_ess:,.0f}",
        each,
        theirs,
        "build, pm.sample, az.loo",
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    sonar = read_real(data_folder(__doc__), "Sonar")
    whole_search("Sonar, 20 steps", sonar, logistic, (3, 10, 17), family="bernoulli", max_terms=20)
    mcmc_per_candidate(sonar)
    whole_search(
        "R2D2, 30 steps",
        pb.simulate_blocks(random_seed=0),
        r2d2,
        (5, 14, 24),
        prior="r2d2",
        max_terms=30,
    )
