"""Scoring for engines that must fit each candidate in full."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from pymc_bias.common.sampling import MCMC
from pymc_bias.engines.protocol import Context, Fit, Scores, Terms

if TYPE_CHECKING:
    from pymc_bias.hosts.nuts import Run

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


def plan_run(
    settings: MCMC,
    defaults: tuple[int, float],
    context: Context,
    names: Iterable[str],
    is_reported: bool,
) -> "Run":
    """`defaults` are the warm-up draws and the target acceptance, where `settings` has none."""
    from pymc_bias.hosts.nuts import Run

    return Run(
        settings.draws if is_reported and not context.is_fold else settings.draws // 2,
        settings.tune or defaults[0],
        settings.chains,
        settings.target_accept or defaults[1],
        # A winner is drawn afresh, so that its Monte Carlo luck is not reported as a gain.
        context.seed_for(names) + is_reported,
    )
