"""Turn `forward_search`'s arguments into a plan and the rows to run it on."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from pymc_bias.common.checks import check_choice, check_count
from pymc_bias.common.errors import InputError, listing
from pymc_bias.common.priors import Prior, as_prior
from pymc_bias.common.regression import Layout, Regression
from pymc_bias.common.sampling import MCMC
from pymc_bias.design.design import Design
from pymc_bias.design.inputs import read_row_labels
from pymc_bias.engines.choose import Specification
from pymc_bias.engines.own.space import CustomSpace
from pymc_bias.engines.projection.reference import Reference, read_reference
from pymc_bias.engines.protocol import Terms
from pymc_bias.families.base import Family
from pymc_bias.search.path import Validation
from pymc_bias.search.spaces import RegressionSpace
from pymc_bias.search.validation import DEFAULT_FOLDS, check_folds, deal_folds

_REFERENCE_MCMC = MCMC(draws=600)


@dataclass(frozen=True, eq=False)
class Subject:
    """What is searched.

    Attributes:
        rows: Knows which of the user's rows are in use.
        identity: Whatever decides the fits apart from `data`, for a checkpoint's fingerprint.
        space: Keeps what the result needs of the given terms.
    """

    data: Regression
    rows: Design | CustomSpace
    make_engine: Any
    identity: Callable[[], tuple[object, ...]]
    find_term: Callable[[str], int]
    space: Callable[[Terms], RegressionSpace | CustomSpace]
    is_fast: bool
    folds: int = DEFAULT_FOLDS


def regression_subject(
    design: Design,
    method: str,
    prior: str | Prior | None,
    mcmc: MCMC | None,
    reference: Reference | None,
) -> Subject:
    family, folds = design.encoder.response.family, DEFAULT_FOLDS
    make_engine: Any
    identity: tuple[object, ...]
    if reference is not None:
        if prior is not None or mcmc is not None:
            raise InputError("With reference=, nothing is fitted. Remove prior= and inference=.")
        make_engine = read_reference(reference, design)
        identity, folds = (family, make_engine.log_likelihood), make_engine.safe_fold_count()
    else:
        make_engine = _own_engine(family, method, prior, mcmc)
        identity = (make_engine,)
    return Subject(
        design.regression,
        design,
        make_engine,
        lambda: identity,
        design.find_term,
        lambda terms: RegressionSpace(design.keep_terms(terms)),
        method == "projection" or make_engine.is_fast,
        folds,
    )


def custom_subject(space: CustomSpace, mcmc: MCMC | None) -> Subject:
    from pymc_bias.engines.own.engine import CustomSpecification, rows_only

    names, settings = space.layout.names(range(len(space.layout.terms))), mcmc or MCMC()

    def identity() -> tuple[object, ...]:
        table = None if space.table is None else pd.util.hash_pandas_object(space.table).to_numpy()
        return settings, table, space.source.signature(names, space.table)

    def find_term(name: str) -> int:
        bare = name.replace(" ", "").strip("()")
        if name not in names and bare not in names:
            raise InputError(f"No term {name!r}; the model has {listing(names, at_most=20)}.")
        return names.index(name if name in names else bare)

    data = rows_only(space.layout, len(space.positions))
    make_engine = CustomSpecification(space.source, space.table, settings)
    return Subject(data, space, make_engine, identity, find_term, space.keep_terms, False)


def forced_terms(subject: Subject, force: str | Iterable[str]) -> Terms:
    """The intercept, the forced terms and their lower-order terms, parents first."""
    layout: Layout = subject.data.layout
    named = [subject.find_term(name) for name in ([force] if isinstance(force, str) else force)]
    intercepts = [j for j, term in enumerate(layout.terms) if term.is_intercept]
    return tuple(
        sorted({*intercepts, *named, *(p for j in named for p in layout.terms[j].parents)})
    )


def plan_folds(
    subject: Subject, table: Any, validate: bool | str, folds: Any, groups: Any, seed: int
) -> Validation | None:
    """`table` is where the columns named by `folds` and `groups` are."""
    check_choice("validate", validate, ("auto", True, False))
    is_asked = folds is not None or groups is not None
    if validate is False and is_asked:
        raise InputError("folds= and groups= are for validation. Remove them or validate=False.")
    if validate is False or (validate == "auto" and not (subject.is_fast or is_asked)):
        return None
    if isinstance(subject.rows, CustomSpace) and subject.rows.table is None:
        raise InputError("Validation needs a function of (terms, data), and a table as data.")
    rows = subject.rows.positions, subject.rows.left_out
    group_of_row = None if groups is None else read_row_labels("groups", groups, table, *rows)
    if folds is None or isinstance(folds, Real):
        count = subject.folds if folds is None else check_count("folds", folds, least=2)
        fold_of_row = deal_folds(subject.data, count, group_of_row, seed)
    else:
        fold_of_row = read_row_labels("folds", folds, table, *rows)
    check_folds(fold_of_row, group_of_row)
    return Validation((), np.asarray(fold_of_row), group_of_row)


def _own_engine(family: Family, method: str, prior: str | Prior | None, mcmc: MCMC | None) -> Any:
    if method == "loo":
        return Specification(family, as_prior("normal" if prior is None else prior), mcmc)
    from pymc_bias.engines.projection.engine import RefittedReference

    # A normal approximation to a wide GLM is too rough for importance sampling.
    mcmc = mcmc or (None if family.is_gaussian else _REFERENCE_MCMC)
    return RefittedReference(
        Specification(family, as_prior("r2d2" if prior is None else prior), mcmc)
    )
