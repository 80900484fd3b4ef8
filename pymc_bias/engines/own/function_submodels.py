"""Models that the user's function builds from a set of terms."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from pymc_bias.common.errors import InputError, listing
from pymc_bias.engines.own.submodels import (
    Joined,
    Names,
    Sampled,
    check_columns,
    joined_rows,
    log_density_somewhere,
    run_sampler,
)
from pymc_bias.hosts.conditioned import Conditioned, observed_values, observed_variable
from pymc_bias.hosts.nuts import Run
from pymc_bias.hosts.types import FitContainer

# These point at the code. Others, such as ValueError, may say that one set of terms is unusable.
_MISTAKES = (
    NameError,
    TypeError,
    AttributeError,
    LookupError,
    ImportError,
    SyntaxError,
    InputError,
)


@dataclass(frozen=True)
class FunctionSubmodels:
    function: Callable[..., pm.Model]

    predicts_observed = True

    def pymc_model(self, names: Names, data: pd.DataFrame | None) -> pm.Model:
        model = self.function(list(names), *([] if data is None else [data.copy()]))
        if not isinstance(model, pm.Model):
            raise InputError(f"The function must return a pm.Model, not {type(model).__name__}.")
        observed_variable(model)
        return model

    def prediction_model(self, names: Names, new: pd.DataFrame) -> pm.Model:
        return self.pymc_model(names, new)

    def check(self, names: Names, data: pd.DataFrame | None) -> None:
        try:
            self.pymc_model(names, data)
        except _MISTAKES as error:
            error.add_note(f"Your function raised this for the terms {list(names)}.")
            raise
        except Exception:
            return  # it will be listed as this candidate's failure

    def count_rows(self) -> int:
        model = self.pymc_model((), None)
        shape = observed_values(model).shape
        axes_of_one = getattr(observed_variable(model).owner.op, "ndim_supp", 0) or 0
        return int(np.prod(shape[: len(shape) - axes_of_one]))

    def signature(self, names: Names, data: pd.DataFrame | None) -> object:
        return log_density_somewhere(self.pymc_model(names, data))

    def sample(self, names: Names, data: pd.DataFrame | None, run: Run, sampler: str) -> Sampled:
        model = self.pymc_model(names, data)

        def sample(name: str, **options: object) -> FitContainer:
            return pm.sample(model=model, nuts_sampler=name, **options)

        return run_sampler(model, sample, run, sampler)

    def condition(
        self, names: Names, data: pd.DataFrame | None, posterior: xr.Dataset
    ) -> Conditioned:
        return Conditioned.on_posterior(self.pymc_model(names, data), posterior)

    def join(
        self,
        names: Names,
        data: pd.DataFrame,
        posterior: xr.Dataset,
        new: pd.DataFrame,
        need_response: bool,
    ) -> list[Joined]:
        """Which columns the function reads is unknown, so gaps are filled in two ways."""
        check_columns(new, [name for term in names for name in term.split(":") if name in data])
        rows = joined_rows(data, new)
        gaps = data.columns[data.notna().all() & rows.isna().any()]
        values = {name: pd.factorize(data[name], sort=True)[1] for name in gaps}
        types = {name: data[name].dtype for name in gaps if rows[name].count() == len(data)}
        joined = []
        for end in (0, -1)[: 1 + bool(values)]:
            filled = rows.fillna({name: levels[end] for name, levels in values.items()})
            conditioned = self.condition(names, filled.astype(types), posterior)
            _check_shapes(conditioned.model, posterior)
            joined.append(Joined(filled, conditioned, conditioned))
        return joined


def _check_shapes(model: pm.Model, posterior: xr.Dataset) -> None:
    shapes = model.eval_rv_shapes()
    names = [variable.name for variable in model.free_RVs]
    if changed := [n for n in names if n not in posterior or shapes[n] != posterior[n].shape[2:]]:
        raise InputError(
            f"The new rows need values of {listing(changed)} that the fit does not have, as for "
            f"an unseen level. Drop those rows, or declare every level with a pandas category."
        )
