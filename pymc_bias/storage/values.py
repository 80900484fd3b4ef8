"""Names, labels and settings as JSON that keeps their types. A JSON array is a tuple."""

import json
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd

from pymc_bias.common.errors import InputError
from pymc_bias.storage.groups import Value


def _array_parts(array: np.ndarray) -> tuple[object, ...]:
    items = array.astype(np.int64) if array.dtype.kind in "mM" else array
    return array.dtype.str, array.shape, tuple(items.ravel().tolist())


def _array(parts: tuple[str, tuple[int, ...], tuple[object, ...]]) -> np.ndarray:
    return np.fromiter(parts[2], dtype=object).astype(parts[0]).reshape(parts[1])


# For each tag: its type, how to make it simpler, and how to get it back. Subclasses come first.
_TAGGED: dict[str, tuple[type, Callable[[Value], object], Callable[[Value], object]]] = {
    "list": (list, tuple, list),
    "dict": (dict, lambda mapping: tuple(mapping.items()), dict),
    "frozenset": (frozenset, tuple, frozenset),
    "array": (np.ndarray, _array_parts, _array),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "NA": (type(pd.NA), str, lambda _: pd.NA),
    "timestamp": (pd.Timestamp, str, pd.Timestamp),
    "NaT": (type(pd.NaT), str, pd.Timestamp),
    "datetime": (datetime, str, datetime.fromisoformat),
    "date": (date, str, date.fromisoformat),
    "time": (time, str, time.fromisoformat),
    "timedelta": (timedelta, lambda span: str(pd.Timedelta(span)), pd.Timedelta),
    "datetime64": (np.datetime64, str, np.datetime64),
    "period": (pd.Period, lambda p: (str(p.start_time), p.freqstr), lambda p: pd.Period(*p)),
    "interval": (pd.Interval, lambda i: (i.left, i.right, i.closed), lambda i: pd.Interval(*i)),
    "decimal": (Decimal, str, Decimal),
    "uuid": (UUID, str, UUID),
}


def to_json(value: object) -> str:
    # A lone surrogate has no UTF-8, and its Python escape is also JSON's.
    return json.dumps(_simple(value), ensure_ascii=False).encode(errors="backslashreplace").decode()


def from_json(text: str) -> Value:
    return _restored(json.loads(text))


def _simple(value: object) -> object:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, tuple):
        return [_simple(item) for item in value]
    if isinstance(value, dict) and all(isinstance(key, str) and key != "$" for key in value):
        return {key: _simple(item) for key, item in value.items()}
    if isinstance(value, np.generic) and value.dtype.kind in "biuf":
        return value.item()
    for tag, (kind, simplify, _) in _TAGGED.items():
        if isinstance(value, kind):
            return {"$": tag, "value": _simple(simplify(value))}
    raise InputError(f"A {type(value).__name__} cannot be saved. Name models with text or numbers.")


def _restored(node: object) -> object:
    if isinstance(node, list):
        return tuple(map(_restored, node))
    if not isinstance(node, dict):
        return node
    if "$" in node:
        return _TAGGED[node["$"]][2](_restored(node["value"]))
    return {key: _restored(item) for key, item in node.items()}
