"""Lay out plain groups as netCDF-4, and read them back.

h5py writes the netCDF conventions itself here, because xarray takes ten times as long a variable.
"""

import json
import math
import re
from collections.abc import Sequence

import h5py
import numpy as np
import pandas as pd

from pymc_bias.common.errors import InputError
from pymc_bias.storage.groups import Group, Record, Records, Value
from pymc_bias.storage.values import from_json, to_json

_BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable."
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")
"""What an HDF5 string cannot hold."""
_TIME_UNITS = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}

Variable = tuple[tuple[str, ...], np.ndarray, dict[str, str]]
"""Dimensions, values and attributes."""


def write_group(target: h5py.Group, content: Group | Records | pd.DataFrame) -> None:
    if isinstance(content, pd.DataFrame):
        return _write_table(target, content)
    if isinstance(content, Records):
        return _write_records(target, content)
    variables: dict[str, Variable] = {}
    as_json = []
    for name, value in content.items():
        if isinstance(value, Group | Records | pd.DataFrame):
            write_group(target.create_group(name), value)
        elif isinstance(value, np.ndarray):
            variables[name] = content.dims[name], value, {}
        elif _is_text(value) or (np.isscalar(value) and np.asarray(value).dtype.kind in "if"):
            target.attrs[name] = str.__str__(value) if isinstance(value, str) else value
        else:
            target.attrs[name] = to_json(value)
            as_json.append(name)
    if as_json:
        target.attrs["json"] = " ".join(as_json)
    return _write_variables(target, variables)


def read_group(source: h5py.Group) -> Value:
    found = {k: v.item() if isinstance(v, np.generic) else v for k, v in source.attrs.items()}
    found |= {name: from_json(found[name]) for name in found.pop("json", "").split()}
    members: Record = {}
    for name in source:
        node = h5py.h5o.open(source.id, name.encode())
        if isinstance(node, h5py.h5g.GroupID):
            members[name] = read_group(h5py.Group(node))
        elif node.get_storage_size() or not _is_bare_dimension(node):
            members[name] = _read_variable(node)
    if "table_columns" in found:
        return _read_table(members, *map(from_json, (found["table_index"], found["table_columns"])))
    if "records" not in found:
        return Group(found | members)
    records: list[Record] = [{} for _ in range(len(source[found["records"]]))]
    for name, values in members.items():
        items = values.tolist() if isinstance(values, np.ndarray) and values.ndim == 1 else values
        for record, item in zip(records, items, strict=True):
            if item is not None:
                record[name] = item
    return Records(found["records"], records)


def _is_text(value: object) -> bool:
    return isinstance(value, str) and not _NOT_TEXT.search(value)


def _is_bare_dimension(node: h5py.h5d.DatasetID) -> bool:
    return h5py.Dataset(node).attrs.get("NAME", b"").startswith(_BARE_DIMENSION.encode())


def _write_variables(target: h5py.Group, variables: dict[str, Variable], **sizes: int) -> None:
    made = {name: _write_variable(target, name, *v[1:]) for name, v in variables.items()}
    for dims, values, _ in variables.values():
        sizes.update(zip(dims, values.shape, strict=True))
    for dim, size in sizes.items():
        label = dim if dim in made else f"{_BARE_DIMENSION}{size:10}"
        if dim not in made:
            made[dim] = _create(target, dim, (size,), np.dtype("f4"))
        h5py.h5ds.set_scale(made[dim], label.encode())
    for name, (dims, _, _) in variables.items():
        for axis, dim in enumerate(() if name in sizes else dims):
            h5py.h5ds.attach_scale(made[name], made[dim], axis)


def _create(
    target: h5py.Group, name: str, shape: tuple[int, ...], dtype: np.dtype
) -> h5py.h5d.DatasetID:
    kind, space = h5py.h5t.py_create(dtype, logical=True), h5py.h5s.create_simple(shape)
    return h5py.h5d.create(target.id, name.encode(), kind, space)


def _write_variable(
    target: h5py.Group, name: str, values: np.ndarray, attrs: dict[str, str]
) -> h5py.h5d.DatasetID:
    if values.dtype.kind == "b":
        values, attrs = values.astype(np.int8), attrs | {"dtype": "bool"}
    elif values.dtype.kind == "M":
        units = f"{_TIME_UNITS[np.datetime_data(values.dtype)[0]]} since 1970-01-01"
        values, attrs = values.astype(np.int64), {"units": units, "stored_as": values.dtype.name}
    elif values.dtype.kind not in "fiu":
        items = values.ravel().tolist()
        if not all(map(_is_text, items)):
            items, attrs = list(map(to_json, items)), attrs | {"stored_as": "json"}
        values = np.array(list(map(str.__str__, items)), h5py.string_dtype()).reshape(values.shape)
    node = _create(target, name, values.shape, values.dtype)
    node.write(h5py.h5s.ALL, h5py.h5s.ALL, np.ascontiguousarray(values))
    if attrs:
        h5py.Dataset(node).attrs.update(attrs)
    return node


def _read_variable(node: h5py.h5d.DatasetID) -> np.ndarray | list[np.ndarray | None]:
    def attribute(name: str) -> str:
        return h5py.Dataset(node).attrs[name] if h5py.h5a.exists(node, name.encode()) else ""

    values, stored_as = np.empty(node.shape, node.dtype), attribute("stored_as")
    node.read(h5py.h5s.ALL, h5py.h5s.ALL, values)
    if values.dtype.kind == "O":
        texts = (text.decode() for text in values.flat)
        items = map(from_json, texts) if stored_as else texts
        values = np.fromiter(items, dtype=object).reshape(values.shape)
    elif dtype := stored_as or attribute("dtype"):
        values = values.astype(dtype)
    if not (text := attribute("shapes")):
        return values
    shapes = json.loads(text)
    parts = np.split(values, np.cumsum([0 if s is None else math.prod(s) for s in shapes])[:-1])
    return [None if s is None else part.reshape(s) for part, s in zip(parts, shapes, strict=True)]


def _write_records(target: h5py.Group, records: Records) -> None:
    variables = {}
    for name in dict.fromkeys(name for record in records for name in record):
        values = [record.get(name) for record in records]
        if any(value is not None for value in values):
            variables[name] = _gather(name, values, records)
    target.attrs["records"] = records.dim
    _write_variables(target, variables, **{records.dim: len(records)})


def _gather(name: str, values: Sequence[Value], records: Records) -> Variable:
    arrays = [value for value in values if isinstance(value, np.ndarray)]
    if len({array.dtype.kind for array in arrays}) == 1:
        shapes = [None if value is None else value.shape for value in values]
        if name in records.dims and len(set(shapes)) == 1:
            return (records.dim, *records.dims[name]), np.stack(arrays), {}
        flat = np.concatenate([array.ravel() for array in arrays])
        return (f"{name}_value",), flat, {"shapes": json.dumps(shapes)}
    kinds = {type(v.item() if isinstance(v, np.number | np.bool_) else v) for v in values}
    is_number = kinds in ({bool}, {int}, {float})
    return (records.dim,), np.array(values) if is_number else np.fromiter(values, object), {}


def _write_table(target: h5py.Group, table: pd.DataFrame) -> None:
    index, variables = table.index, dict[str, Variable]()
    is_multi = isinstance(index, pd.MultiIndex)
    dim = index.name if _is_plain_name(index.name) else "row"

    def add(wanted: object, column: pd.Index | pd.Series) -> Record:
        is_free = _is_plain_name(wanted) and wanted not in variables
        is_free &= wanted != dim or not (variables or is_multi)
        name = str(wanted) if is_free else f"_{len(variables)}"
        is_native = isinstance(column.dtype, np.dtype) and column.dtype.kind in "fiubM"
        variables[name] = (dim,), column.to_numpy() if is_native else _labels(column), {}
        return {"name": column.name, "variable": name} | _describe_type(column)

    levels = [index.get_level_values(level) for level in range(index.nlevels)]
    described = tuple(add(level.name if is_multi else dim, level) for level in levels)
    target.attrs["table_index"] = to_json({"levels": described, "is_multi": is_multi})
    target.attrs["table_columns"] = to_json(tuple(add(*item) for item in table.items()))
    _write_variables(target, variables)


def _is_plain_name(name: object) -> bool:
    return isinstance(name, str) and bool(re.fullmatch(r"[A-Za-z]\w{0,99}", name, re.ASCII))


def _labels(column: pd.Index | pd.Series) -> np.ndarray:
    """Objects that JSON cannot hold become text, so that an odd index never loses a result."""
    labels = np.fromiter(column, dtype=object)
    try:
        to_json(tuple(labels))
    except InputError:
        return labels.astype(str)
    return labels


def _describe_type(column: pd.Index | pd.Series) -> Record:
    dtype = column.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        categories = tuple(_labels(dtype.categories))
        return {"dtype": "category", "categories": categories, "ordered": dtype.ordered}
    try:
        pd.api.types.pandas_dtype(name := str(dtype))
    except TypeError:  # such as a time zone without a name
        name = "object"
    has_frequency = isinstance(column, pd.DatetimeIndex) and column.freq and name != "object"
    return {"dtype": name} | ({"freq": column.inferred_freq} if has_frequency else {})


def _read_table(members: Record, index: Record, columns: Sequence[Record]) -> pd.DataFrame:
    def column(about: Record) -> pd.Index:
        dtype = about["dtype"]
        if dtype == "category":
            categories = pd.Index(list(about["categories"]), tupleize_cols=False)
            dtype = pd.CategoricalDtype(categories, about["ordered"])
        values = pd.Index(
            members[about["variable"]], dtype, name=about["name"], tupleize_cols=False
        )
        return pd.DatetimeIndex(values, freq=about["freq"]) if about.get("freq") else values

    levels = list(map(column, index["levels"]))
    rows = pd.MultiIndex.from_arrays(levels) if index["is_multi"] else levels[0]
    table = pd.DataFrame(dict(enumerate(map(column, columns))), index=rows)
    return table.set_axis(pd.Index([c["name"] for c in columns], tupleize_cols=False), axis=1)
