"""Store a tree of dataclasses, containers and arrays as netCDF, without pickle.

The tree is JSON text. Its arrays are packed end to end, in one variable for each dtype, because
thousands of small variables would be slow to write.
"""

import json
import os
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_bias.common.errors import InputError

_MARK = "pymc_bias_format"


def write_tree(tree: object, file: str | os.PathLike[str], version: int) -> None:
    """Either the whole new file appears, or any old one stays as it was."""
    packer, target = _Packer(), Path(file).resolve()
    text = np.frombuffer(json.dumps(packer.pack(tree)).encode(), dtype=np.uint8)
    variables = {"structure": text} | {
        name: np.concatenate(parts) for name, parts in packer.parts.items()
    }
    dataset = xr.Dataset(
        {name: (f"{name}_place", v) for name, v in variables.items()}, attrs={_MARK: version}
    )
    with TemporaryDirectory(dir=target.parent, prefix=f".{target.name}.") as folder:
        draft = Path(folder) / target.name
        dataset.to_netcdf(draft, engine="h5netcdf")
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        draft.replace(target)


def read_tree(file: str | os.PathLike[str], types: Mapping[str, Any], version: int) -> Any:
    """Only the given types are ever built."""
    name = os.fspath(file)
    Path(file).stat()
    try:
        dataset = xr.load_dataset(file, engine="h5netcdf", decode_cf=False)
        if (found := int(dataset.attrs[_MARK])) <= version:
            arrays = {str(key): variable.values for key, variable in dataset.data_vars.items()}
            return _Unpacker(arrays, types).unpack(json.loads(arrays["structure"].tobytes()))
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{name!r} is damaged, or was not written by pymc_bias. Give another file."
        ) from error
    raise InputError(
        f"{name!r} has format {found}, and this release reads up to {version}. Upgrade pymc_bias."
    )


class _Packer:
    def __init__(self) -> None:
        self.parts: dict[str, list[np.ndarray]] = {}
        self._ends: dict[str, int] = {}
        self._seen: dict[int, int] = {}

    def pack(self, value: Any) -> Any:
        if isinstance(value, np.generic) and value.dtype.kind != "M":
            value = value.item()
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if is_dataclass(value) or hasattr(value, "_fields"):
            return self._pack_record(value)
        if isinstance(value, list | tuple):
            return ["list" if isinstance(value, list) else "tuple", *map(self.pack, value)]
        if isinstance(value, pd.DataFrame):
            columns = {name: column.to_numpy() for name, column in value.items()}
            return ["frame", self.pack(columns), self.pack(value.index.tolist())]
        if isinstance(value, xr.Dataset):
            groups = value.data_vars, value.coords
            return [
                "dataset",
                *(self.pack({k: (v.dims, v.values) for k, v in g.items()}) for g in groups),
            ]
        if isinstance(value, Mapping):
            return ["dict", *map(self.pack, value.items())]
        if isinstance(value, np.ndarray):
            return self._pack_array(value)
        raise InputError(
            f"A {type(value).__name__} cannot be saved. Name models with text or numbers."
        )

    def _pack_record(self, record: Any) -> Any:
        if id(record) in self._seen:  # candidates share one design
            return ["same", self._seen[id(record)]]
        names = (
            record._fields
            if hasattr(record, "_fields")
            else [f.name for f in fields(record) if f.metadata.get("stored", True)]
        )
        packed = {name: self.pack(getattr(record, name)) for name in names}
        return [
            "record",
            type(record).__name__,
            packed,
            self._seen.setdefault(id(record), len(self._seen)),
        ]

    def _pack_array(self, array: np.ndarray) -> Any:
        if array.dtype.kind in "OU":
            return ["labels", array.dtype.kind, array.shape, self.pack(array.ravel().tolist())]
        flat = array.ravel()
        flat = flat if array.dtype.kind in "fiu" else flat.view(np.uint8)
        start = self._ends.get(flat.dtype.name, 0)
        self._ends[flat.dtype.name] = start + len(flat)
        self.parts.setdefault(flat.dtype.name, []).append(flat)
        return ["array", flat.dtype.name, start, len(flat), array.dtype.str, array.shape]


class _Unpacker:
    def __init__(self, arrays: Mapping[str, np.ndarray], types: Mapping[str, Any]) -> None:
        self._arrays, self._types = arrays, types
        self._seen: dict[int, Any] = {}

    def unpack(self, node: Any) -> Any:
        match node:
            case ["list", *items]:
                return list(map(self.unpack, items))
            case ["tuple", *items]:
                return tuple(map(self.unpack, items))
            case ["dict", *items]:
                return dict(map(self.unpack, items))
            case ["frame", columns, index]:
                return pd.DataFrame(
                    self.unpack(columns), pd.Index(self.unpack(index), tupleize_cols=False)
                )
            case ["dataset", variables, coords]:
                return xr.Dataset(self.unpack(variables), self.unpack(coords))
            case ["labels", kind, shape, items]:
                labels = np.fromiter(self.unpack(items), dtype=object).reshape(shape)
                return labels.astype(str) if kind == "U" else labels
            case ["array", variable, start, length, dtype, shape]:
                return (
                    self._arrays[variable][start : start + length].view(dtype).reshape(shape).copy()
                )
            case ["record", name, values, number]:
                record = self._types[name](**{key: self.unpack(v) for key, v in values.items()})
                return self._seen.setdefault(number, record)
            case ["same", number]:
                return self._seen[number]
        return node
