"""What users may pass as data and as models, for the signatures of public functions."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Protocol, TypeAlias, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

Name = TypeVar("Name", bound=Hashable)
"""What the user calls a model."""


class PolarsFrame(Protocol):
    """A polars DataFrame, named by its method because polars is optional."""

    def get_columns(self) -> Sequence[ArrayLike]: ...


class SupportsArray(Protocol):
    """A NumPy array, a pandas object or an xarray DataArray."""

    def __array__(self) -> np.ndarray: ...


ColumnLike: TypeAlias = ArrayLike
"""One value for each row: an array, a list, a Series, a one-column frame or a DataArray."""

TableLike: TypeAlias = pd.DataFrame | PolarsFrame | Mapping[str, ColumnLike]
"""Columns by name."""

MatrixLike: TypeAlias = SupportsArray | PolarsFrame | Sequence[Sequence[float]]
"""Rows × columns."""

ModelLike: TypeAlias = str | MatrixLike
"""A formula or a matrix."""

ModelsLike: TypeAlias = Sequence[ModelLike] | Mapping[Name, ModelLike]
"""Several formulas or several matrices."""

DataLike: TypeAlias = TableLike | ColumnLike
"""The table for a formula, or the response for a matrix."""

RowsLike: TypeAlias = TableLike | MatrixLike
"""The rows of predictors, fitted or new."""
