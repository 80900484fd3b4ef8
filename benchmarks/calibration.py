"""Seeded calibration of the chance test, the best set and the validated search."""

from itertools import product

import numpy as np
from common import show
from scipy import stats

import pymc_bias as pb
from pymc_bias.engines.conjugate.student_loo import student_loo

N, COMPARISONS, SEARCHES, TEST_ROWS = 100, 1000, 200, 5000
COUNTS, CORRELATIONS = (12, 30, 100), (0, 0.5)


def one_predictor_models(weights, rho, r2, rng):
    """Exact pointwise LOO, rows × models, of each predictor alone and then of the intercept."""
    count = len(weights)
    X = np.sqrt(rho) * rng.normal(size=(N, 1)) + np.sqrt(1 - rho) * rng.normal(size=(N, count))
    variance = (1 - rho) * weights @ weights + rho * weights.sum() ** 2
    y = X @ weights * np.sqrt(r2 / (variance or 1)) + np.sqrt(1 - r2) * rng.normal(size=N)
    units = (X - X.mean(axis=0)) / (X.std(axis=0) * np.sqrt(N))
    y = y - y.mean()
    residuals = y[:, None] - units * (y @ units)
    models = student_loo(residuals, 1 - 1 / N - units**2, (residuals**2).sum(axis=0), N - 2)
    return np.column_stack([models, student_loo(y, np.full(N, 1 - 1 / N), y @ y, N - 1)])


def arviz_stays_silent(elpd):
    """ArviZ 1.x's order-statistic check, restated because `az.compare` is too slow to repeat."""
    gaps = np.sort(elpd)[::-1] - np.sort(elpd)[::-1][len(elpd) // 2]
    scale = np.sqrt(np.mean(gaps[gaps >= np.median(gaps)] ** 2))
    return gaps[0] > scale * stats.norm.ppf(1 - 0.5 / (len(elpd) - 1))


def comparisons():
    scenarios = {
        "noise": (np.zeros, 0),
        "equally good": (np.ones, 0.5),
        "one effect of 0.4": (lambda count: np.eye(count)[0], 0.16),
        "graded effects": (lambda count: 0.9 ** np.arange(count), 0.5),
    }
    rows = []
    for seed, (name, rho, count) in enumerate(product(scenarios, CORRELATIONS, COUNTS), start=100):
        rng, (weights, r2), outcomes = np.random.default_rng(seed), scenarios[name], []
        for _ in range(COMPARISONS):
            pointwise = one_predictor_models(weights(count), rho, r2, rng)
            alone = pb.compare(pointwise[:, :-1], random_seed=rng)
            named = pb.compare(pointwise, baseline=count, random_seed=rng)
            # Among equals any one model is as good as the best; under noise the baseline is best.
            outcomes.append(
                {
                    "real, no baseline": alone.p_chance < 0.05,
                    "real, baseline": named.p_chance < 0.05,
                    "ArviZ silent": arviz_stays_silent(pointwise[:, :-1].sum(axis=0)),
                    "covered, no baseline": 0 in alone.best_set,
                    "covered, baseline": (count if name == "noise" else 0) in named.best_set,
                    "share in set": len(alone.best_set) / count,
                    "heavy tail": alone.heavy_tail,
                }
            )
        percent = {key: 100 * np.mean([o[key] for o in outcomes]) for key in outcomes[0]}
        rows.append({"truth": name, "rho": rho, "K": count, **percent})
    print(f"Percent of {COMPARISONS} comparisons, n = {N}")
    show(rows, 1)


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
    comparisons()
