"""The log density of χ²(q + 2J), J negative binomial, for J anywhere from 0 to 10²².

The series over J is summed about its largest term, with each term in a form that does not
subtract huge log-gammas.
"""

import numpy as np
from scipy import special

_REACH, _SPACING = 9, 0.6
"""In widths of the hump: the mass beyond, and the trapezoid rule's error, are below rounding."""
_OFFSETS = np.arange(-_REACH, _REACH + 0.1, _SPACING)
_EXTRA_TERMS = 8
"""For a hump so close to zero that it is skewed."""
_NARROW_HUMP = 1e7
"""A hump this far out is normal to within 1 part in its place, so its peak gives its sum."""
_LARGE_COUNT = 1e4
"""From here log-gammas cancel too many digits, and one term of Stirling's series is exact."""
_SMALL_GAP = 1e-3
"""Below this, five terms of the series give gap − log(1 + gap) without cancellation."""


def log_mixture_density(delta: np.ndarray, q: int, size: float, ratio: float) -> np.ndarray:
    """J has this `size` and odds `ratio` = (RSS₀ − RSS)/RSS; `delta` is positive."""
    half_q, x = q / 2, delta / 2
    peak, width = _hump(x * ratio / (1 + ratio), half_q, size)
    reach = _REACH * width + _EXTRA_TERMS

    def log_terms(j: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return _log_negative_binomial(j, size, ratio) + _log_poisson(j + half_q - 1, x[rows, None])

    result = np.empty_like(x)
    if (near_zero := peak < reach).any():
        # With few degrees of freedom the terms fall off more like a geometric series.
        last = (peak + reach * (3 if size < half_q else 1))[near_zero].max()
        j = np.arange(int(last) + 1.0 if ratio else 1.0)
        result[near_zero] = special.logsumexp(log_terms(j, near_zero), axis=1)
    # Away from zero the terms trace a smooth hump, whose sum equals its integral.
    if (wide := ~near_zero & (peak < _NARROW_HUMP)).any():
        terms = log_terms(peak[wide, None] + width[wide, None] * _OFFSETS, wide)
        result[wide] = special.logsumexp(terms, axis=1) + np.log(_SPACING * width[wide])
    if (normal := ~near_zero & ~wide).any():
        top = log_terms(peak[normal, None], normal)[:, 0]
        result[normal] = top + np.log(np.sqrt(2 * np.pi) * width[normal])
    return result - np.log(2)


def _hump(rate: np.ndarray, half_q: float, size: float) -> tuple[np.ndarray, np.ndarray]:
    """Place and width of the largest term; successive ones have ratio rate(j+size)/(j+1)(j+q/2)."""
    linear, constant = rate - half_q - 1, rate * size - half_q
    root = np.sqrt(np.maximum(linear**2 + 4 * constant, 0))
    peak = np.maximum((linear + root) / 2 + 0.5, 0)
    curvature = 1 / (peak + 1) + 1 / (peak + half_q) - 1 / (peak + max(size, 1))
    return peak, curvature**-0.5


def _log_negative_binomial(j: np.ndarray, size: float, ratio: float) -> np.ndarray:
    total = size + j
    return (
        np.log(size / total)
        + _log_poisson(np.float64(size), total / (1 + ratio))
        + _log_poisson(j, total * ratio / (1 + ratio))
        - _log_poisson(total, total)
    )


def _log_poisson(count: np.ndarray | np.float64, mean: np.ndarray) -> np.ndarray:
    """For real counts above −1. Large ones use Loader's (2000) saddle-point form."""
    direct = special.xlogy(count, mean) - mean - special.gammaln(count + 1)
    if np.max(count) < _LARGE_COUNT:
        return direct
    large = np.maximum(count, 1e3)
    gap = (mean - large) / large
    series = gap**2 * (1 / 2 - gap * (1 / 3 - gap * (1 / 4 - gap * (1 / 5 - gap / 6))))
    with np.errstate(divide="ignore"):
        deviance = np.where(np.abs(gap) < _SMALL_GAP, series, gap - np.log(mean / large))
    saddle = -large * deviance - 0.5 * np.log(2 * np.pi * large) - 1 / (12 * large)
    return np.where(count < _LARGE_COUNT, direct, saddle)
