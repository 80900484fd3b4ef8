"""Evaluate one factor of a formula, and remember how so that new rows get the same columns."""

import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from inspect import unwrap
from typing import cast

import numpy as np
import pandas as pd
from formulaic import FactorValues
from formulaic.utils.stateful_transforms import stateful_eval

from pymc_bias.common.errors import InputError, LimitError
from pymc_bias.common.limits import check_design_size
from pymc_bias.design.contrasts import Labelled, coding_matrix
from pymc_bias.design.formula import Expression
from pymc_bias.design.labels import as_labels, label_of, with_known_levels
from pymc_bias.design.summaries import with_fixed_summaries
from pymc_bias.design.table import Column, Table
from pymc_bias.design.transforms import BASIS_WIDTHS, FUNCTIONS
from pymc_bias.design.types import ColumnLike

Rows = np.ndarray | slice
State = dict[str, dict]
"""By each call in an expression, what it learned; and by each variable, its categories."""

_NEW_ROWS = "_new_rows"
"""In a state: other code for new rows than the expression's own, or None if none would do."""
# Far above rounding error, relative to a column's largest value.
_SAME_VALUE = 1e-9


@dataclass(frozen=True, eq=False)
class Factor:
    """A learned encoding of one expression.

    Attributes:
        state: What transforms learned, such as a spline's knots, and the order of categories.
        levels: The labels of a categorical factor; empty for a numeric one.
        contrasts: Contrasts × levels, unless the first level is simply the baseline.
        suffixes: What follows the factor's name in the name of each column.
        has_explicit_contrasts: The user wrote the contrasts out, so every term uses them.
    """

    expression: Expression
    suffixes: tuple[str, ...] = ("",)
    state: State = field(default_factory=dict)
    levels: tuple[str, ...] = ()
    contrasts: np.ndarray | None = None
    has_explicit_contrasts: bool = False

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
        expression, text = self.expression, self.expression.text
        if _NEW_ROWS in self.state:
            expression = replace(expression, code=self.state[_NEW_ROWS]["code"])
            if expression.code is None:
                raise InputError(
                    f"The value of {text!r} in a row depends on the other rows, so new rows cannot "
                    f"be given theirs. Fit again with center(x) or scale(x), or compute the column "
                    f"beforehand."
                )
        found = _evaluate(expression, table, slice(None), deepcopy(self.state), bool(self.levels))
        if not self.levels:
            if isinstance(found, Labelled):
                raise InputError(f"{text!r} held numbers when the model was fitted. Convert it.")
            return found
        labels = found.labels if isinstance(found, Labelled) else as_labels(found[0])
        return with_known_levels(text, labels, self.levels)


def basis_width(expression: Expression, table: Table, rows: Rows) -> int:
    """The columns that an expression's splines and polynomials will have, without making them."""
    if not any(f"{name}(" in (expression.code or "") for name in BASIS_WIDTHS):
        return 0
    widths: list[int] = []

    def note(width: Callable[..., int], x: pd.Series, *args: object, **kwargs: object) -> pd.Series:
        widths.append(int(width(*args, **kwargs)))
        return x

    stand_ins = {name: partial(note, width) for name, width in BASIS_WIDTHS.items()}
    state = _categories(expression, table)
    try:
        _run(expression, _inputs(expression, table, rows, state), state, FUNCTIONS | stand_ins)
    except LimitError:
        raise
    except InputError:
        pass  # The real functions will say what is wrong, if anything is.
    return sum(widths)


def learn(expression: Expression, table: Table, rows: Rows) -> tuple[Factor, np.ndarray]:
    state = _categories(expression, table)
    found = _evaluate(expression, table, rows, state)
    if expression.code:
        state = _for_new_rows(expression, _inputs(expression, table, rows, state), state, found)
    if not isinstance(found, Labelled):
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
    check_design_size(len(levels) - 1, len(codes))
    try:
        coding = coding_matrix(found.contrasts, labels.categories, used)
        matrix = coding.to_numpy(float).T
    except (TypeError, ValueError) as error:
        raise InputError(f"Cannot use the contrasts in {expression.text!r}: {error}") from error
    suffixes = tuple(f"[{name}]" for name in coding.columns)
    return Factor(expression, suffixes, state, levels, matrix, found.has_explicit_contrasts), codes


def _for_new_rows(
    expression: Expression, inputs: list[Column], state: State, found: np.ndarray | Labelled
) -> State:
    """The state with which a row gets its fitted value, whichever rows come with it."""
    fixed = with_fixed_summaries(str(expression.code), lambda code: _call(code, inputs, {}))
    # The code as written comes second, for np.zeros(len(a)), whose length must not be fixed.
    for code in dict.fromkeys([fixed, expression.code]):
        candidate, learned = replace(expression, code=code), deepcopy(state)
        with suppress(InputError):
            if code != expression.code:
                learned[_NEW_ROWS] = {"code": code}
                _run(candidate, inputs, learned)  # Transforms keep their state under their code.
            if _is_row_by_row(candidate, inputs, learned, found):
                return learned
    return state | {_NEW_ROWS: {"code": None}}


def _is_row_by_row(
    expression: Expression, inputs: list[Column], state: State, found: np.ndarray | Labelled
) -> bool:
    """Whether each half of the rows, and the rows of its extremes alone, keep their values."""
    numbers = found.labels.codes if isinstance(found, Labelled) else found[0]
    backwards = np.arange(len(numbers))[::-1]
    extremes = np.array([[numbers.argmin()], [numbers.argmax()]])
    for rows in filter(len, [*extremes, backwards[::2], backwards[1::2]]):
        part = _run(expression, [column[rows] for column in inputs], deepcopy(state))
        if isinstance(found, Labelled) and isinstance(part, Labelled):
            is_same = np.array_equal(part.labels, found.labels[rows])
        elif isinstance(found, Labelled) or isinstance(part, Labelled):
            is_same = False
        else:
            is_same = len(np.atleast_2d(part)) == len(found) and all(
                np.abs(new - old[rows]).max() <= _SAME_VALUE * np.abs(old).max()
                for new, old in zip(np.atleast_2d(part), found, strict=True)
            )
        if not is_same:
            return False
    return True


def _categories(expression: Expression, table: Table) -> State:
    """The order and the numbers of category columns, which code can compare but labels lose."""
    state: State = {}
    for i, name in enumerate(expression.variables if expression.code else ()):
        dtype = table.raw(name).dtype
        if not isinstance(dtype, pd.CategoricalDtype):
            continue
        are_numbers = dtype.categories.dtype.kind in "fiub"
        if are_numbers or dtype.ordered:
            levels = dtype.categories if are_numbers else as_labels(table.raw(name)).categories
            state[f"_v{i}"] = {"categories": levels.tolist(), "ordered": bool(dtype.ordered)}
    return state


def _inputs(
    expression: Expression, table: Table, rows: Rows, state: State, known_labels: bool = False
) -> list[Column]:
    declared, inputs = known_labels or expression.declares_labels, []
    for i, name in enumerate(expression.variables):
        column = table.column(name, as_labels=declared)[rows]
        if fitted := state.get(f"_v{i}"):
            levels = tuple(map(label_of, fitted["categories"]))
            codes = with_known_levels(name, as_labels(column), levels)
            column = pd.Categorical.from_codes(codes, **fitted)
        inputs.append(column)
    return inputs


def _evaluate(
    expression: Expression,
    table: Table,
    rows: Rows,
    state: State,
    known_labels: bool = False,
) -> np.ndarray | Labelled:
    inputs = _inputs(expression, table, rows, state, known_labels)
    found = inputs[0] if expression.code is None else _run(expression, inputs, state)
    if isinstance(found, pd.Categorical):
        found = Labelled(found)
    if isinstance(found, Labelled):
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


def _run(
    expression: Expression,
    inputs: list[Column],
    state: State,
    functions: Mapping[str, object] = FUNCTIONS,
) -> np.ndarray | Labelled:
    try:
        found = _as_columns(_call(str(expression.code), inputs, state, functions))
    except LimitError:
        raise
    except Exception as error:
        hint = " Write powers as x**2." if "^" in expression.text else ""
        raise InputError(f"Cannot evaluate {expression.text!r}: {error}.{hint}") from error
    shape = found.labels.shape if isinstance(found, Labelled) else found.shape
    if not inputs or shape[-1:] != (len(inputs[0]),):
        raise InputError(f"{expression.text!r} must give one value for each row of the data.")
    return found


def _call(
    code: str, inputs: list[Column], state: State, functions: Mapping[str, object] = FUNCTIONS
) -> object:
    variables = {f"_v{i}": pd.Series(values, copy=True) for i, values in enumerate(inputs)}
    # Whatever a transform would warn of shows up as a value that is not finite.
    with warnings.catch_warnings(action="ignore"):
        return stateful_eval(code, {**functions, **variables}, None, state, None)


def _as_columns(found: object) -> np.ndarray | Labelled:
    if isinstance(found, Labelled):
        return found
    is_coded = isinstance(found, FactorValues)
    found = unwrap(cast(Callable, found))  # formulaic hands back its results in a proxy
    if isinstance(found, dict):
        return np.array(list(found.values()), dtype=float)
    array = np.asarray(found)
    if array.dtype.kind in "fiub" or is_coded:
        return array.astype(float).T
    return Labelled(as_labels(cast(ColumnLike, found)))
