"""What a file holds, as plain data: groups of named values, arrays, tables and records."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

Value: TypeAlias = Any
"""Its type is whatever the schema in docs/file_format.md says."""
Record = dict[str, Value]
Dims = Mapping[str, tuple[str, ...]]


class Group(Record):
    """Arrays become variables, which `dims` describes; groups, records and data frames become
    groups; and anything else is an attribute."""

    def __init__(self, values: Mapping[str, object], dims: Dims | None = None) -> None:
        super().__init__(values)
        self.dims = dims or {}


class Records(list[Record]):
    """Many things of one kind, with one variable along `dim` for each of their names.

    Arrays that `dims` describes are stacked, and others are packed end to end. A value of None is
    the same as none, so read what may be None with `get`.
    """

    def __init__(self, dim: str, records: Iterable[Record], dims: Dims | None = None) -> None:
        super().__init__(records)
        self.dim, self.dims = dim, dims or {}


def attributes(source: object, names: Iterable[str], prefix: str = "") -> Record:
    return {prefix + name: getattr(source, name) for name in names}


def entries(record: Record, names: Iterable[str], prefix: str = "") -> Record:
    """Those that are there: a field that an older file lacks keeps its default."""
    return {name: record[prefix + name] for name in names if prefix + name in record}
