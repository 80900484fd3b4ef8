"""McLatchie and Vehtari's order-statistic correction: a pure function of the candidates' scores."""

import math
from dataclasses import dataclass

import numpy as np

from pymc_bias.core.checks import check_between, check_choice
from pymc_bias.core.order_statistics import METHODS, unchecked_expected_max


@dataclass(frozen=True)
class Correction:
    """The correction of one winner's gain over `candidates` rivals."""

    candidates: int
    gain: float
    scale: float
    expected_max: float
    threshold: float
    bias: float
    guarded: bool
    corrected_gain: float


@dataclass(frozen=True)
class CorrectionRule:
    bias_factor: float = 1.5
    guard: bool = True
    expected_max: str = "exact"

    def __post_init__(self) -> None:
        check_between("bias_factor", self.bias_factor, allow_low=True)
        check_choice("guard", self.guard, (True, False))
        check_choice("expected_max", self.expected_max, METHODS)

    def apply(self, scores: np.ndarray, gain: float, gain_se: float) -> Correction:
        """`gain_se` is the gain's paired standard error; NaN where it is not known."""
        scale = half_normal_scale(scores)
        expected_max = unchecked_expected_max(len(scores), self.expected_max)
        threshold = expected_max * scale
        bias = self.bias_factor * threshold
        is_small = abs(gain) < threshold
        guarded = bool(is_small and self.guard and gain > expected_max * gain_se)
        corrected = gain - bias if is_small and not guarded else gain
        return Correction(len(scores), gain, scale, expected_max, threshold, bias, guarded, corrected)


def upper_half(scores: np.ndarray) -> np.ndarray:
    """Distances above the median, of the scores at or above it."""
    ordered = np.sort(scores)
    middle = len(ordered) // 2
    median = (ordered[middle] + ordered[-middle - 1]) / 2
    return ordered[ordered.searchsorted(median) :] - median


def half_normal_scale(scores: np.ndarray) -> float:
    upper = upper_half(scores)
    return math.sqrt(upper @ upper / len(upper))


def sum_se(pointwise: np.ndarray) -> float:
    """Standard error of a sum of pointwise values, by the formula `az.compare` uses."""
    centred = pointwise - pointwise.sum() / len(pointwise)
    return math.sqrt(centred @ centred)
