"""Seeded calibration of the validated elpd, and how often a search is cautioned."""

from itertools import product

import numpy as np
from common import PUBLISHED, show

import pymc_bias as pb

SEARCHES, TEST_ROWS = 100, 5000


def equal_effects(n, rng):
    table = pb.simulate_one_effect(n, 100, random_seed=rng)
    table["y"] += 0.5 * table.iloc[:, 1:31].sum(axis=1)
    return table


def searches():
    settings = {
        f"blocks, rho = {rho}, n = {n}": (
            n,
            lambda n, rng, rho=rho: pb.simulate_blocks(n, rho=rho, random_seed=rng),
        )
        for n, rho in product((100, 200, 400), (0, 0.9))
    }
    settings["30 equal effects, n = 300"] = (300, equal_effects)
    rows = []
    for seed, (name, (n, simulate)) in enumerate(settings.items()):
        rng, found = np.random.default_rng(seed), []
        for _ in range(SEARCHES):
            data, test = simulate(n, rng), simulate(TEST_ROWS, rng)
            path, published = (
                pb.forward_search("y ~ .", data, random_seed=rng, **options)
                for options in ({}, PUBLISHED)
            )
            truth, old = (result.log_predictive(test).mean() for result in (path, published))
            row = published.table.loc[published.size]
            estimates = np.array([row["elpd"], row["elpd_corrected"], published.validated_elpd])
            errors = *(estimates / n - old), path.validated_elpd / n - truth
            found.append([*errors, truth - old, bool(path.cautions)])
        columns = "raw", "corrected", "validated", "default", "default's gain", "cautioned"
        means = dict(zip(columns, np.mean(found, axis=0), strict=True))
        rows.append({"setting": name, **means, "se": np.std(found, axis=0)[3] / SEARCHES**0.5})
    print(f"Mean error of the reported elpd per row at the suggested size, {SEARCHES} searches")
    show(rows)
    for column in columns[:4]:
        print(f"Mean absolute bias, {column}: {np.mean([abs(r[column]) for r in rows[:6]]):.3f}")


def cautions(count=30):
    """The other kinds of search, on data with nothing wrong: noise, and clear effects."""
    kinds = {
        "default": {},
        "logistic": {"family": "bernoulli"},
        "Poisson": {"family": "poisson"},
        "flat": {"prior": "flat"},
        "R2D2": {"prior": "r2d2"},
        "published": PUBLISHED,
        "projection": {"method": "projection"},
    }
    rows = []
    for name, options in kinds.items():
        rng, row = np.random.default_rng(0), {"search": name}
        for truth, effects in {"noise": [0, 0, 0], "three effects": [1, 0.8, 0.6]}.items():
            texts = []
            for _ in range(count):
                X = rng.standard_normal((200, 15))
                eta = X[:, :3] @ effects
                y = {
                    "bernoulli": rng.logistic(eta) > 0,
                    "poisson": rng.poisson(np.exp(eta / 2)),
                }.get(options.get("family"), rng.normal(eta))
                texts.append(pb.forward_search(X, y, progressbar=False, **options).cautions)
            row[truth] = np.mean([bool(text) for text in texts])
            row[f"first, {truth}"] = next((text[0][:40] for text in texts if text), "")
        rows.append(row)
    show(rows)


if __name__ == "__main__":
    cautions()
    searches()
