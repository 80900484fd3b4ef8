"""Neath and Cavanaugh's Algorithm A, step by step in the n dimensions of the response.

It is the check on the exact sampler, so it uses none of that sampler's algebra.
"""

import numpy as np
from scipy import linalg

_CONSTANT_RANGE = 1e-14
"""A column that varies by less than this share of its value does so by rounding."""


def simulate_delta(
    full: np.ndarray,
    reduced: np.ndarray,
    y: np.ndarray,
    ranks: tuple[int, int],
    draws: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """`full` and `reduced` are columns × rows. H is applied as U Uᵀ, never formed."""
    n, p = len(y), ranks[0]
    basis, reduced_basis = _column_space(full, p), _column_space(reduced, ranks[1])
    fitted = basis @ (basis.T @ y)
    rss = np.sum((y - fitted) ** 2)
    delta = np.empty(draws)
    batch = max(1_000_000 // n, 1)
    for start in range(0, draws, batch):
        size = min(batch, draws - start)
        # Equation (8) is conditional on σ², so (9) comes first and its draw is used twice.
        variance = rss / rng.chisquare(n - p, size)
        mean = fitted[:, None] + basis @ (np.sqrt(variance) * rng.standard_normal((p, size)))
        omitted = mean - reduced_basis @ (reduced_basis.T @ mean)
        delta[start : start + size] = np.sum(omitted**2, axis=0) / variance
    return delta


def _column_space(columns: np.ndarray, rank: int) -> np.ndarray:
    columns = columns[columns.any(axis=1)]
    varies = np.ptp(columns, axis=1) > _CONSTANT_RANGE * np.abs(columns[:, 0])
    if not varies.all():
        columns = columns - (columns.mean(axis=1) * varies)[:, None]
    unit = columns / np.linalg.norm(columns, axis=1, keepdims=True)
    return linalg.svd(unit.T, full_matrices=False)[0][:, :rank]
