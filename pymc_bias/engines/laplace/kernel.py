"""The hot loops of binomial and Poisson regression: modes, Laplace LOO and tilted moments.

Log-likelihoods here lack `Family.log_constant`, so `y` may be fractional, as in a projection.
"""

import math

import numpy as np

from pymc_bias.common.compiled import compiled, dot

LOGIT, PROBIT, LOG = 0, 1, 2
LINKS = {"logit": LOGIT, "probit": PROBIT, "log": LOG}

_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)
_NEGLIGIBLE = 27.0


@compiled
def _probit_success(eta: float) -> tuple[float, float, float]:
    log_density = -0.5 * eta * eta - _LOG_ROOT_TWO_PI
    if eta > -25:
        cdf = 0.5 * math.erfc(-eta * 0.5**0.5)
        hazard = math.exp(log_density) / cdf
        return math.log(cdf), hazard, hazard * (hazard + eta)
    excess = 1 / (-eta + 2 / (-eta + 3 / (-eta + 4 / -eta)))  # Laplace's continued fraction
    return log_density - math.log(excess - eta), excess - eta, (excess - eta) * excess


@compiled
def _site(link: int, y: float, trials: float, eta: float) -> tuple[float, float, float]:
    """One row's log-likelihood, its slope in η, and minus its curvature."""
    if link == LOG:
        mean = math.exp(min(eta, 600.0))
        return y * eta - mean, y - mean, mean
    if link == LOGIT:
        odds = math.exp(-abs(eta))
        larger = 1 / (1 + odds)
        mean = larger if eta > 0 else odds * larger
        value = y * eta - trials * (max(eta, 0.0) - math.log(larger))
        return value, y - trials * mean, trials * odds * larger * larger
    value, slope, weight = 0.0, 0.0, 0.0
    for count, sign in ((y, 1.0), (trials - y, -1.0)):
        if count > 0:
            one = _probit_success(sign * eta)
            value += count * one[0]
            slope += count * sign * one[1]
            weight += count * one[2]
    return value, slope, weight


@compiled
def _evaluate(
    link: int, Z: np.ndarray, rows: np.ndarray, beta: np.ndarray, sites: np.ndarray
) -> float:
    """Fill `sites` with each row's η, value, slope and weight; return the total value."""
    eta = sites[0]
    for i in range(len(eta)):
        eta[i] = rows[2, i]
    for j in range(len(beta)):
        column, coefficient = Z[j], beta[j]
        for i in range(len(eta)):
            eta[i] += coefficient * column[i]
    total = 0.0
    for i in range(len(eta)):
        sites[1, i], sites[2, i], sites[3, i] = _site(link, rows[0, i], rows[1, i], eta[i])
        total += sites[1, i]
    return total


@compiled
def _inverse_root(
    Z: np.ndarray, weights: np.ndarray, precision: np.ndarray, scratch: np.ndarray, root: np.ndarray
) -> None:
    """Make rootᵀ root the inverse of Z diag(weights) Zᵀ + diag(precision)."""
    width = len(precision)
    for j in range(width):
        for i in range(len(weights)):
            scratch[j, i] = Z[j, i] * weights[i]
    lower = np.dot(scratch, Z.T)
    for j in range(width):
        for k in range(j):
            lower[j, k] = (lower[j, k] - dot(lower[j, :k], lower[k, :k])) / lower[k, k]
        pivot = max(lower[j, j] - dot(lower[j, :j], lower[j, :j]), 1e-13 * lower[j, j])
        lower[j, j] = math.sqrt(pivot + precision[j])
        for k in range(width):
            root[j, k] = 1 / lower[j, j] if k == j else 0.0
        for k in range(j):
            share = lower[j, k] / lower[j, j]
            for m in range(k + 1):
                root[j, m] -= share * root[k, m]


@compiled
def find_mode(
    link: int,
    Z: np.ndarray,
    rows: np.ndarray,
    precision: np.ndarray,
    beta: np.ndarray,
    tolerance: float,
) -> tuple[np.ndarray, np.ndarray, float]:
    """Move `beta` to the mode by Newton's method; `rows` holds y, trials and offset.

    Returns the sites, the root of the covariance, and the log posterior (NaN on failure).
    """
    width, n = Z.shape
    sites, scratch, root = np.empty((4, n)), np.empty((width, n)), np.empty((width, width))
    gradient, whitened, step = np.empty(width), np.empty(width), np.empty(width)
    value = _evaluate(link, Z, rows, beta, sites) - _penalty(beta, precision)
    for _ in range(200):
        _inverse_root(Z, sites[3], precision, scratch, root)
        for j in range(width):
            gradient[j] = dot(Z[j], sites[2]) - precision[j] * beta[j]
            whitened[j], step[j] = dot(root[j, : j + 1], gradient[: j + 1]), 0.0
            for k in range(j + 1):
                step[k] += whitened[j] * root[j, k]
        rounding = 1e-13 * abs(value)
        if dot(whitened, whitened) < tolerance + rounding:
            for j in range(width):  # too small a step to be worth evaluating
                beta[j] += step[j]
            return sites, root, value + 0.5 * dot(whitened, whitened)
        length, last = 1.0, value
        for halvings in range(60):
            for j in range(width):
                beta[j] += length * step[j]
            value = _evaluate(link, Z, rows, beta, sites) - _penalty(beta, precision)
            if value >= last - rounding:
                break
            length = -(0.5 ** (halvings + 1))
    return sites, root, np.nan


@compiled
def _penalty(beta: np.ndarray, precision: np.ndarray) -> float:
    total = 0.0
    for j in range(len(beta)):
        total += 0.5 * precision[j] * beta[j] ** 2
    return total


@compiled
def laplace_loo(Z: np.ndarray, sites: np.ndarray, root: np.ndarray, out: np.ndarray) -> None:
    """Each row's LOO density, from the normal approximation with that row's site removed."""
    spread, variance = np.dot(root, Z), np.zeros(len(out))
    for j in range(len(spread)):
        for i in range(len(out)):
            variance[i] += spread[j, i] ** 2
    for i in range(len(out)):
        slack = max(1 - sites[3, i] * variance[i], 1e-14)
        out[i] = sites[1, i] - 0.5 * variance[i] / slack * sites[2, i] ** 2 + 0.5 * math.log(slack)


@compiled
def fit_candidates(
    link: int,
    Z: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    precision: np.ndarray,
    betas: np.ndarray,
    totals: np.ndarray,
    pointwise: np.ndarray,
) -> None:
    """Fit the model of each row of `columns` from that row of `betas`.

    Writes the log posterior at the mode and half the log determinant of the covariance to
    `totals`, and the LOO densities to `pointwise` unless it is empty.
    """
    width = len(precision)
    model = np.empty((width, Z.shape[1]))
    for place in range(len(columns)):
        for j in range(width):
            if place == 0 or columns[place, j] != columns[place - 1, j]:
                for i in range(Z.shape[1]):
                    model[j, i] = Z[columns[place, j], i]
        sites, root, totals[place, 0] = find_mode(link, model, rows, precision, betas[place], 1e-4)
        totals[place, 1] = 0.0
        for j in range(width):
            totals[place, 1] += math.log(root[j, j])
        if pointwise.shape[1]:
            laplace_loo(model, sites, root, pointwise[place])


@compiled
def tilted_moments(
    link: int, y: np.ndarray, trials: np.ndarray, mean: np.ndarray, variance: np.ndarray
) -> np.ndarray:
    """Log mass, mean and variance of normal(η | mean, variance) × each row's likelihood."""
    moments = np.empty((3, len(y)))
    for i in range(len(y)):
        precision = 1 / max(variance[i], 1e-14)
        mode, top, curvature = _tilted_mode(link, y[i], trials[i], mean[i], precision)
        # The trapezoid rule is exact to rounding once it resolves both the hump and the link.
        spacing = min(0.8 / math.sqrt(curvature), max(0.6, 0.002 / math.sqrt(precision)))
        mass, first, second = 1.0, 0.0, 0.0
        for direction in (-spacing, spacing):
            for node in range(1, 100_000):
                shift = node * direction
                value = _site(link, y[i], trials[i], mode + shift)[0]
                drop = top - value + 0.5 * precision * (mode - mean[i] + shift) ** 2
                if not drop < _NEGLIGIBLE:
                    break
                height = math.exp(-drop)
                mass += height
                first += height * shift
                second += height * shift * shift
        moments[0, i] = top + math.log(mass * spacing * math.sqrt(precision)) - _LOG_ROOT_TWO_PI
        moments[1, i] = mode + first / mass
        moments[2, i] = second / mass - (first / mass) ** 2
    return moments


@compiled
def _tilted_mode(
    link: int, y: float, trials: float, mean: float, precision: float
) -> tuple[float, float, float]:
    # Newton's method comes down an exponential one unit at a time, so start near the count.
    eta = min(mean, math.log(y + 1) + 20) if link == LOG else mean
    value, slope, weight = _site(link, y, trials, eta)
    top = value - 0.5 * precision * (eta - mean) ** 2
    for _ in range(200):
        step = (slope - precision * (eta - mean)) / (weight + precision)
        if step * step * (weight + precision) < 1e-2:
            break
        for _ in range(60):
            value, slope, weight = _site(link, y, trials, eta + step)
            height = value - 0.5 * precision * (eta + step - mean) ** 2
            if height >= top:
                break
            step /= 2
        eta, top = eta + step, height
    return eta, top, weight + precision


@compiled
def fit_responses(
    link: int,
    Z: np.ndarray,
    rows: np.ndarray,
    responses: np.ndarray,
    precision: np.ndarray,
    betas: np.ndarray,
) -> None:
    """Move each row of `betas` to the mode for that row of `responses`."""
    own = rows.copy()
    for draw in range(len(responses)):
        for i in range(Z.shape[1]):
            own[0, i] = responses[draw, i]
        find_mode(link, Z, own, precision, betas[draw], 1e-9)
