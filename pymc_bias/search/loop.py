"""The one search loop, for every engine."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from pymc_bias.common.correction import sum_se
from pymc_bias.common.errors import InputError
from pymc_bias.common.regression import Regression
from pymc_bias.engines.protocol import Context, Engine, FitError, Terms
from pymc_bias.search.path import (
    ENOUGH,
    EXHAUSTED,
    FAILED,
    MAX_TERMS,
    SATURATED,
    Path,
    Step,
)
from pymc_bias.search.policies import Policy

_TIE = 1e-9


@dataclass(frozen=True, eq=False)
class Plan:
    """Everything that defines a search apart from its rows. It can be sent to workers."""

    make_engine: Callable[[Regression, Context], Engine]
    policy: Policy
    forced: Terms
    max_terms: int | None
    seed: int


class Search:
    def __init__(
        self, plan: Plan, data: Regression, context: Context, path: Path | None = None
    ) -> None:
        self.plan, self.layout, self.n = plan, data.layout, data.n
        self.engine = plan.make_engine(data, context)
        self.path = path or self._begin()
        self._is_open = np.ones(len(self.layout.terms), dtype=bool)
        self._is_open[[*self.path.terms, *self.path.set_aside]] = False
        forced = set(plan.forced)
        self._waiting = {
            j: set(term.parents)
            for j, term in enumerate(self.layout.terms)
            if not forced.issuperset(term.parents)
        }

    def run(self, at_least: int = 0) -> Iterator[None]:
        """Yield after each step. A fold goes on for `at_least` steps, to cover the main path."""
        path = self.path
        while not path.stop:
            candidates = self._eligible()
            reason = self._reason_to_stop() if len(candidates) else EXHAUSTED
            if reason and path.own_length is None:
                path.own_length = len(path.steps)
            if not len(candidates) or (path.own_length is not None and len(path.steps) >= at_least):
                path.stop = reason or ENOUGH
            else:
                self._step(candidates)
                yield

    def _begin(self) -> Path:
        forced = self.plan.forced
        set_aside = self.engine.unusable(
            [j for j in range(len(self.layout.terms)) if j not in forced]
        )
        try:
            return Path(forced, self.engine.accept(forced), set_aside)
        except FitError as error:
            raise InputError(f"The starting model could not be fitted. {error}") from error

    def _eligible(self) -> np.ndarray:
        is_eligible, present = self._is_open.copy(), set(self.path.terms)
        is_eligible[[j for j, parents in self._waiting.items() if not parents <= present]] = False
        return is_eligible.nonzero()[0]

    def _reason_to_stop(self) -> str | None:
        size = len(self.path.steps)
        if self.plan.max_terms is not None:
            return MAX_TERMS if size >= self.plan.max_terms else None
        if size >= max(self.n // 2, 2):
            return SATURATED
        return ENOUGH if self.plan.policy.has_enough(self.path) else None

    def _step(self, candidates: np.ndarray) -> None:
        """Changes the path only once the fits are done, so an interruption leaves it whole."""
        path, current = self.path, self.path.terms
        scores = self.engine.score(current, candidates)
        values, failures, step = scores.values.copy(), dict(scores.failures), None
        while step is None and (is_scored := ~np.isnan(values)).any():
            winner = self._best(candidates[is_scored], values[is_scored])
            try:
                fit = self.engine.accept((*current, winner))
            except FitError as error:
                failures[winner], values[candidates == winner] = str(error), np.nan
                continue
            change = fit.pointwise - path.fits[-1].pointwise
            gain, gain_se = float(change.sum()), sum_se(change)
            correction = self.plan.policy.correct(values[is_scored], gain, gain_se)
            diagnostics = None if scores.diagnostics is None else scores.diagnostics[is_scored]
            step = Step(
                winner,
                fit,
                candidates[is_scored],
                values[is_scored],
                gain,
                gain_se,
                correction,
                diagnostics,
            )
        path.failures += [(len(path.steps) + 1, *failure) for failure in failures.items()]
        path.set_aside |= scores.set_aside
        self._is_open[list(scores.set_aside)] = False
        if step:
            path.steps.append(step)
            self._is_open[step.term] = False
        elif failures:
            path.stop = FAILED

    def _best(self, candidates: np.ndarray, values: np.ndarray) -> int:
        """Ties go by name, so that the order of the columns makes no difference."""
        top = values.max()
        tied = candidates[values >= top - _TIE * self.n].tolist()
        return min(tied, key=lambda term: self.layout.terms[term].name)
