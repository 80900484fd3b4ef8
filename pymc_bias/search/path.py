"""The record of one search, which is also all that a checkpoint needs."""

import math
from dataclasses import dataclass, field

import numpy as np

from pymc_bias.common.correction import Correction, sum_se
from pymc_bias.engines.protocol import Fit, Terms

ENOUGH, MAX_TERMS, EXHAUSTED = "enough", "max_terms", "exhausted"
SATURATED, FAILED, INTERRUPTED = "saturated", "failed", "interrupted"


@dataclass(frozen=True, eq=False)
class Step:
    """The model after one more term, and the candidates that it beat.

    Attributes:
        gain: The change in elpd, from the careful fits and not from the ranking.
        diagnostics: One row for each candidate, where they were sampled.
    """

    term: int
    fit: Fit
    candidates: np.ndarray
    scores: np.ndarray
    gain: float
    gain_se: float
    correction: Correction | None
    diagnostics: np.ndarray | None


@dataclass(eq=False)
class Path:
    """The steps so far.

    Attributes:
        start: The fit of the forced terms alone.
        failures: The size, the term and the error of each fit that failed.
        own_length: Where the stopping rule ended the search, if it was then made to go on.
    """

    forced: Terms
    start: Fit
    set_aside: dict[int, str]
    steps: list[Step] = field(default_factory=list)
    failures: list[tuple[int, int, str]] = field(default_factory=list)
    own_length: int | None = None
    stop: str | None = None

    @property
    def terms(self) -> Terms:
        return (*self.forced, *(step.term for step in self.steps))

    @property
    def fits(self) -> list[Fit]:
        return [self.start, *(step.fit for step in self.steps)]

    @property
    def elpd(self) -> np.ndarray:
        return np.array([fit.elpd for fit in self.fits])

    @property
    def corrected_elpd(self) -> np.ndarray:
        gains = [s.correction.corrected_gain if s.correction else np.nan for s in self.steps]
        return np.cumsum([self.start.elpd, *gains])


@dataclass(frozen=True, eq=False)
class FoldResult:
    """One search without some rows.

    Attributes:
        held_out: Sizes × held-out rows of log predictive density.
        at_suggestion: The same at the size that this search itself suggested.
        benchmark: The same for the reference model, if there is one.
        pareto_k: Of the weights, where the reference was reweighted in place of a refit.
    """

    order: Terms
    size: int
    held_out: np.ndarray
    at_suggestion: np.ndarray
    benchmark: np.ndarray | None = None
    pareto_k: float = np.nan


@dataclass(frozen=True, eq=False)
class Validation:
    """The results of all folds.

    Attributes:
        fold_of_row: The fold that held out each row.
        group_of_row: Rows of one group count as one observation in standard errors.
    """

    folds: tuple[FoldResult, ...]
    fold_of_row: np.ndarray
    group_of_row: np.ndarray | None

    def gather(self, name: str) -> np.ndarray:
        """A pointwise field of the folds, for all rows in their own order."""
        joined = np.concatenate([getattr(fold, name) for fold in self.folds], axis=-1)
        return joined[..., np.argsort(np.argsort(self.fold_of_row, kind="stable"))]

    def se(self, pointwise: np.ndarray) -> float:
        if self.group_of_row is None:
            return sum_se(pointwise)
        # A handful of groups can agree by luck, so they never make the error smaller.
        sums = np.bincount(self.group_of_row, pointwise - pointwise.mean())
        return max(sum_se(sums) * math.sqrt(len(sums) / (len(sums) - 1)), sum_se(pointwise))


@dataclass(eq=False)
class Checkpoint:
    fingerprint: str
    path: Path | None = None
    folds: list[FoldResult] = field(default_factory=list)
