"""Seeded calibration of the validated search."""

from itertools import product

import numpy as np
from common import show

import pymc_bias as pb

SEARCHES, TEST_ROWS = 200, 5000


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
        rng, errors = np.random.default_rng(seed), []
        for _ in range(SEARCHES):
            path = pb.forward_search("y ~ .", simulate(n, rng), random_seed=rng)
            truth = path.log_predictive(simulate(TEST_ROWS, rng)).mean()
            row = path.table.loc[path.size]
            estimates = np.array([row["elpd"], row["elpd_corrected"], path.validated_elpd])
            errors.append([*(estimates / n - truth), path.size])
        means = dict(
            zip(("raw", "corrected", "validated", "size"), np.mean(errors, axis=0), strict=True)
        )
        rows.append({"setting": name, **means, "se": np.std(errors, axis=0)[2] / SEARCHES**0.5})
    print(f"Mean error of the reported elpd per row at the suggested size, {SEARCHES} searches")
    show(rows)
    for column in ("corrected", "validated"):
        print(f"Mean absolute bias, {column}: {np.mean([abs(r[column]) for r in rows[:6]]):.3f}")


def suggestions():
    rng = np.random.default_rng(0)
    paths = [
        pb.forward_search("y ~ .", pb.simulate_one_effect(random_seed=rng)) for _ in range(SEARCHES)
    ]
    wrong = [path for path in paths if path.size]
    warned = sum(any("may be noise" in text for text in path.cautions) for path in wrong)
    print(
        f"Pure noise, n = p = 100: {len(wrong)} of {SEARCHES} searches suggest a term (mean size "
        f"{np.mean([path.size for path in paths]):.1f}); validation flags {warned} of them as "
        "noise."
    )
    for n in (200, 300, 1000, 5000):
        paths = [
            pb.forward_search("y ~ .", equal_effects(n, rng), validate=False) for _ in range(50)
        ]
        complete = sum({f"x{j + 1}" for j in range(30)} <= set(path.selected) for path in paths)
        print(f"30 equal effects, n = {n}: {complete} of 50 suggestions hold all 30.")


if __name__ == "__main__":
    searches()
    suggestions()
