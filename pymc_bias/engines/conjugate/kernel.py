"""The hot loop of the Gaussian search: update and score every candidate in one fused pass.

Each column is a row of `Z`, kept orthogonal to the model's columns. A normal prior is a
pseudo-observation on each coefficient. A column's values there are held in `T` as the multiples
of the model's columns that it contains, weighted by `penalty[model]` in inner products.
"""

import numpy as np

from pymc_bias.common.compiled import compiled, dot
from pymc_bias.engines.conjugate.student_loo import SMALLEST_SLACK

DEPENDENT, UNPREDICTABLE = 1, 2

_BLOCK = 1024


@compiled
def _tail_dot(a: np.ndarray, b: np.ndarray, weights: np.ndarray, size: int) -> float:
    total = 0.0
    for k in range(size):
        total += weights[k] * a[k] * b[k]
    return total


@compiled
def _remove(
    z: np.ndarray,
    t: np.ndarray,
    unit: np.ndarray,
    unit_tail: np.ndarray,
    weights: np.ndarray,
    size: int,
) -> None:
    """Subtract from (z, t) its projection on a unit vector."""
    share = dot(z, unit) + _tail_dot(t, unit_tail, weights, size)
    for i in range(len(z)):
        z[i] -= share * unit[i]
    for k in range(size):
        t[k] -= share * unit_tail[k]


@compiled
def _subtract_and_measure(
    z: np.ndarray, share: float, unit: np.ndarray, residual: np.ndarray
) -> tuple[float, float]:
    """z·z and z·residual after taking `share` of `unit` from z, in one pass."""
    length, pull = 0.0, 0.0
    for i in range(len(z)):
        value = z[i] - share * unit[i]
        length += value * value
        pull += value * residual[i]
        z[i] = value
    return length, pull


@compiled
def _normalise(z: np.ndarray, t: np.ndarray, weights: np.ndarray, size: int, floor: float) -> bool:
    """Scale (z, t) to unit length, or to zero if it is no longer than the floor."""
    length = dot(z, z) + _tail_dot(t, t, weights, size)
    scale = 1 / np.sqrt(length) if length > floor else 0.0
    for i in range(len(z)):
        z[i] *= scale
    for k in range(size):
        t[k] *= scale
    return scale > 0


@compiled
def _absorb(
    unit: np.ndarray,
    unit_tail: np.ndarray,
    weights: np.ndarray,
    size: int,
    residual: np.ndarray,
    residual_tail: np.ndarray,
    slack: np.ndarray,
) -> None:
    _remove(residual, residual_tail, unit, unit_tail, weights, size)
    for i in range(len(unit)):
        slack[i] -= unit[i] * unit[i]


@compiled
def _log_sums(
    z: np.ndarray, residual: np.ndarray, slack: np.ndarray, step: float, reach: float, rss: float
) -> tuple[float, float]:
    """Σ log g and Σ log(g − e²/RSS) once z has entered, as logarithms of block products."""
    log_slack, log_rest, per_rss = 0.0, 0.0, 1 / rss
    start, block = 0, _BLOCK
    while start < len(z):
        stop = min(start + block, len(z))
        zs, es, gs = z[start:stop], residual[start:stop], slack[start:stop]
        slack_product, rest_product = 1.0, 1.0
        for i in range(len(zs)):
            e = es[i] - step * zs[i]
            g = gs[i] - reach * zs[i] * zs[i]
            rest = g - e * e * per_rss
            slack_product *= g
            rest_product *= rest if rest > SMALLEST_SLACK else 0.0
        if rest_product > 1e-280:
            log_slack += np.log(slack_product)
            log_rest += np.log(rest_product)
            start = stop
        elif block > 16:  # underflow; a product of 16 valid values cannot
            block //= 8
        else:
            return np.nan, np.nan
    return log_slack, log_rest


@compiled
def accept_column(
    Z: np.ndarray,
    T: np.ndarray,
    model: np.ndarray,
    weights: np.ndarray,
    size: int,
    floor: float,
    residual: np.ndarray,
    residual_tail: np.ndarray,
    slack: np.ndarray,
) -> bool:
    """Make `model[size]` a unit vector of the basis; false if it adds nothing."""
    z, t = Z[model[size]], T[model[size]]
    t[size] = 1.0
    # A second sweep is needed only by a column that no earlier scoring has swept.
    for _ in range(1 if dot(t[:size], t[:size]) > 0 else 2):
        for k in range(size):
            _remove(z, t, Z[model[k]], T[model[k]], weights, k + 1)
    is_new = _normalise(z, t, weights, size + 1, floor)
    _absorb(z, t, weights, size + 1, residual, residual_tail, slack)
    _remove(residual, residual_tail, z, t, weights, size + 1)
    return is_new


@compiled
def score_terms(
    Z: np.ndarray,
    T: np.ndarray,
    swept: np.ndarray,
    starts: np.ndarray,
    model: np.ndarray,
    weights: np.ndarray,
    size: int,
    penalty: float,
    floor: float,
    residual: np.ndarray,
    residual_tail: np.ndarray,
    slack: np.ndarray,
    dof: int,
    terms: np.ndarray,
    results: np.ndarray,
) -> None:
    """Write each term's elpd less its constant, the dimensions it adds, and a status.

    `swept` counts the model columns already removed from each column, so a column is brought up
    to date only when it is next scored.
    """
    n = Z.shape[1]
    rss = dot(residual, residual) + _tail_dot(residual_tail, residual_tail, weights, size)
    for place in range(len(terms)):
        first, stop = starts[terms[place]], starts[terms[place] + 1]
        seen, length, pull = 0.0, 0.0, 0.0
        for j in range(first, stop):
            z, t = Z[j], T[j]
            if swept[j] == size:
                length, pull = dot(z, z), dot(z, residual)
            for k in range(swept[j], size):
                unit, unit_tail = Z[model[k]], T[model[k]]
                share = dot(z, unit) + _tail_dot(t, unit_tail, weights, k + 1)
                length, pull = _subtract_and_measure(z, share, unit, residual)
                for m in range(k + 1):
                    t[m] -= share * unit_tail[m]
            swept[j] = size
            pseudo = _tail_dot(t, t, weights, size) + penalty
            # Under a normal prior, a dependent column is left with little but its pseudo-rows.
            seen = max(seen, length - min(0.01 * pseudo, 1e-4 * n))
        if seen <= floor:
            results[place, 2] = DEPENDENT
            continue
        pull += _tail_dot(T[first], residual_tail, weights, size)
        reach = 1 / (length + pseudo)
        added, new_rss = 1, rss - pull * pull * reach
        if stop - first == 1 and new_rss > 1e-4 * rss:  # else the subtraction lost digits
            sums = _log_sums(Z[first], residual, slack, pull * reach, reach, new_rss)
        else:
            state = (residual.copy(), slack.copy())
            added, new_rss = _try_block(
                Z[first:stop], T[first:stop], weights, size, penalty, floor, residual_tail, *state
            )
            sums = _log_sums(Z[first], *state, 0.0, 0.0, new_rss)
        new_dof = dof if penalty > 0 else dof - added
        elpd = (new_dof - 1) / 2 * (sums[1] - sums[0]) + 0.5 * (sums[0] - n * np.log(new_rss))
        # An exact fit must win, so that the engine can refuse it by name.
        results[place, 0] = np.inf if new_rss < 1e-24 * rss else elpd
        results[place, 1] = new_dof
        results[place, 2] = UNPREDICTABLE if np.isnan(results[place, 0]) or new_dof < 2 else 0


@compiled
def _try_block(
    columns: np.ndarray,
    tails: np.ndarray,
    weights: np.ndarray,
    size: int,
    penalty: float,
    floor: float,
    model_tail: np.ndarray,
    residual: np.ndarray,
    slack: np.ndarray,
) -> tuple[int, float]:
    """Enter several columns into copies of the residual and slack."""
    width = len(columns)
    total = size + width
    block, block_tails = columns.copy(), np.zeros((width + 2, total))
    tail, all_weights = block_tails[width], block_tails[width + 1]
    for k in range(total):
        all_weights[k] = weights[k] if k < size else penalty
    for k in range(size):
        tail[k] = model_tail[k]
        for j in range(width):
            block_tails[j, k] = tails[j, k]
    added = 0
    for j in range(width):
        block_tails[j, size + j] = 1.0
        for k in range(j):
            _remove(block[j], block_tails[j], block[k], block_tails[k], all_weights, total)
        added += _normalise(block[j], block_tails[j], all_weights, total, floor)
        _absorb(block[j], block_tails[j], all_weights, total, residual, tail, slack)
    return added, dot(residual, residual) + _tail_dot(tail, tail, all_weights, total)
