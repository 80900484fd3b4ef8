"""Read any supported container as named columns of numbers or labels."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from pymc_bias.common.errors import InputError, listing
from pymc_bias.common.limits import MAX_DESIGN_VALUES, check_size

Column: TypeAlias = np.ndarray | pd.Categorical
"""Floats with NaN where missing, or labels."""

_NUMBER_LIKE = re.compile(
    r"['(<>]?[-+−]?[$€£]?\s?[-+−]?(\d[\d.,'’\s]*|[.,]\d+)([eE][-+]?\d+)?\s?[%$€£)]?"
)
_NUMBER_KINDS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}
_TIME_KINDS = {"date", "datetime", "datetime64", "time", "timedelta", "timedelta64", "period"}
_DATE_LIKE = re.compile(r"(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4})([ T].*)?")


def tidy(text: object) -> str:
    """Text without the padding and Unicode variants that a reader cannot see."""
    return " ".join(unicodedata.normalize("NFC", str(text)).replace("\ufeff", "").split())


class Table:
    """Columns by name, cleaned when first used so that unused ones cost and break nothing."""

    def __init__(self, columns: list[tuple[Any, Any]], index: pd.Index) -> None:
        names = [tidy(name) for name, _ in columns]
        self._raw = {name: values for name, (_, values) in zip(names, columns, strict=True)}
        self._repeated = {name for name, count in Counter(names).items() if count > 1}
        self._clean: dict[str, Column] = {}
        self.index = index

    @classmethod
    def of(cls, data: Any) -> "Table":
        if isinstance(data, pd.DataFrame):
            _refuse_shifted_header(data)
            return cls(list(data.items()), data.index)
        if hasattr(data, "get_columns"):  # polars
            data = {series.name: series.to_numpy() for series in data.get_columns()}
        if not isinstance(data, Mapping):
            raise InputError(
                f"A formula needs a pandas or polars DataFrame or a dict of columns, not "
                f"{type(data).__name__}."
            )
        table = cls([], pd.RangeIndex(max(map(np.size, data.values()), default=0)))
        for name, values in data.items():
            table.add(tidy(name), values)
        return table

    @classmethod
    def of_matrix(cls, matrix: Any) -> "Table":
        """A frame keeps its names; an array's columns become x0, x1, …"""
        if isinstance(matrix, pd.Series):
            matrix = matrix.to_frame()
        if is_frame(matrix):
            return cls.of(matrix)
        array = _as_array(matrix)
        if array.ndim not in (1, 2):
            raise InputError(f"Predictors must be a dense rows × columns array, not {array.shape}.")
        array = array[:, None] if array.ndim == 1 else array
        check_size("Values in the design", array.size, MAX_DESIGN_VALUES, "Use fewer rows.")
        columns = array.T
        if array.dtype.kind in "fiub" and not columns.flags.c_contiguous:
            # Transposing a block at a time stays in the cache.
            columns = np.empty(columns.shape)
            for start in range(0, len(array), 256):
                columns[:, start : start + 256] = array[start : start + 256].T
        return cls([(f"x{j}", c) for j, c in enumerate(columns)], pd.RangeIndex(len(array)))

    @property
    def names(self) -> list[str]:
        return list(self._raw)

    def __len__(self) -> int:
        return len(self.index)

    def __contains__(self, name: str) -> bool:
        return name in self._raw

    def add(self, name: str, values: Any) -> None:
        """Attach one value for each row."""
        if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
            values = values.iloc[:, 0]
        if isinstance(values, pd.Series):
            values = self._aligned(name, values)
        elif not isinstance(values, pd.Categorical):
            values = _as_array(values)
            values = values[:, 0] if values.shape[1:] == (1,) else values
        if values.shape != (len(self),):
            raise InputError(
                f"{name!r} has shape {values.shape}; give one value for each of the "
                f"{len(self)} rows."
            )
        self._raw[name] = values

    def raw(self, name: str) -> Any:
        if name in self._repeated:
            raise InputError(f"Several columns are named {name!r}. Rename all but one.")
        if name not in self._raw:
            close = get_close_matches(name.lower(), [known.lower() for known in self._raw], 1)
            guess = [known for known in self._raw if known.lower() in close]
            hint = f" Did you mean {guess[0]!r}?" if guess else ""
            if len(self._raw) == 1:
                hint = " If the table came from a file, check the separator it was read with."
            raise InputError(f"No column {name!r}; the data has {listing(self._raw)}.{hint}")
        return self._raw[name]

    def column(self, name: str, *, as_labels: bool = False) -> Column:
        """With `as_labels` the user has declared a factor, so any text will do."""
        if name not in self._clean:
            self._clean[name] = _clean(name, self.raw(name), as_labels)
        return self._clean[name]

    def row_name(self, position: int) -> str:
        return listing([self.index[position]])

    def _aligned(self, name: str, values: pd.Series) -> pd.Series:
        reordered = (
            len(values) == len(self)
            and not values.index.equals(self.index)
            and not any(_is_default(index) for index in (values.index, self.index))
        )
        if reordered:
            raise InputError(
                f"{name!r} has another index than the predictors. Align them, or pass "
                f"`.to_numpy()` to pair rows by position."
            )
        return values


def is_frame(data: Any) -> bool:
    return isinstance(data, pd.DataFrame | Mapping) or hasattr(data, "get_columns")


def is_missing(column: Column) -> np.ndarray:
    return np.isnan(column) if isinstance(column, np.ndarray) else column.codes < 0


def as_labels(values: Any) -> pd.Categorical:
    """Labels as tidy text, so that the container and its dtype make no difference."""
    found = pd.Categorical(values)
    texts = [_label(level) for level in found.categories]
    levels = list(dict.fromkeys(text for text in texts if text))
    if not isinstance(getattr(values, "dtype", None), pd.CategoricalDtype):
        levels = levels if found.categories.dtype.kind in "fiub" else sorted(levels)
    position = {level: code for code, level in enumerate(levels)}
    codes = np.array([*(position.get(text, -1) for text in texts), -1])
    return pd.Categorical.from_codes(codes[found.codes], pd.Index(levels, dtype=object))


def _label(level: object) -> str:
    is_whole = isinstance(level, float) and level.is_integer()
    return tidy(int(level) if is_whole else level)  # type: ignore[call-overload]


def _is_default(index: pd.Index) -> bool:
    return index.equals(pd.RangeIndex(len(index)))


def _as_array(values: Any) -> np.ndarray:
    if isinstance(values, np.ma.MaskedArray):
        return np.ma.filled(values.astype(float), np.nan)
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError("The rows have different lengths; give a rectangular array.") from error
    # NumPy would turn a NaN among labels into the label "nan".
    return np.asarray(values, dtype=object) if array.dtype.kind == "U" else array


def _clean(name: str, values: Any, declared_labels: bool) -> Column:
    dtype = values.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "fiub":
        return np.asarray(getattr(values, "values", values), dtype=float)
    series = pd.Series(values)
    is_category = isinstance(dtype, pd.CategoricalDtype)
    kind = "categorical" if is_category else pd.api.types.infer_dtype(series)
    if kind in _NUMBER_KINDS or series.isna().all():
        return series.astype(object).where(series.notna(), np.nan).to_numpy(dtype=float)
    if kind in _TIME_KINDS and not declared_labels:
        raise _date_error(name)
    if kind == "complex" or any(isinstance(v, list | dict | np.ndarray) for v in series[:100]):
        raise InputError(f"Column {name!r} holds neither real numbers nor labels. Drop it.")
    labels = as_labels(series)
    if not declared_labels:
        _refuse_doubtful_labels(name, labels, is_category)
    return labels


def _refuse_doubtful_labels(name: str, labels: pd.Categorical, is_category: bool) -> None:
    levels = labels.categories.tolist()
    if is_category and len(levels) <= 100:
        return
    # A sample of rows is enough to tell what a column holds, however many levels it has.
    codes = labels.codes[labels.codes >= 0]
    sample = [levels[code] for code in codes[:: len(codes) // 500 + 1]]
    if sum(bool(_DATE_LIKE.fullmatch(text)) for text in sample) > len(sample) / 2:
        raise _date_error(name)
    if not is_category and sum(bool(_NUMBER_LIKE.fullmatch(t)) for t in sample) > len(sample) / 2:
        odd = [text for text in levels[-1000:] if not _NUMBER_LIKE.fullmatch(text)]
        raise InputError(
            f"Column {name!r} holds numbers as text ({listing(odd[:2] + levels[:2])}). Convert "
            f"it with pd.to_numeric, or read the file with the right decimal=, thousands= or "
            f"na_values=. If they are labels, use .astype('category')."
        )
    spellings: dict[str, str] = {}
    for level in [] if is_category else levels:
        plain = unicodedata.normalize("NFKC", level).casefold().rstrip(".\0")
        if (first := spellings.setdefault(plain, level)) != level:
            raise InputError(
                f"Column {name!r} has labels that differ only in case or form: {first!r} and "
                f"{level!r}. "
                f"Unify them, or use .astype('category') if they do differ."
            )


def _date_error(name: str) -> InputError:
    return InputError(
        f"Column {name!r} holds dates or times. Turn it into a number, such as days since a "
        f"start, or drop it."
    )


def _refuse_shifted_header(frame: pd.DataFrame) -> None:
    """Given more fields than names, read_csv indexes by the first ones and shifts the rest."""
    index = frame.index
    if frame.empty or any(index.names) or isinstance(index, pd.RangeIndex):
        return
    looks_like_data = index.nlevels > 1 or index.dtype.kind == "f" or not index.is_unique
    last = frame.columns[-1]
    if looks_like_data and not str(last).startswith("Unnamed") and frame.iloc[:, -1].isna().all():
        raise InputError(
            f"The last column, {last!r}, is empty and the index looks like data, so the names "
            f"may sit over the wrong columns. Read the file with index_col=False, or drop it."
        )
