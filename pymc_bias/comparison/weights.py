"""Stacking and pseudo-BMA+ weights (Yao et al. 2018), from models × rows of pointwise elpd."""

import numpy as np
from scipy import linalg, optimize, special

_NEW_PER_ROUND = 40
_BOOTSTRAP_REPLICATES = 1000
_MOST_ROWS_TO_RESAMPLE = 1000


def stacking_weights(pointwise: np.ndarray) -> np.ndarray:
    """Newton's method on the few models that have weight or are about to gain it."""
    densities = np.exp(pointwise - pointwise.max(axis=0))
    weights, n = _sparse_start(densities), pointwise.shape[1]

    def loss(trial: np.ndarray, rows: np.ndarray) -> float:
        # With Σw added, the unconstrained minimum lies on the simplex.
        return trial.sum() - np.log(np.maximum(trial @ rows, 1e-300)).mean()

    for _ in range(200):
        mixture = weights @ densities
        pull = densities @ (1 / mixture) / n
        if pull.max() * weights.sum() - 1 < 1e-9:
            break
        active = np.union1d(weights.nonzero()[0], np.argsort(-pull)[:_NEW_PER_ROUND])
        rows, current = densities[active], weights[active]
        ratios = rows / mixture
        hessian = ratios @ ratios.T / n
        hessian += np.diag(1e-10 * hessian.diagonal() + 1e-12)
        upper = linalg.cholesky(hessian)
        target = upper @ current + linalg.solve_triangular(upper, pull[active] - 1, trans="T")
        step = optimize.nnls(upper, target, maxiter=30 * len(active))[0] - current
        # A row may lose at most nine tenths of its density, which keeps the next Hessian tame.
        step *= min(1, 0.9 / max(-(step @ ratios).min(), 1e-300))
        before = loss(current, rows)
        while loss(current + step, rows) > before + 1e-15:
            step /= 2
        weights[active] = np.maximum(current + step, 0)
        if np.abs(step).max() < 1e-12:
            break
    return weights / weights.sum()


def _sparse_start(densities: np.ndarray) -> np.ndarray:
    """The most promising models, and any that some row cannot do without."""
    weights = np.full(len(densities), 1 / len(densities))
    for _ in range(5):
        weights *= densities @ (1 / (weights @ densities)) / densities.shape[1]
    start = np.zeros(len(densities))
    start[np.argsort(-weights, kind="stable")[:_NEW_PER_ROUND]] = 1
    start[densities[:, start @ densities < 1e-3].argmax(axis=0)] = 1
    return start / start.sum()


def pseudo_bma_weights(
    pointwise: np.ndarray, normal_noise: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """By the Bayesian bootstrap, or for many rows its normal limit (replicates × models)."""
    differences, n = pointwise - pointwise[0], pointwise.shape[1]
    if n > _MOST_ROWS_TO_RESAMPLE:
        totals = differences.sum(axis=1) + normal_noise
    else:
        totals = n * rng.dirichlet(np.ones(n), _BOOTSTRAP_REPLICATES) @ differences.T
    return special.softmax(totals, axis=1).mean(axis=0)
