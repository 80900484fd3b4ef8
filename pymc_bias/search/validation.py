"""Cross-validation of a whole search, its stopping rule included."""

import zlib
from dataclasses import replace

import numpy as np

from pymc_bias.common.errors import InputError
from pymc_bias.common.regression import Regression
from pymc_bias.common.standardise import Standardiser
from pymc_bias.engines.protocol import Context
from pymc_bias.search.loop import Plan, Search
from pymc_bias.search.path import FoldResult

DEFAULT_FOLDS = 10


def deal_folds(data: Regression, count: int, groups: np.ndarray | None, seed: int) -> np.ndarray:
    """Each row's fold, at random, but the same however the rows and columns are ordered."""
    rng = np.random.default_rng(seed)
    if groups is not None:
        return (rng.permutation(groups.max() + 1) % count)[groups]
    folds = np.empty(data.n, dtype=int)
    folds[_canonical_order(data)] = rng.permutation(data.n) % count
    return folds


def check_folds(folds: np.ndarray, groups: np.ndarray | None) -> None:
    if folds.max() < 1:
        raise InputError(
            "Validation needs at least two folds or groups. Give more, or validate=False."
        )
    if groups is not None and len(np.unique(groups * (folds.max() + 1) + folds)) > groups.max() + 1:
        raise InputError("A group has rows in several folds. Give groups= or folds=, not both.")


def search_fold(
    plan: Plan, data: Regression, fold_of_row: np.ndarray, length: int, fold: int
) -> FoldResult:
    """Search without one fold, and predict it at sizes 0 to `length` and at the search's choice."""
    is_held = fold_of_row == fold
    training, held_out = (data.take_rows(np.flatnonzero(rows)) for rows in (~is_held, is_held))
    search = Search(plan, training, Context(plan.seed, is_fold=True))
    for _ in search.run(at_least=length):
        pass
    path = search.path
    # The main path's length depends on the held-out responses, so it must not sway the choice.
    size = plan.policy.suggest(replace(path, steps=path.steps[: path.own_length]))
    needed = replace(path, steps=path.steps[: max(size, length)])
    curve = search.engine.log_predictive(needed.terms, needed.fits, held_out)
    sizes = np.minimum(np.arange(length + 1), len(curve) - 1)
    result = FoldResult(needed.terms[len(path.forced) :], size, curve[sizes], curve[size])
    return plan.policy.complete_fold(result, search.engine, held_out)


def _canonical_order(data: Regression) -> np.ndarray:
    order = np.argsort(data.y, kind="stable")
    if np.diff(data.y[order]).all() or not len(data.X):
        return order
    # A row's length in standardised columns is free of their order, scale and coding.
    standardiser, (length, mixed) = Standardiser(data), np.zeros((2, data.n))
    for position, term in enumerate(data.layout.terms):
        for name, column in zip(term.columns, standardiser.apply(data.X, [position]), strict=True):
            length += column**2
            mixed += column * (1 + zlib.crc32(name.encode()) / 2**32)
    return np.lexsort((data.offset, data.trials, mixed.round(4), length.round(4), data.y))
