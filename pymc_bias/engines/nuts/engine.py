"""NUTS and PSIS-LOO for any of our families and priors."""

from dataclasses import replace
from functools import partial

import numpy as np

from pymc_bias.common.convergence import largest_r_hat
from pymc_bias.common.limits import check_draw_matrix
from pymc_bias.common.pareto import psis_loo
from pymc_bias.common.priors import Normal, Prior, Shrinkage
from pymc_bias.common.regression import Regression
from pymc_bias.common.sampling import MCMC
from pymc_bias.engines.conjugate.engine import ConjugateEngine
from pymc_bias.engines.laplace.engine import GlmEngine
from pymc_bias.engines.one_by_one import PSIS_METHOD, describe_failure, score_one_by_one
from pymc_bias.engines.protocol import Context, Diagnostics, Fit, FitError, Scores, Terms
from pymc_bias.engines.regression import RegressionEngine, fit_in_name_order
from pymc_bias.families.base import Family
from pymc_bias.hosts.containers import arviz_loo


class McmcEngine(RegressionEngine):
    def __init__(
        self, data: Regression, family: Family, prior: Prior, settings: MCMC, context: Context
    ) -> None:
        super().__init__(data, family)
        check_draw_matrix(
            settings.total_draws,
            data.n,
            "Use fewer rows, or prior='normal' without MCMC.",
        )
        self._context = context
        self._fit = partial(_fit, data, family, prior, settings, replace(context, map=map))

    def score_independent(
        self, current: Terms, candidates: np.ndarray, remainders: np.ndarray
    ) -> Scores:
        return score_one_by_one(partial(self._fit, False), current, candidates, self._context)

    def accept(self, terms: Terms) -> Fit:
        return self._fit(True, terms)


def _fit(
    data: Regression,
    family: Family,
    prior: Prior,
    settings: MCMC,
    context: Context,
    is_reported: bool,
    terms: Terms,
) -> Fit:
    sample = partial(_sample, data, family, prior, settings, context, is_reported)
    return fit_in_name_order(sample, data.layout, terms)


def _sample(
    all_data: Regression,
    family: Family,
    prior: Prior,
    settings: MCMC,
    context: Context,
    is_reported: bool,
    terms: Terms,
) -> Fit:
    from pymc_bias.engines.nuts.padded_model import sample_regression
    from pymc_bias.hosts.nuts import Run

    data, own = all_data.keep_terms(terms), tuple(range(len(terms)))
    shrinkage = prior if isinstance(prior, Shrinkage) else None
    guide_prior = Normal(None if family.has_sigma else 2.5) if shrinkage else prior
    guide_engine: RegressionEngine
    if family.has_sigma:
        guide_engine = ConjugateEngine(data, guide_prior)  # type: ignore[arg-type]
    else:
        guide_engine = GlmEngine(data, family, guide_prior)  # type: ignore[arg-type]
    guide = guide_engine.accept(own)
    scale = getattr(guide.prior, "scale", np.inf)
    shrinkage = None if data.layout.is_intercept.all() else shrinkage
    run = Run(
        settings.draws if is_reported and not context.is_fold else settings.draws // 2,
        settings.tune or (400 if shrinkage else 150),
        settings.chains,
        settings.target_accept or (0.95 if shrinkage else 0.8),
        # A winner is drawn afresh, so that its Monte Carlo luck is not reported as a gain.
        context.seed_for(data.layout.names(own)) + is_reported,
    )
    Z, precision = (
        guide_engine.standardiser.apply(data.X, own),
        guide_engine.precision(own, scale**-2.0),
    )
    try:
        draws, divergences = sample_regression(
            Z, data, guide.posterior, precision, shrinkage, run, settings.sampler
        )
    except (RuntimeError, FloatingPointError) as error:
        raise FitError(describe_failure(error)) from error
    # From the very arrays that were sampled, so that the two cannot fall out of step.
    log_likelihood = draws.log_likelihood(Z, data.rows)
    parameters = draws.beta if draws.sigma is None else np.column_stack([draws.beta, draws.sigma])
    parameters = parameters[:, np.ptp(parameters, axis=0) > 0]
    if is_reported and not context.is_fold and parameters.size:
        loo = arviz_loo(log_likelihood, parameters, run.chains)
        pointwise, pareto_k = np.asarray(loo.pointwise), np.asarray(loo.pareto_k)
    else:
        pointwise, pareto_k = psis_loo(np.ascontiguousarray(log_likelihood.T))
    r_hat = largest_r_hat(parameters.reshape(run.chains, run.draws, -1))
    diagnostics = Diagnostics(float(pareto_k.max()), divergences, r_hat)
    used_prior = prior if isinstance(prior, Shrinkage) else guide.prior
    return Fit(pointwise, draws, PSIS_METHOD, used_prior, pareto_k, diagnostics)
