"""Forward search, corrected for selection-induced bias and validated."""

from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

import numpy as np

from pymc_bias.common.checks import RandomSeed, check_choice, check_count, integer_seed
from pymc_bias.common.correction import CorrectionRule
from pymc_bias.common.errors import InputError, listing
from pymc_bias.common.priors import Prior
from pymc_bias.common.sampling import MCMC, as_mcmc
from pymc_bias.design.design import Design
from pymc_bias.design.inputs import read_models
from pymc_bias.engines.own.space import CustomSpace
from pymc_bias.engines.projection.reference import Reference
from pymc_bias.families.base import as_family
from pymc_bias.saving import File
from pymc_bias.search.checkpoint import fingerprint, resume
from pymc_bias.search.loop import Plan
from pymc_bias.search.path import Checkpoint
from pymc_bias.search.policies import CloseToReference, CorrectedLoo
from pymc_bias.search.request import (
    custom_subject,
    forced_terms,
    plan_folds,
    regression_subject,
)
from pymc_bias.search.result import SearchPath
from pymc_bias.search.runner import Runner


def forward_search(
    model: Any,
    data: Any = None,
    *,
    family: str = "gaussian",
    link: str | None = None,
    prior: str | Prior | None = None,
    offset: Any = None,
    trials: Any = None,
    terms: Sequence[str] | None = None,
    force: str | Iterable[str] = (),
    max_terms: int | None = None,
    method: str = "loo",
    reference: Reference | None = None,
    inference: str | MCMC = "auto",
    validate: bool | str = "auto",
    folds: Any = None,
    groups: Any = None,
    test: Any = None,
    guard: bool = True,
    bias_factor: float = 1.5,
    expected_max: str = "exact",
    executor: Executor | None = None,
    checkpoint: File | None = None,
    progressbar: bool = True,
    random_seed: RandomSeed = 0,
) -> SearchPath:
    """Add one term at a time, suggest a size, and say how well the result will predict.

    Ctrl-C returns the steps that are finished.

    Args:
        model: A formula (`y ~ .` for all columns); a matrix of predictors, to which an intercept
            is added; a Bambi model; or a function of `(terms, data)` that returns a `pm.Model`.
        data: The table, or the response for a matrix.
        family: "gaussian", "bernoulli", "binomial" or "poisson".
        link: "logit" (the default) or "probit", for Bernoulli and binomial models.
        prior: "normal", "flat", "r2d2", "horseshoe" or a prior object. The default is "normal",
            and "r2d2" for a projection's reference.
        offset: A column's name or an array, added to the linear predictor.
        trials: A column's name or an array, for a binomial response.
        terms: For a function, the names to search. It gets a list of them and a pandas frame.
        force: Terms present at every size, along with their lower-order terms.
        max_terms: Steps to take. By default the search stops ten steps past its suggestion.
        method: "loo" ranks by LOO elpd; "projection" by closeness to a reference model.
        reference: Your own reference for a projection, in place of one fitted with `prior`.
        inference: "mcmc" or `MCMC(...)` samples every candidate; "auto" takes the fastest route.
        validate: Cross-validate the whole search. "auto" does so for normal and flat priors
            without MCMC, for projection, and whenever `folds` or `groups` is given.
        folds: Their number (10 by default), or each row's fold as a column's name or an array.
        groups: Labels of rows that must share a fold, as a column's name or an array.
        test: Other rows to score every size on: a table, or `(X, y)` for a matrix.
        guard, bias_factor, expected_max: As in `correct_comparison`.
        executor: A `concurrent.futures` executor for the folds and for sampled candidates.
        checkpoint: A file that keeps finished work. Repeat the call to resume from it.
        progressbar: Show a bar if the search takes more than two seconds.
        random_seed: Seeds the folds and any sampling. It is fixed so that a verdict repeats.
    """
    check_choice("method", method, ("loo", "projection"))
    method = "projection" if reference is not None else method
    rule, mcmc = CorrectionRule(bias_factor, guard, expected_max), as_mcmc(inference)
    max_terms = None if max_terms is None else check_count("max_terms", max_terms, least=0)
    if callable(model) or (hasattr(model, "formula") and hasattr(model, "fit")):
        ours = {"link": link, "prior": prior, "offset": offset, "trials": trials}
        _refuse_for_own_model(ours, family, method)
        subject = custom_subject(CustomSpace.read(model, data, terms), mcmc)
        table = getattr(model, "data", data)
    else:
        if terms is not None:
            raise InputError(
                "terms= is for a function that builds models. Put them in the formula."
            )
        design = read_models(
            [model],
            data,
            family=as_family(family, link),
            offset=offset,
            trials=trials,
            reserved=[name for name in (folds, groups) if isinstance(name, str)],
            add_intercept=True,
        )
        _check_test(design, test)
        subject = regression_subject(design, method, prior, mcmc, reference)
        table = data if isinstance(model, str) else model

    policy = CorrectedLoo(rule) if method == "loo" else CloseToReference()
    plan = Plan(
        subject.make_engine,
        policy,
        forced_terms(subject, force),
        max_terms,
        integer_seed(random_seed),
    )
    rows, planned = subject.data, plan_folds(subject, table, validate, folds, groups, plan.seed)
    state = Checkpoint("")
    if checkpoint is not None:
        settings = policy, plan.forced, max_terms, plan.seed, planned and planned.fold_of_row
        arrays = rows.layout.terms, rows.X, rows.y, rows.offset, rows.trials
        state = resume(checkpoint, fingerprint(*subject.identity(), *settings, *arrays))
    outcome = Runner(plan, rows, planned, state, checkpoint, executor, progressbar).run()

    names = tuple("" if term.is_intercept else term.name for term in rows.layout.terms)
    space = subject.space(outcome.path.terms)
    result = SearchPath(
        space, names, outcome.path, policy, outcome.validation, outcome.not_validated
    )
    if test is None:
        return result
    new, y = _split_test(test)
    curve = [result.log_predictive(new, size, y=y) for size in range(len(result.order) + 1)]
    return replace(result, _test=np.array(curve))


def _split_test(test: Any) -> tuple[Any, Any]:
    return (test[0], test[1]) if isinstance(test, tuple | list) and len(test) == 2 else (test, None)


def _check_test(design: Design, test: Any) -> None:
    """Find a fault in the test rows before the search, not after it."""
    if test is not None:
        new, y = _split_test(test)
        design.encoder.encode(new, need_response=True, y=y)


def _refuse_for_own_model(options: dict[str, Any], family: str, method: str) -> None:
    if method == "projection":
        raise InputError(
            "To project your own model, give a formula of the terms to search, and "
            "reference=pb.Reference.from_fit(fit, model)."
        )
    given = [name for name, value in options.items() if value is not None]
    if given := given + ["family"] * (family != "gaussian"):
        raise InputError(f"Your own model sets its own {listing(given)}. Remove the option.")
