"""LOO for a set of candidate regressions, as ArviZ results."""

from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from pymc_bias.common.checks import RandomSeed, check_count, integer_seed
from pymc_bias.common.errors import InputError
from pymc_bias.common.limits import check_draw_matrix, check_model_count
from pymc_bias.common.priors import Prior, as_prior
from pymc_bias.common.regression import Regression
from pymc_bias.common.sampling import MCMC, as_mcmc
from pymc_bias.common.standardise import Standardiser
from pymc_bias.design.inputs import named_models, read_models
from pymc_bias.engines.choose import Specification
from pymc_bias.engines.fitted import FittedRegression
from pymc_bias.engines.posteriors import Draws
from pymc_bias.engines.protocol import Context, Fit, FitError, Terms
from pymc_bias.families.base import as_family

_CHAINS = 4


def candidate_loo(
    models: Any,
    data: Any,
    *,
    family: str = "gaussian",
    link: str | None = None,
    prior: str | Prior = "normal",
    offset: Any = None,
    trials: Any = None,
    inference: str | MCMC = "auto",
    draws: int | None = None,
    executor: Executor | None = None,
    random_seed: RandomSeed = 0,
) -> dict[Any, Any]:
    """LOO for each model, all on the same rows, ready for `az.compare` or `compare`.

    It is exact for Gaussian models with a flat or normal prior, and then every Pareto k is 0.

    Args:
        models: A dict or list of formulas, or of design matrices used as given (include a column
            of ones).
        data: The table for formulas, or the response for matrices.
        family, link, prior, offset, trials, inference, executor, random_seed: As in
            `forward_search`.
        draws: For a conjugate model, use `az.loo` on this many exact draws, not the closed form.

    Returns:
        Name -> ArviZ `ELPDData`, whose attribute `method` says how it was computed.
    """
    from pymc_bias.hosts.adapter.elpd import labelled_rows

    named = named_models(models) or {models if isinstance(models, str) else 0: models}
    specification = Specification(as_family(family, link), as_prior(prior), as_mcmc(inference))
    check_model_count(len(named))
    design = read_models(
        list(named.values()), data, family=specification.family, offset=offset, trials=trials
    )
    check_model_count(len(named), design.regression.n)
    if draws is not None:
        if not (specification.is_fast and specification.family.is_gaussian):
            raise InputError("draws= is for conjugate models. Use inference=pb.MCMC(draws=...).")
        draws = check_count("draws", draws, least=100)
        check_draw_matrix(
            draws, design.regression.n, "Leave draws= out: the closed form needs none."
        )
    fit = partial(_fit, specification, design.regression, Context(integer_seed(random_seed)), draws)
    rows = labelled_rows(design.labels)
    fits = (executor.map if executor else map)(fit, named, design.models)
    return {
        name: FittedRegression(design, terms, found).loo(rows)
        for name, terms, found in zip(named, design.models, fits, strict=True)
    }


def _fit(
    specification: Specification,
    all_data: Regression,
    context: Context,
    draws: int | None,
    name: Any,
    terms: Terms,
) -> Fit:
    data, own = all_data.keep_terms(terms), tuple(range(len(terms)))
    try:
        fit = specification(data, context).accept(own)
    except (InputError, FitError) as error:
        kind = type(error) if isinstance(error, InputError) else InputError
        raise kind(f"Model {name!r}: {error}") from None
    if draws is None:
        return fit
    from pymc_bias.hosts.containers import arviz_loo

    rng = np.random.default_rng(context.seed_for(data.layout.names(own)))
    sample: Draws = fit.posterior.draw(draws - draws % _CHAINS, rng)
    log_likelihood = sample.log_likelihood(Standardiser(data).apply(data.X, own), data)
    loo = arviz_loo(log_likelihood, np.asarray(sample.sigma)[:, None], _CHAINS)
    pointwise, method = np.asarray(loo.pointwise), "exact draws with PSIS-LOO"
    return replace(fit, pointwise=pointwise, posterior=sample, method=method, pareto_k=loo.pareto_k)
