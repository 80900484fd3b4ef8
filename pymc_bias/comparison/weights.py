"""Stacking and pseudo-BMA+ weights (Yao et al. 2018), from models × rows of pointwise elpd."""

import numpy as np
from scipy import linalg, optimize, special

from pymc_bias.common.floats import TINY

_NEW_PER_ROUND = 40
"""Few models end with weight, so this many keep each Newton step small and the rounds few."""
_BOOTSTRAP_REPLICATES = 1000
"""As in ArviZ and R's loo."""
_MOST_ROWS_TO_RESAMPLE = 1000
"""With more, the totals are close to normal and resampling only costs time."""
_MOST_ROUNDS = 200
"""A backstop: Newton's method needs far fewer."""
_LARGEST_GAP, _SMALLEST_STEP = 1e-9, 1e-12
"""Stop once the mean log score is this near its best, or the weights move only by rounding."""
_RELATIVE_RIDGE, _RIDGE = 1e-10, 1e-12
"""Keep the Hessian positive definite where models are copies of each other."""
_LARGEST_LOSS = 0.9
"""The share of a row's density that one step may take, which keeps the next Hessian tame."""


def stacking_weights(pointwise: np.ndarray) -> np.ndarray:
    """Newton's method on the few models that have weight or are about to gain it."""
    densities = np.exp(pointwise - pointwise.max(axis=0))
    weights, n = _sparse_start(densities), pointwise.shape[1]

    def loss(trial: np.ndarray, rows: np.ndarray) -> float:
        # With Σw added, the unconstrained minimum lies on the simplex.
        return trial.sum() - np.log(np.maximum(trial @ rows, TINY)).mean()

    for _ in range(_MOST_ROUNDS):
        mixture = weights @ densities
        pull = densities @ (1 / mixture) / n
        if pull.max() * weights.sum() - 1 < _LARGEST_GAP:
            break
        active = np.union1d(weights.nonzero()[0], np.argsort(-pull)[:_NEW_PER_ROUND])
        rows, current = densities[active], weights[active]
        ratios = rows / mixture
        hessian = ratios @ ratios.T / n
        hessian += np.diag(_RELATIVE_RIDGE * hessian.diagonal() + _RIDGE)
        upper = linalg.cholesky(hessian)
        target = upper @ current + linalg.solve_triangular(upper, pull[active] - 1, trans="T")
        step = optimize.nnls(upper, target, maxiter=30 * len(active))[0] - current
        step *= min(1, _LARGEST_LOSS / max(-(step @ ratios).min(), TINY))
        before = loss(current, rows)
        while loss(current + step, rows) > before + 1e-15:
            step /= 2
        weights[active] = np.maximum(current + step, 0)
        if np.abs(step).max() < _SMALLEST_STEP:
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
