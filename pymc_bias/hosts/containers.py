"""Put our own draws into the container that `pm.sample` returns."""

from collections.abc import Callable, Mapping

import numpy as np
import xarray as xr

from pymc_bias.common.limits import MAX_DRAW_VALUES, check_draw_matrix
from pymc_bias.hosts.adapter.elpd import Elpd, quiet_loo
from pymc_bias.hosts.adapter.fits import make_container
from pymc_bias.hosts.types import FitContainer

OBSERVED = "y"
_BLOCK_VALUES = 1_000_000
Variables = dict[str, tuple[tuple[str, ...], np.ndarray]]
"""Name -> (dimensions after the draws, values with the draws first)."""


def draws_container(
    variables: Variables,
    coords: Mapping[str, object],
    chains: int,
    y: np.ndarray,
    log_likelihood: Callable[[slice], np.ndarray],
    include_log_likelihood: bool | None,
) -> FitContainer:
    """`log_likelihood` gives draws × rows. If not told, include it when it fits the size limit."""
    total = len(next(iter(variables.values()))[1])
    sample = {"chain": np.arange(chains), "draw": np.arange(total // chains)}

    def dataset(arrays: Variables) -> xr.Dataset:
        data = {
            name: ((*sample, *dims), values.reshape(chains, total // chains, *values.shape[1:]))
            for name, (dims, values) in arrays.items()
        }
        used = {dim: coords[dim] for dims, _ in arrays.values() for dim in dims if dim in coords}
        return xr.Dataset(data, sample | used, {"inference_library": "pymc_bias"})

    groups = {
        "posterior": dataset(variables),
        "observed_data": xr.Dataset({OBSERVED: ("obs", y.copy())}, {"obs": coords["obs"]}),
    }
    fits = total * len(y) <= MAX_DRAW_VALUES
    if fits if include_log_likelihood is None else include_log_likelihood:
        remedy = "Pass log_likelihood=False or fewer draws; candidate_loo needs no draws."
        check_draw_matrix(total, len(y), remedy)
        values = np.empty((total, len(y)))
        size = max(_BLOCK_VALUES // total, 1)
        for rows in (slice(start, start + size) for start in range(0, len(y), size)):
            values[:, rows] = log_likelihood(rows)
        groups["log_likelihood"] = dataset({OBSERVED: (("obs",), values)})
    return make_container(groups)


def arviz_loo(log_likelihood: np.ndarray, parameters: np.ndarray, chains: int) -> Elpd:
    """`az.loo` on draws × rows; ArviZ takes the relative efficiency from `parameters`."""
    n = log_likelihood.shape[1]
    variables: Variables = {"parameters": (("parameter",), parameters)}
    fit = draws_container(
        variables, {"obs": range(n)}, chains, np.zeros(n), lambda r: log_likelihood[:, r], True
    )
    return quiet_loo(fit)
