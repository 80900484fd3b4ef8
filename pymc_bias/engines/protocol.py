"""What the search loop asks of an engine. Terms are positions in the regression's layout."""

import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from pymc_bias.common.priors import Prior
from pymc_bias.common.regression import Regression

Terms = tuple[int, ...]


class Diagnostics(NamedTuple):
    """The worst values in one sampled fit."""

    pareto_k: float
    divergences: int
    r_hat: float


@dataclass(frozen=True, eq=False)
class Fit:
    """One model, carefully scored.

    Attributes:
        pointwise: Leave-one-out log predictive densities.
        method: How they were computed, in words for the user.
        prior: The prior as used, with any default filled in.
        reference: For a projection, the reference model's own pointwise values.
    """

    pointwise: np.ndarray
    posterior: Any
    method: str
    prior: Prior | None = None
    pareto_k: np.ndarray | None = None
    diagnostics: Diagnostics | None = None
    reference: np.ndarray | None = None

    @cached_property
    def elpd(self) -> float:
        return float(self.pointwise.sum())


@dataclass(frozen=True, eq=False)
class Scores:
    """One step's candidates; higher is better, and NaN marks a term set aside or failed.

    Attributes:
        set_aside: Terms that can never enter, with the reason.
        failures: Terms whose fit failed at this step, with the error.
        diagnostics: One row of `Diagnostics` for each candidate, where they were sampled.
    """

    values: np.ndarray
    set_aside: dict[int, str] = field(default_factory=dict)
    failures: dict[int, str] = field(default_factory=dict)
    diagnostics: np.ndarray | None = None


@dataclass(frozen=True)
class Context:
    """How an engine is being run.

    Attributes:
        map: Like the built-in; it may spread the calls over workers.
        is_fold: Only the choices and held-out predictions will be read, not the LOO values.
    """

    seed: int
    map: Callable[..., Iterable[Any]] = map
    is_fold: bool = False

    def seed_for(self, names: Iterable[str]) -> int:
        """The same for one model, whichever worker fits it and whenever."""
        return zlib.crc32(repr((self.seed, *names)).encode())


class FitError(RuntimeError):
    """One model could not be fitted; the search goes on without it."""


class Engine(Protocol):
    """An engine may cache between calls, but its answers depend on the arguments alone."""

    def unusable(self, candidates: Sequence[int]) -> dict[int, str]:
        """Terms to set aside before the search starts, with the reason."""

    def score(self, current: Terms, candidates: np.ndarray) -> Scores:
        """Score each candidate when added to the current terms."""

    def accept(self, terms: Terms) -> Fit:
        """Fit the model of these terms."""

    def log_predictive(self, terms: Terms, fits: Sequence[Fit], held_out: Regression) -> np.ndarray:
        """Fits × rows. The last fit has all the terms, and each one before it has one fewer."""
