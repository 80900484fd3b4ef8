"""What a search needs from the user's own models, and what the two kinds of them share."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from pymc_bias.common.errors import InputError, listing
from pymc_bias.hosts.adapter.fits import read_group
from pymc_bias.hosts.conditioned import Conditioned
from pymc_bias.hosts.nuts import Run, resolve_sampler
from pymc_bias.hosts.sampler_guards import interruptible, quiet
from pymc_bias.hosts.types import FitContainer

Names = tuple[str, ...]


class Sampled(NamedTuple):
    posterior: xr.Dataset
    divergences: int


class Joined(NamedTuple):
    """A fitted model on its own rows and then new ones, which thus get the same codes.

    Attributes:
        scored: The model whose likelihood was fitted.
        predicted: The model to predict from, which may be the same.
        labels: Of the classes or the columns of the response, where they have names.
    """

    rows: pd.DataFrame
    scored: Conditioned
    predicted: Conditioned
    labels: Sequence[str] | None = None


class Submodels(Protocol):
    """Makes the model of any set of terms. `data` is the rows to fit, and `new` other rows.

    Attributes:
        predicts_observed: Whether predictions are of the values that the model observes.
    """

    @property
    def predicts_observed(self) -> bool: ...

    def check(self, names: Names, data: pd.DataFrame | None) -> None:
        """Raise any mistake in the user's code, without sampling."""

    def pymc_model(self, names: Names, data: pd.DataFrame | None) -> pm.Model: ...

    def prediction_model(self, names: Names, new: pd.DataFrame) -> pm.Model: ...

    def signature(self, names: Names, data: pd.DataFrame | None) -> object:
        """Something that changes when the model does."""

    def sample(
        self, names: Names, data: pd.DataFrame | None, run: Run, sampler: str
    ) -> Sampled: ...

    def condition(
        self, names: Names, data: pd.DataFrame | None, posterior: xr.Dataset
    ) -> Conditioned: ...

    def join(
        self,
        names: Names,
        data: pd.DataFrame,
        posterior: xr.Dataset,
        new: pd.DataFrame,
        need_response: bool,
    ) -> list[Joined]:
        """One for each way of filling the gaps in `new`. Their answers must agree."""


def run_sampler(
    model: pm.Model, sample: Callable[..., FitContainer], run: Run, sampler: str
) -> Sampled:
    """`sample` takes the sampler's name, and then the options of `pm.sample`."""
    if not model.free_RVs:
        coords = {"chain": range(run.chains), "draw": range(run.draws)}
        return Sampled(xr.Dataset(coords=coords), 0)
    if model.discrete_value_vars:
        if sampler == "nutpie":
            raise InputError("nutpie cannot sample discrete variables. Use sampler='pymc'.")
        sampler = "pymc"
    options = run._asdict() | {"cores": 1, "progressbar": False}
    options["random_seed"] = options.pop("seed")
    if not model.continuous_value_vars:
        del options["target_accept"]
    with interruptible():
        fit = sample(resolve_sampler(sampler), compute_convergence_checks=False, **options)
    divergences = np.sum(getattr(read_group(fit, "sample_stats"), "diverging", 0))
    posterior = read_group(fit, "posterior")
    unconstrained = {value.name for value in model.value_vars} - set(model.named_vars)
    return Sampled(posterior.drop_vars(unconstrained, errors="ignore"), int(divergences))


def joined_rows(data: pd.DataFrame, new: pd.DataFrame) -> pd.DataFrame:
    """In the columns of `data`, whose categories keep their order and come first."""
    rows = pd.concat([data, new[new.columns.intersection(data.columns)]], ignore_index=True)
    for name, column in data.select_dtypes("category").items():
        known, values = column.cat.categories, rows[name].astype(object)
        unseen = [value for value in values.dropna().unique() if value not in known]
        rows[name] = pd.Categorical(values, [*known, *unseen], ordered=column.cat.ordered)
    return rows


def check_columns(new: pd.DataFrame, needed: Iterable[str]) -> None:
    if absent := [name for name in needed if name not in new]:
        raise InputError(f"The new rows lack a column that the model uses: {listing(absent)}.")
    if gaps := [name for name in needed if new[name].isna().any()]:
        raise InputError(f"The new rows have missing values in {listing(gaps)}. Drop those rows.")


def log_density_somewhere(model: pm.Model) -> str:
    with quiet():
        return f"{model.compile_logp()(_trial_points(model)[0]):.10g}"


def trial_posterior(model: pm.Model) -> xr.Dataset:
    """Two valid values of each parameter, laid out as a posterior, to try a model unsampled."""
    dims = model.named_vars_to_dims
    # Bambi's row-wise parameters are not kept in its fits, and may not have their stated shape.
    derived = [v for v in model.deterministics if "__obs__" not in dims.get(v.name, ())]
    variables = [*model.free_RVs, *derived]
    function = model.compile_fn(
        model.replace_rvs_by_values(variables),
        inputs=model.value_vars,
        on_unused_input="ignore",
        mode="FAST_COMPILE",
    )
    posterior = xr.Dataset(coords={"chain": [0], "draw": [0, 1]})
    for variable, *values in zip(variables, *map(function, _trial_points(model)), strict=True):
        stated = dims.get(variable.name) or [None] * variable.ndim
        own = [dim or f"{variable.name}_dim_{axis}" for axis, dim in enumerate(stated)]
        posterior[variable.name] = ("chain", "draw", *own), np.array([values])
    labelled = [dim for dim in posterior.dims if model.coords.get(dim) is not None]
    return posterior.assign_coords({dim: list(model.coords[dim]) for dim in labelled})


def _trial_points(model: pm.Model) -> list[dict[str, np.ndarray]]:
    """A point away from the start, so that the data and every prior have a say; then the start."""
    rng, start = np.random.default_rng(0), model.initial_point(random_seed=0)
    moved = {
        name: x + rng.uniform(0, 0.1, x.shape) if x.dtype.kind == "f" else x
        for name, x in start.items()
    }
    return [moved, start]
