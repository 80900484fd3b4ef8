"""The container that `pm.sample` returns."""

from collections.abc import Mapping
from functools import cache
from importlib.metadata import version
from typing import Any

import xarray as xr


@cache
def is_arviz_1() -> bool:
    return not version("arviz").startswith("0.")


def make_container(groups: Mapping[str, xr.Dataset]) -> Any:
    """What `pm.sample` returns."""
    if is_arviz_1():
        return xr.DataTree.from_dict(groups)  # type: ignore[arg-type]
    import arviz as az

    return az.InferenceData(**groups)


def read_group(fit: Any, name: str) -> Any:
    """A dataset, or None."""
    group = getattr(fit, name, None)
    return group.to_dataset() if isinstance(group, xr.DataTree) else group


def with_groups(fit: Any, **groups: xr.Dataset) -> Any:
    """A new container; `fit` is left as it is."""
    names = fit.children if isinstance(fit, xr.DataTree) else fit.groups()
    return make_container({name: read_group(fit, name) for name in names} | groups)
