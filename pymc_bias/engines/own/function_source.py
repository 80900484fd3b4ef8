"""Models that the user's function builds from a set of terms."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from pymc_bias.common.errors import InputError
from pymc_bias.engines.own.sources import (
    Names,
    container_of,
    log_density_somewhere,
    only_variable,
    sample_options,
)
from pymc_bias.engines.posteriors import KeptDraws
from pymc_bias.hosts.adapter.fits import make_container, with_groups
from pymc_bias.hosts.nuts import Run
from pymc_bias.hosts.sampler_guards import interruptible, quiet
from pymc_bias.hosts.user_models import observed_variable


@dataclass(frozen=True)
class FunctionSource:
    function: Callable[..., pm.Model]

    def build(self, names: Names, data: Any) -> pm.Model:
        model = self.function(list(names), *([] if data is None else [data.copy()]))
        if not isinstance(model, pm.Model):
            raise InputError(f"The function must return a pm.Model, not {type(model).__name__}.")
        observed_variable(model)
        return model

    pymc_model = build

    def count_rows(self) -> int:
        model = self.build((), None)
        return int(model.rvs_to_values[observed_variable(model)].size.eval(mode="FAST_COMPILE"))

    def signature(self, names: Names, data: Any) -> object:
        return log_density_somewhere(self.build(names, data))

    def sample(self, names: Names, data: Any, run: Run, sampler: str) -> Any:
        model = self.build(names, data)
        with quiet(), interruptible():
            fit = pm.sample(model=model, nuts_sampler=sampler, **sample_options(run))
            return with_groups(fit, log_likelihood=_log_likelihood(model, fit))

    def log_likelihood(self, names: Names, data: Any, kept: KeptDraws, new: Any) -> np.ndarray:
        return self._on_joined_rows(names, data, kept, new)[1][:, len(data) :]

    def simulate(self, names: Names, data: Any, kept: KeptDraws, new: Any) -> np.ndarray:
        absent = data.columns.difference(new.columns)
        found = []
        # The response must be filled in to build the model. A second filling shows a predictor.
        for rows in (data[absent].max(), data[absent].min())[: 1 + bool(len(absent))]:
            filled = new.assign(**rows.to_dict()).astype(data[absent].dtypes.to_dict())
            model = self._on_joined_rows(names, data, kept, filled)[0]
            with quiet():
                draws = pm.sample_posterior_predictive(
                    container_of(kept), model, random_seed=0, progressbar=False
                )
            found.append(only_variable(draws, "posterior_predictive")[:, len(data) :])
        if not np.array_equal(found[0], found[-1]):
            raise InputError(
                f"The new rows lack a column that the model uses, among {list(absent)}."
            )
        return found[0]

    def _on_joined_rows(
        self, names: Names, data: Any, kept: KeptDraws, new: Any
    ) -> tuple[pm.Model, np.ndarray]:
        """Joined to the fitted rows, new ones get the same codes for levels and groups."""
        remedy = (
            "Make the function treat each row on its own: standardise beforehand, and declare "
            "every "
            "level with a pandas category."
        )
        if data is None:
            raise InputError("Other rows need a function of (terms, data), and a table as data.")
        try:
            model = self.build(names, pd.concat([data, new], ignore_index=True))
            with quiet():
                values = _log_likelihood(model, container_of(kept))
        except Exception as error:
            raise InputError(f"The model cannot take the new rows ({error}). {remedy}") from error
        logs = only_variable(make_container({"log_likelihood": values}), "log_likelihood")
        if not np.allclose(logs[0, : len(data)], kept.signature, rtol=1e-8):
            raise InputError(f"Adding rows changed the model of the fitted rows. {remedy}")
        if not np.isfinite(logs).all():
            raise InputError(
                "Some new rows have no finite likelihood. Drop those with missing values."
            )
        return model, logs


def _log_likelihood(model: pm.Model, fit: Any) -> xr.Dataset:
    return pm.compute_log_likelihood(
        fit, model=model, extend_inferencedata=False, progressbar=False
    )
