"""The user's own PyMC or Bambi models, each sampled in full and scored by `az.loo`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pymc_bias.common.convergence import largest_r_hat
from pymc_bias.common.errors import InputError
from pymc_bias.common.limits import check_draw_matrix
from pymc_bias.common.pareto import log_mean_exp
from pymc_bias.common.regression import Layout, Regression
from pymc_bias.common.sampling import MCMC
from pymc_bias.engines.one_by_one import PSIS_METHOD, describe_failure, score_one_by_one
from pymc_bias.engines.own.sources import Source, only_variable
from pymc_bias.engines.posteriors import KeptDraws
from pymc_bias.engines.protocol import Context, Diagnostics, Fit, FitError, Scores, Terms
from pymc_bias.hosts.adapter.elpd import quiet_loo
from pymc_bias.hosts.adapter.fits import read_group
from pymc_bias.hosts.nuts import Run, resolve_sampler


@dataclass(frozen=True, eq=False)
class CustomSpecification:
    """Makes an engine for some rows of `table`. The regression holds only terms and row numbers."""

    source: Source
    table: pd.DataFrame | None
    settings: MCMC

    def __call__(self, data: Regression, context: Context) -> "CustomEngine":
        check_draw_matrix(self.settings.draws * self.settings.chains, data.n, "Use fewer draws.")
        return CustomEngine(self, data, context)

    def rows(self, data: Regression) -> Any:
        return None if self.table is None else self.table.iloc[data.rows]


class CustomEngine:
    def __init__(
        self, specification: CustomSpecification, data: Regression, context: Context
    ) -> None:
        self._specification, self._data, self._context = specification, data, context
        self._fit = partial(_fit, specification, data, replace(context, map=map))

    def unusable(self, candidates: Sequence[int]) -> dict[int, str]:
        return {}

    def score(self, current: Terms, candidates: np.ndarray) -> Scores:
        return score_one_by_one(partial(self._fit, False), current, candidates, self._context)

    def accept(self, terms: Terms) -> Fit:
        try:
            return self._fit(True, terms)
        except Exception as error:
            raise FitError(describe_failure(error)) from error

    def log_predictive(self, terms: Terms, fits: Sequence[Fit], held_out: Regression) -> np.ndarray:
        given, layout = self._specification, self._data.layout
        sizes = range(len(terms) + 1 - len(fits), len(terms) + 1)
        evaluate = partial(
            given.source.log_likelihood, data=given.rows(self._data), new=given.rows(held_out)
        )
        return np.array(
            [
                log_mean_exp(evaluate(layout.names(terms[:size]), kept=fit.posterior))
                for size, fit in zip(sizes, fits, strict=True)
            ]
        )


def rows_only(layout: Layout, n: int) -> Regression:
    return Regression(layout, np.empty((0, n)), np.zeros(n), np.zeros(n), np.ones(n), np.arange(n))


def _fit(
    given: CustomSpecification, data: Regression, context: Context, is_reported: bool, terms: Terms
) -> Fit:
    names, settings = data.layout.names(terms), given.settings
    run = Run(
        settings.draws if is_reported and not context.is_fold else settings.draws // 2,
        settings.tune or 1000,
        settings.chains,
        settings.target_accept or 0.8,
        context.seed_for(names) + is_reported,
    )
    fit = given.source.sample(names, given.rows(data), run, resolve_sampler(settings.sampler))
    log_likelihood = only_variable(fit, "log_likelihood")
    if log_likelihood.shape[1] != data.n or not np.isfinite(log_likelihood).all():
        raise InputError(
            f"Every model must give one finite log-likelihood for each of the {data.n} rows; this "
            f"one has {np.isfinite(log_likelihood).all(axis=0).sum()}. Drop incomplete rows first."
        )
    loo, posterior = quiet_loo(fit), read_group(fit, "posterior")
    arrays = [v.values.reshape(run.chains, run.draws, -1) for v in posterior.data_vars.values()]
    pareto_k = np.ravel(loo.pareto_k)
    diagnostics = Diagnostics(
        float(pareto_k.max()),
        int(np.sum(read_group(fit, "sample_stats").get("diverging", 0))),
        max(map(largest_r_hat, arrays)),
    )
    kept = KeptDraws(posterior, log_likelihood[0].copy(), loo.p)
    return Fit(np.ravel(loo.pointwise), kept, PSIS_METHOD, None, pareto_k, diagnostics)
