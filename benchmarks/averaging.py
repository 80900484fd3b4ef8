"""The default size and estimates on simulated data: noise, lost elpd and coverage."""

import argparse

import numpy as np
import pandas as pd
from common import PUBLISHED, show

import pymc_bias as pb

TEST_ROWS = 4000
BLOCKS = np.repeat([1, 0.5, 0.25], 5)
# Rows, predictors, their correlation within blocks of five, and the effects that are not zero.
SETTINGS = {
    "Two strong effects": (100, 100, 0.0, [3, 2]),
    "One effect of 0.4": (100, 100, 0.0, [0.44]),
    "Blocks, ρ = 0": (100, 100, 0.0, 0.59 * BLOCKS),
    "Blocks, ρ = 0.9": (100, 100, 0.9, 0.28 * BLOCKS),
    "Blocks, ρ = 0.5": (400, 100, 0.5, 0.34 * BLOCKS),
    "30 effects of 0.3": (300, 100, 0.0, [0.3] * 30),
    "40 effects of 0.1": (200, 40, 0.0, [0.1] * 40),
    "Two strong effects, wide": (100, 1000, 0.0, [3, 2]),
    "Ten effects of 0.5, wide": (200, 1000, 0.0, [0.5] * 10),
}


def simulate(rng, n, p, rho, effects):
    """Fitted rows, test rows and the true slopes."""
    total, beta = n + TEST_ROWS, np.pad(np.array(effects, float), (0, p - len(effects)))
    X = np.sqrt(1 - rho) * rng.standard_normal((total, p), dtype=np.float32)
    if rho:
        X += np.sqrt(rho) * rng.standard_normal((total, p // 5)).repeat(5, axis=1)
    y = X @ beta + rng.standard_normal(total)
    return (X[:n], y[:n]), (X[n:], y[n:]), pd.Series(beta).add_prefix("x")


def best_slopes(beta, rho, chosen):
    """The true slopes of a model of these predictors alone, which stand in for correlated ones."""
    block, rows = np.arange(len(beta)) // 5, beta.index.get_indexer(chosen)
    covariance = rho * (block[rows, None] == block) + (1 - rho) * np.eye(len(beta))[rows]
    return np.linalg.solve(covariance[:, rows], covariance @ beta.to_numpy())


def covered(table, truth):
    return ((table["lower"] <= truth) & (truth <= table["upper"])).tolist()


def noise(count, seed):
    rows = []
    for n, p in [(100, 100), (200, 20), (100, 1000)]:
        row = {"n": n, "p": p}
        for family in ("gaussian", "bernoulli"):
            rng, sizes = np.random.default_rng([seed, n, p]), []
            for _ in range(count):
                X, y = rng.standard_normal((n, p)), rng.standard_normal(n)
                y = y if family == "gaussian" else y > 0
                sizes.append(pb.forward_search(X, y, family=family, validate=False).size)
            row[f"empty, {family}"] = np.mean(np.array(sizes) == 0)
        rows.append(row)
    show(rows)


def one_data_set(rng, setting):
    fitted, (X, y), beta = simulate(rng, *setting)
    path = pb.forward_search(*fitted, validate=False)
    options = PUBLISHED | {"validate": False}
    published = pb.forward_search(*fitted, **options)
    length = max(len(path.order), len(published.order))
    best = pb.forward_search(*fitted, max_terms=length, test=(X, y), **options).table["elpd_test"]
    best, ours = best.max() / TEST_ROWS, path.log_predictive(X, y=y).mean()
    chosen, whole = path.coefficients().iloc[1:], path.average.coefficients().iloc[1:]
    old = published.coefficients().iloc[1:]
    return {
        "size": [path.size],
        "lost": [best - ours],
        "lost, published": [best - published.log_predictive(X, y=y).mean()],
        "chosen": covered(chosen, best_slopes(beta, setting[2], chosen.index)),
        "chosen, published": covered(old, best_slopes(beta, setting[2], old.index)),
        "average": covered(whole, beta),
        "average, real": covered(whole[beta != 0], beta[beta != 0]),
        "new row": [np.mean(covered(path.predict(X), y))],
    }


def settings(count, seed):
    rows = []
    for number, (name, setting) in enumerate(SETTINGS.items()):
        rng = np.random.default_rng([seed, number])
        found = pd.DataFrame(one_data_set(rng, setting) for _ in range(count))
        rows.append({"setting": name} | {key: np.mean(found[key].sum()) for key in found})
    rows.append({"setting": "Mean"} | pd.DataFrame(rows).mean(numeric_only=True).to_dict())
    show(rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=50, help="data sets in each setting")
    parser.add_argument("--seed", type=int, default=2)
    arguments = parser.parse_args()
    noise(4 * arguments.count, arguments.seed)
    settings(arguments.count, arguments.seed)
