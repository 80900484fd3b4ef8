"""How a path is judged: what is corrected, which size is suggested, and when to stop."""

from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from pymc_bias.common.correction import SMALL_DIFFERENCE, Correction, CorrectionRule, sum_se
from pymc_bias.common.regression import Regression
from pymc_bias.search.path import FoldResult, Path, Validation

PATIENCE = 10
"""Steps that a search goes on past its suggestion, to show the over-fitting."""


class Policy(Protocol):
    def correct(self, scores: np.ndarray, gain: float, gain_se: float) -> Correction | None: ...

    def suggest(self, path: Path) -> int:
        """The size, judged without validation."""

    def has_enough(self, path: Path) -> bool: ...

    def complete_fold(self, fold: FoldResult, engine: Any, held_out: Regression) -> FoldResult:
        """Add whatever else `conclude` needs from a fold."""

    def conclude(self, path: Path, validation: Validation) -> tuple[int, np.ndarray]:
        """The size, and the pointwise held-out estimate of how well it predicts."""


@dataclass(frozen=True)
class CorrectedLoo:
    """The peak of the corrected path, at or before the peak of the raw one."""

    rule: CorrectionRule

    def correct(self, scores: np.ndarray, gain: float, gain_se: float) -> Correction:
        return self.rule.apply(scores, gain, gain_se)

    def suggest(self, path: Path) -> int:
        return int(path.corrected_elpd[: path.elpd.argmax() + 1].argmax())

    def has_enough(self, path: Path) -> bool:
        if len(path.steps) < self.suggest(path) + PATIENCE:
            return False
        # Many equal effects make the corrected path dip for a long way before it climbs. Their
        # gains stay above S(K)²/2, which the best of K useless predictors seldom reaches.
        recent = path.steps[-PATIENCE // 2 :]
        return sum(s.gain - s.correction.expected_max**2 / 2 for s in recent if s.correction) <= 0

    def complete_fold(self, fold: FoldResult, engine: Any, held_out: Regression) -> FoldResult:
        return fold

    def conclude(self, path: Path, validation: Validation) -> tuple[int, np.ndarray]:
        return self.suggest(path), validation.gather("at_suggestion")


@dataclass(frozen=True)
class CloseToReference:
    """The smallest size within one standard error, or 4 elpd, of the reference model.

    Projection does not rank by LOO, so the order-statistic correction does not apply.
    """

    def correct(self, scores: np.ndarray, gain: float, gain_se: float) -> None:
        return None

    def suggest(self, path: Path) -> int:
        return _first_close([fit.pointwise - fit.reference for fit in path.fits], sum_se)

    def has_enough(self, path: Path) -> bool:
        return len(path.steps) >= self.suggest(path) + PATIENCE

    def complete_fold(self, fold: FoldResult, engine: Any, held_out: Regression) -> FoldResult:
        reference = engine.reference
        return replace(
            fold, benchmark=reference.log_predictive(held_out), pareto_k=reference.reweighting_k
        )

    def conclude(self, path: Path, validation: Validation) -> tuple[int, np.ndarray]:
        curve = validation.gather("held_out")
        size = _first_close(list(curve - validation.gather("benchmark")), validation.se)
        return size, curve[size]


def is_close(gap: float, se: float) -> bool:
    return gap >= -max(se, SMALL_DIFFERENCE)


def _first_close(gaps: list[np.ndarray], se: Any) -> int:
    """If no size is close, the one that comes closest."""
    totals = [gap.sum() for gap in gaps]
    close = (size for size, gap in enumerate(gaps) if is_close(totals[size], se(gap)))
    return next(close, int(np.argmax(totals)))


def other_stopping_rules(path: Path) -> dict[str, int]:
    """The rules that McLatchie and Vehtari compare with theirs."""
    fits, peak = path.fits, int(path.elpd.argmax())
    gaps = (fits[peak].pointwise - fit.pointwise for fit in fits)
    sizes = {
        "raw_peak": peak,
        "within_2se": next(size for size, gap in enumerate(gaps) if gap.sum() <= 2 * sum_se(gap)),
    }
    for multiple in (2, 3):
        weak = (size for size, s in enumerate(path.steps) if s.gain <= multiple * s.gain_se)
        sizes[f"gain_{multiple}se"] = next(weak, len(path.steps))
    return sizes
