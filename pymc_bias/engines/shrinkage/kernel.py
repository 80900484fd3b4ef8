"""MCMC for a shrinkage prior's scales in Gaussian regression, with β and σ integrated out.

The state is one log variance for each column, then the horseshoe's log τ² and log c².
`shapes` holds R2D2's two beta parameters and concentration, or the horseshoe's log τ₀² and its
slab's shape and rate.
"""

import math

import numpy as np

from pymc_bias.common.compiled import compiled, dot
from pymc_bias.common.scales import SMALLEST_VARIANCE

_LARGEST_LOG_VARIANCE = 200.0
"""Far past any effect on the fit, and short of overflow in products."""
_LOCAL_STEPS = 0.0, 6.0, 2.5, 2.5
"""In log variance: none, to score the start; one between shrunk and free; two to settle."""
_JOINT_FLOOR, _JOINT_STEP, _SLAB_STEP, _GLOBAL_STEP = 0.3, 2, 1.2, 5
"""Proposal widths, which affect only mixing. Those that all columns inform shrink as 1/√width."""


@compiled
def _variance(is_r2d2: bool, local: float, slab: float) -> float:
    unbounded = math.exp(min(local, _LARGEST_LOG_VARIANCE))
    return SMALLEST_VARIANCE + (unbounded if is_r2d2 else 1 / (1 / unbounded + math.exp(-slab)))


@compiled
def _log_half_cauchy(log_square: float) -> float:
    return -abs(log_square) / 2 - math.log1p(math.exp(-abs(log_square)))


@compiled
def _log_r2d2(shapes: np.ndarray, width: int, log_sum: float, total: float) -> float:
    of_total = (shapes[0] - width * shapes[2]) * math.log(total)
    return of_total - (shapes[0] + shapes[1]) * math.log1p(total) + shapes[2] * log_sum


@compiled
def _log_prior(is_r2d2: bool, shapes: np.ndarray, state: np.ndarray) -> float:
    first, second = 0.0, 0.0
    for j in range(len(state) - 2):
        first += state[j] if is_r2d2 else _log_half_cauchy(state[j] - state[-2])
        second += math.exp(state[j]) if is_r2d2 else 0.0
    if is_r2d2:
        return _log_r2d2(shapes, len(state) - 2, first, second)
    slab = -shapes[1] * state[-1] - shapes[2] * math.exp(-state[-1])
    return first + _log_half_cauchy(state[-2] - shapes[0]) + slab


@compiled
def _sweep_all(
    gram: np.ndarray, is_r2d2: bool, state: np.ndarray, dof: int, swept: np.ndarray
) -> float:
    """Sweep the predictors out of [Z y]'s inner products, and return the log evidence.

    `swept` then holds minus the covariance, bordered by the posterior mean and the RSS.
    """
    width, evidence = len(gram) - 1, 0.0
    for j in range(width + 1):
        for k in range(width + 1):
            swept[j, k] = gram[j, k]
    for j in range(width):
        variance = _variance(is_r2d2, state[j], state[-1])
        pivot, row = max(swept[j, j], 0.0) + 1 / variance, swept[j].copy()
        evidence -= 0.5 * math.log(pivot * variance)
        _subtract_outer(swept, row, 1 / pivot)
        for k in range(width + 1):
            swept[j, k] = swept[k, j] = row[k] / pivot
        swept[j, j] = -1 / pivot
    return evidence - dof / 2 * math.log(swept[width, width])


@compiled
def _subtract_outer(matrix: np.ndarray, vector: np.ndarray, factor: float) -> None:
    for j in range(len(vector)):
        row, share = matrix[j], factor * vector[j]
        for k in range(len(vector)):
            row[k] -= share * vector[k]


@compiled
def _move_local(
    j: int,
    is_r2d2: bool,
    shapes: np.ndarray,
    state: np.ndarray,
    dof: int,
    swept: np.ndarray,
    rng: np.random.Generator,
) -> float:
    """Metropolis steps on one column's variance, each O(1). Returns the change in log evidence."""
    width, covariance = len(swept) - 1, -swept[j, j]
    old = _variance(is_r2d2, state[j], state[-1])
    information, cross = max(1 / covariance - 1 / old, 0.0), swept[j, width] / covariance
    rss_without, others = swept[width, width] + cross * swept[j, width], 0.0
    for k in range(width if is_r2d2 else 0):
        others += math.exp(state[k]) if k != j else 0.0
    best, first, evidence = -np.inf, 0.0, 0.0
    for spread in _LOCAL_STEPS:
        local = state[j] + spread * rng.standard_normal()
        variance = _variance(is_r2d2, local, state[-1])
        rss = rss_without - cross * cross * variance / (1 + information * variance)
        fit = -0.5 * math.log1p(information * variance) - dof / 2 * math.log(rss)
        if is_r2d2:
            target = fit + _log_r2d2(shapes, width, local, others + math.exp(local))
        else:
            target = fit + _log_half_cauchy(local - state[-2])
        first = fit if spread == 0 else first
        if target > best - rng.standard_exponential():
            state[j], best, evidence = local, target, fit
    new = _variance(is_r2d2, state[j], state[-1])
    if new != old:
        factor = (1 / old - 1 / new) / ((information + 1 / new) * covariance)
        _subtract_outer(swept, swept[j].copy(), factor)
    return evidence - first


@compiled
def run_chain(
    gram: np.ndarray,
    dof: int,
    is_r2d2: bool,
    shapes: np.ndarray,
    warm_up: int,
    rng: np.random.Generator,
    out: np.ndarray,
) -> None:
    """Write each draw's variances, then τ² and c², to `out`."""
    width = len(gram) - 1
    state, swept, trial = np.zeros(width + 2), np.empty_like(gram), np.empty_like(gram)
    for j in range(width + 1):
        state[j] = rng.normal(-math.log(width), 1.0)
    for sweep in range(-warm_up, len(out)):
        evidence = _sweep_all(gram, is_r2d2, state, dof, swept)
        for j in range(width):
            evidence += _move_local(j, is_r2d2, shapes, state, dof, swept, rng)
        # Moves of all variances together, of the slab, and of τ alone, which the data cannot see.
        for move in range(1 if is_r2d2 else 5):
            proposal, step = state.copy(), rng.standard_normal()
            if move == 0:
                for j in range(width + 1):
                    proposal[j] += step * (_JOINT_FLOOR + _JOINT_STEP / math.sqrt(width))
            elif move == 1:
                proposal[-1] += _SLAB_STEP * step
            else:
                proposal[-2] += step * _GLOBAL_STEP / math.sqrt(width + 1)
            fit = _sweep_all(gram, is_r2d2, proposal, dof, trial) if move < 2 else evidence
            gain = _log_prior(is_r2d2, shapes, proposal) - _log_prior(is_r2d2, shapes, state)
            if gain + fit - evidence > -rng.standard_exponential():
                state, evidence = proposal, fit
        if sweep >= 0:
            for j in range(width):
                out[sweep, j] = _variance(is_r2d2, state[j], state[-1])
            total = dot(out[sweep, :width], np.ones(width))
            out[sweep, width] = total if is_r2d2 else math.exp(state[-2])
            out[sweep, width + 1] = math.exp(state[-1])
