"""Turn learned factors into a regression's arrays, for the first rows and for new ones."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import pandas as pd

from pymc_bias.common.errors import InputError
from pymc_bias.common.limits import check_design_size
from pymc_bias.common.regression import INTERCEPT, Layout, Regression
from pymc_bias.common.rows import Rows
from pymc_bias.design.factors import Factor
from pymc_bias.design.formula import Expression
from pymc_bias.design.response import Response
from pymc_bias.design.screening import require_complete
from pymc_bias.design.table import Table, is_frame
from pymc_bias.design.types import ColumnLike, RowsLike

Values = Mapping[Expression, np.ndarray]


@dataclass(frozen=True, eq=False)
class Part:
    """A factor as one term uses it.

    Attributes:
        all_levels: Code every level, because no other term spans the baseline.
        shift: Taken off before multiplying, where a huge mean would swamp the product.
    """

    factor: Factor
    all_levels: bool = False
    shift: float = 0.0

    @property
    def width(self) -> int:
        return len(self.factor.levels if self.all_levels else self.factor.suffixes)

    def column_names(self) -> list[str]:
        names = self.factor.column_names(self.all_levels)
        return [f"({name} - {self.shift!r})" for name in names] if self.shift else names

    def columns(self, values: Values) -> np.ndarray:
        columns = self.factor.columns(values[self.factor.expression], self.all_levels)
        return columns - self.shift if self.shift else columns


def column_names(parts: Sequence[Part]) -> tuple[str, ...]:
    return tuple(
        ":".join(names) or INTERCEPT for names in product(*(p.column_names() for p in parts))
    )


@dataclass(frozen=True, eq=False)
class Encoder:
    """Everything learned from the first rows.

    Attributes:
        matrix_columns: For the array form, the names that an array's columns stand for.
    """

    layout: Layout
    parts: tuple[tuple[Part, ...], ...]
    response: Response
    offsets: tuple[Factor, ...]
    trials: Factor | None
    matrix_columns: tuple[str, ...] = ()

    def keep_terms(self, terms: Sequence[int]) -> "Encoder":
        parts = tuple(self.parts[term] for term in terms)
        return replace(self, layout=self.layout.keep(terms), parts=parts)

    def assemble(self, values: Values, n: int) -> Regression:
        """A response absent from `values` is left as NaN."""
        width = int(self.layout.starts[-1])
        check_design_size(width, n)
        X = np.empty((width, n))
        for span, parts in zip(self.layout.spans, self.parts, strict=True):
            block = parts[0].columns(values) if parts else np.ones((1, n))
            for part in parts[1:]:
                block = (block[:, None] * part.columns(values)).reshape(-1, n)
            X[span.start : span.stop] = block
        offset = sum((_numbers(factor, values) for factor in self.offsets), np.zeros(n))
        trials = _numbers(self.trials, values) if self.trials else np.ones(n)
        if self.trials and ((trials < 0) | (trials % 1 != 0)).any():
            raise InputError(f"The trials, {self.trials.expression.text!r}, must be whole numbers.")
        observed = values.get(self.response.factor.expression)
        rows = Rows(np.full(n, np.nan), offset, trials, np.arange(n))
        rows = rows if observed is None else self.response.encode(observed, rows)
        return Regression(self.layout, X, rows)

    def encode(
        self,
        data: RowsLike,
        *,
        need_response: bool,
        y: ColumnLike | None = None,
        offset: ColumnLike | None = None,
        trials: ColumnLike | None = None,
    ) -> tuple[Regression, pd.Index]:
        """New rows and their index. `y`, `offset` and `trials` stand in for columns of `data`."""
        table = self._table(data)
        if need_response and not len(table):
            raise InputError("The table of new rows is empty. Check any filter on the rows.")
        check_design_size(int(self.layout.starts[-1]), len(table))
        given = {
            "y": (y, self.response.factor if need_response else None),
            "offset": (offset, self.offsets[-1] if self.offsets else None),
            "trials": (trials, self.trials),
        }
        for option, (array, factor) in given.items():
            name = factor.expression.text if factor else ""
            if array is not None and (factor is None or factor.expression.code):
                raise InputError(f"This model does not take {option}= as an array. Remove it.")
            if array is not None:
                table.add(name, array)
            elif factor and not factor.expression.code and name not in table:
                raise InputError(f"The new rows need {name!r}: add that column or pass {option}=.")
        factors = [part.factor for parts in self.parts for part in parts]
        factors += [*self.offsets, *(factor for _, factor in given.values() if factor)]
        unique = {factor.expression: factor for factor in factors}
        require_complete(
            table, {name: bool(f.levels) for e, f in unique.items() for name in e.variables}
        )
        values = {expression: factor.values(table) for expression, factor in unique.items()}
        return self.assemble(values, len(table)), table.index

    def _table(self, data: RowsLike) -> Table:
        if is_frame(data) or not self.matrix_columns:
            return Table.of(data)
        table = Table.of_matrix(data)
        if len(table.names) != len(self.matrix_columns):
            raise InputError(
                f"The new rows have {len(table.names)} column(s); give a rows × "
                f"{len(self.matrix_columns)} array, like the one that was fitted."
            )
        columns = zip(self.matrix_columns, map(table.raw, table.names), strict=True)
        return Table(list(columns), len(table), table.order)


def _numbers(factor: Factor, values: Values) -> np.ndarray:
    if factor.levels or len(factor.suffixes) > 1:
        raise InputError(f"{factor.expression.text!r} must be one column of numbers.")
    return values[factor.expression][0].copy()
