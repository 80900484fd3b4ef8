"""Evaluate one factor of a formula, and remember how so that new rows get the same columns."""

import warnings
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS
from formulaic.utils.stateful_transforms import stateful_eval

from pymc_bias.common.errors import InputError, listing
from pymc_bias.design.formula import Expression
from pymc_bias.design.table import Table, as_labels

Rows = np.ndarray | slice


class _Labelled(NamedTuple):
    labels: pd.Categorical
    contrasts: Any = None


def _declare_labels(values: Any, contrasts: Any = None, *, levels: Any = None) -> _Labelled:
    labels = as_labels(values)
    if levels is not None:
        labels = labels.set_categories([as_labels([level])[0] for level in levels])
    return _Labelled(labels, contrasts() if isinstance(contrasts, type) else contrasts)


_FUNCTIONS = {
    **{name: value for name, value in TRANSFORMS.items() if name not in ("lag", "hashed")},
    "C": _declare_labels,
    "exp10": lambda x: 10.0**x,
    "log1p": np.log1p,
    "offset": np.asarray,
    "sqrt": np.sqrt,
}


@dataclass(frozen=True, eq=False)
class Factor:
    """A learned encoding of one expression.

    Attributes:
        state: What transforms learned, such as a spline's knots.
        levels: The labels of a categorical factor; empty for a numeric one.
        contrasts: Contrasts × levels, unless the first level is simply the baseline.
        suffixes: What follows the factor's name in the name of each column.
    """

    expression: Expression
    suffixes: tuple[str, ...] = ("",)
    state: dict[str, Any] = field(default_factory=dict)
    levels: tuple[str, ...] = ()
    contrasts: np.ndarray | None = None

    def column_names(self, all_levels: bool) -> list[str]:
        suffixes = [f"[{level}]" for level in self.levels] if all_levels else self.suffixes
        return [self.expression.text + suffix for suffix in suffixes]

    def columns(self, values: np.ndarray, all_levels: bool) -> np.ndarray:
        """Columns × rows, from what `learn` or `values` returned."""
        if not self.levels:
            return values
        if self.contrasts is not None and not all_levels:
            return self.contrasts[:, values]
        return np.arange(0 if all_levels else 1, len(self.levels))[:, None] == values

    def values(self, table: Table) -> np.ndarray:
        """Level codes, or numeric columns × rows, for new rows."""
        found = _evaluate(
            self.expression, table, slice(None), deepcopy(self.state), bool(self.levels)
        )
        text = self.expression.text
        if not self.levels:
            if isinstance(found, _Labelled):
                raise InputError(f"{text!r} held numbers when the model was fitted. Convert it.")
            return found
        labels = found.labels if isinstance(found, _Labelled) else as_labels(found[0])
        codes = labels.set_categories(self.levels).codes
        if (codes < 0).any():
            raise InputError(
                f"{text!r} has levels that the model has not seen: "
                f"{listing(labels[codes < 0].unique())}. Drop those rows, or recode them as "
                f"one of {listing(self.levels)}."
            )
        return codes


def learn(expression: Expression, table: Table, rows: Rows) -> tuple[Factor, np.ndarray]:
    state: dict[str, Any] = {}
    found = _evaluate(expression, table, rows, state)
    if not isinstance(found, _Labelled):
        numbered = tuple(f"[{j + 1}]" for j in range(len(found)))
        return Factor(expression, numbered if len(found) > 1 else ("",), state), found
    labels = found.labels
    used = np.bincount(labels.codes, minlength=len(labels.categories)) > 0
    levels = tuple(labels.categories[used])
    codes = (np.cumsum(used) - 1)[labels.codes]
    if len(levels) == 1:
        # One column of ones: the factor stays a term, and is set aside like any constant.
        return Factor(expression, (f"[{levels[0]}]",), state, levels, np.ones((1, 1))), codes
    if found.contrasts is None:
        suffixes = tuple(f"[T.{level}]" for level in levels[1:])
        return Factor(expression, suffixes, state, levels), codes
    coding = _coding(expression, found.contrasts, levels)
    suffixes = tuple(f"[{name}]" for name in coding.columns)
    return Factor(expression, suffixes, state, levels, coding.to_numpy(float).T), codes


def _coding(expression: Expression, contrasts: Any, levels: tuple[str, ...]) -> pd.DataFrame:
    try:
        if isinstance(getattr(contrasts, "base", None), int | float):
            contrasts.base = as_labels([contrasts.base])[0]
        return contrasts.get_coding_matrix(list(levels))
    except (AttributeError, ValueError) as error:
        raise InputError(f"Cannot use the contrasts in {expression.text!r}: {error}") from error


def _evaluate(
    expression: Expression,
    table: Table,
    rows: Rows,
    state: dict[str, Any],
    known_labels: bool = False,
) -> np.ndarray | _Labelled:
    declared = known_labels or expression.declares_labels
    inputs = [table.column(name, as_labels=declared)[rows] for name in expression.variables]
    found = inputs[0] if expression.code is None else _run(expression, inputs, state)
    if isinstance(found, pd.Categorical):
        found = _Labelled(found)
    if isinstance(found, _Labelled):
        is_valid = found.labels.codes >= 0
    else:
        found = found[None] if found.ndim == 1 else found
        is_valid = np.isfinite(found)
    if not is_valid.all():
        bad = np.arange(len(table))[rows][~np.atleast_2d(is_valid).all(axis=0)]
        raise InputError(
            f"{expression.text!r} is infinite or undefined in {len(bad):,} row(s), first in row "
            f"{table.row_name(bad[0])}. Mend or drop those rows, or change the transform."
        )
    return found


def _run(expression: Expression, inputs: list[Any], state: dict[str, Any]) -> Any:
    variables = {f"_v{i}": pd.Series(values, copy=True) for i, values in enumerate(inputs)}
    try:
        # Whatever a transform would warn of shows up as a value that is not finite.
        with warnings.catch_warnings(action="ignore"):
            found = stateful_eval(expression.code, {**_FUNCTIONS, **variables}, None, state, None)
        found = _as_columns(found)
    except Exception as error:
        hint = " Write powers as x**2." if "^" in expression.text else ""
        raise InputError(f"Cannot evaluate {expression.text!r}: {error}.{hint}") from error
    shape = found.labels.shape if isinstance(found, _Labelled) else found.shape
    if not inputs or shape[-1:] != (len(inputs[0]),):
        raise InputError(f"{expression.text!r} must give one value for each row of the data.")
    return found


def _as_columns(found: Any) -> np.ndarray | _Labelled:
    if isinstance(found, _Labelled):
        return found
    metadata = getattr(found, "__formulaic_metadata__", None)
    found = getattr(found, "__wrapped__", found)
    if isinstance(found, dict):
        return np.array(list(found.values()), dtype=float)
    array = np.asarray(found)
    if array.dtype.kind in "fiub" or metadata is not None:
        return array.astype(float).T
    return _Labelled(as_labels(found))
