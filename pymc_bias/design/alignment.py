"""Pair the rows of separate inputs: by label where they have labels, otherwise by position."""

import numpy as np
import pandas as pd

from pymc_bias.common.errors import InputError, listing


def row_labels(values: object) -> pd.Index | None:
    """The index of a pandas object, or of a DataArray's first dimension."""
    if isinstance(values, pd.Series | pd.DataFrame):
        return values.index
    dims, indexes = getattr(values, "dims", ()), getattr(values, "indexes", {})
    return indexes.get(next(iter(dims), None))


class RowOrder:
    """The order of one call's rows, which the first input with labels sets.

    An input without labels is paired by position. That has one meaning only while all the
    labelled inputs are in the same order.
    """

    def __init__(self) -> None:
        self.labels: pd.Index | None = None
        self._first = ""
        self._reordered = ""
        self._unlabelled = ""

    def match(self, name: str, labels: pd.Index | None) -> np.ndarray | slice:
        """Which of an input's rows goes with each of ours. `name` is its name in messages."""
        rows: np.ndarray | slice = slice(None)
        if labels is None:
            self._unlabelled = self._unlabelled or name
        elif self.labels is None:
            self.labels, self._first = labels, name
        elif not labels.equals(self.labels):
            rows, self._reordered = self._locate(name, labels, self.labels), name
        if self._reordered and self._unlabelled:
            raise InputError(
                f"The indexes of {self._first} and {self._reordered} are in different orders, and "
                f"there is no index on {self._unlabelled} to say which it follows. Give it one, "
                f"or put all inputs in the same order."
            )
        return rows

    def _locate(self, name: str, labels: pd.Index, ours: pd.Index) -> np.ndarray:
        if not (labels.is_unique and ours.is_unique):
            cause = "they differ and repeat labels"
        elif labels.nlevels != ours.nlevels or len(labels) != len(ours):
            cause = "they have different shapes"
        elif ((rows := labels.get_indexer(ours)) < 0).any():
            cause = f"only the second has {listing(ours[rows < 0], at_most=3)}"
        else:
            return rows
        raise InputError(
            f"Cannot align the indexes of {name} and {self._first}: {cause}. Give them the same "
            f"index, or pass `.to_numpy()` to pair rows by position."
        )
