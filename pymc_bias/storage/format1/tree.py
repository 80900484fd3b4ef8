"""Unpack the JSON tree, whose arrays lie end to end in one variable for each dtype."""

import json
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    import h5py


class Old(SimpleNamespace):
    """The fields of an object of the class `kind`."""


def read_tree(root: "h5py.Group") -> Old:
    arrays = {name: root[name][()] for name in root if not name.endswith("_place")}
    seen: dict[int, Old] = {}

    def unpack(node: Any) -> Any:
        match node:
            case ["list", *items]:
                return list(map(unpack, items))
            case ["tuple", *items]:
                return tuple(map(unpack, items))
            case ["dict", *items]:
                return dict(map(unpack, items))
            case ["frame", columns, index]:
                return pd.DataFrame(unpack(columns), pd.Index(unpack(index), tupleize_cols=False))
            case ["dataset", variables, coords]:
                return Old(kind="Dataset", variables=unpack(variables), coords=unpack(coords))
            case ["labels", kind, shape, items]:
                labels = np.fromiter(unpack(items), dtype=object).reshape(shape)
                return labels.astype(str) if kind == "U" else labels
            case ["array", variable, start, length, dtype, shape]:
                return arrays[variable][start : start + length].view(dtype).reshape(shape).copy()
            case ["record", kind, dict(values), number]:
                record = Old(kind=kind, **{key: unpack(value) for key, value in values.items()})
                return seen.setdefault(number, record)
            case ["same", number]:
                return seen[number]
        return node

    return unpack(json.loads(arrays["structure"].tobytes()))


def fields_of(old: Old, *without: str) -> dict[str, Any]:
    return {name: value for name, value in vars(old).items() if name not in ("kind", *without)}
