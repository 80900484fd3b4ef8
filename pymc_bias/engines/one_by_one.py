"""Scoring for engines that must fit each candidate in full."""

from collections.abc import Callable
from functools import partial

import numpy as np

from pymc_bias.engines.protocol import Context, Fit, Scores, Terms

PSIS_METHOD = "NUTS with PSIS-LOO"


def score_one_by_one(
    fit: Callable[[Terms], Fit], current: Terms, candidates: np.ndarray, context: Context
) -> Scores:
    """Only each fit's score and diagnostics come back, so losing draws are never kept."""
    models = [(*current, term) for term in candidates.tolist()]
    rows, failures = np.full((len(models), 4), np.nan), {}
    for place, result in enumerate(context.map(partial(_score, fit), models)):
        if isinstance(result, str):
            failures[models[place][-1]] = result
        else:
            rows[place] = result
    return Scores(rows[:, 0].copy(), failures=failures, diagnostics=rows[:, 1:])


def _score(fit: Callable[[Terms], Fit], terms: Terms) -> tuple[float, ...] | str:
    try:
        result = fit(terms)
    except Exception as error:
        return describe_failure(error)
    return (result.elpd, *(result.diagnostics or [np.nan] * 3))


def describe_failure(error: BaseException) -> str:
    first_line = (str(error).strip().splitlines() or [""])[0]
    # The search knows a lack of memory by this word, whichever library's subclass was raised.
    kind = MemoryError if isinstance(error, MemoryError) else type(error)
    return f"{kind.__name__}: {first_line[:300]}"
