"""Evaluate a PyMC model's graph at each posterior draw."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pymc.distributions.moments.means import mean
from pymc.exceptions import UndefinedMomentException
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable

from pymc_bias.common.errors import InputError, listing


class Conditioned:
    """A model in which some named variables take given values, one set of them for each draw.

    Args:
        draws: For each name, an array with the draws first.
        count: The number of draws, for a model may have no parameters.
    """

    def __init__(self, model: pm.Model, draws: Mapping[str, np.ndarray], count: int) -> None:
        self.model, self.count = model, count
        self._inputs = {model[name]: model[name].type() for name in draws}
        self._draws = [np.asarray(draws[name], model[name].dtype, order="C") for name in draws]

    @classmethod
    def on_posterior(cls, model: pm.Model, posterior: xr.Dataset) -> "Conditioned":
        names = [variable.name for variable in model.free_RVs if variable.name in posterior]
        draws = {name: stacked(posterior[name]) for name in names}
        return cls(model, draws, draw_count(posterior))

    def substitute(self, variables: Sequence[TensorVariable]) -> list[TensorVariable]:
        """The same graphs, as functions of the given draws."""
        return clone_replace(list(variables), self._inputs)

    def check_determines(self, variables: Sequence[TensorVariable]) -> None:
        """A parameter without draws would silently come from its prior."""
        needed = set(ancestors(variables, blockers=self._inputs)) - set(self._inputs)
        if absent := [variable.name for variable in self.model.free_RVs if variable in needed]:
            raise InputError(f"The fit has no draws of {listing(absent)}. Give this model's fit.")

    def evaluate(self, outputs: Sequence[TensorVariable]) -> Iterator[list[np.ndarray]]:
        """The values of substituted graphs, draw by draw. Random ones repeat from call to call."""
        inputs = list(self._inputs.values())
        function = pm.compile(inputs, list(outputs), random_seed=0, on_unused_input="ignore")
        for draw in range(self.count):
            yield function(*(values[draw, ...] for values in self._draws))

    def log_likelihood(self) -> TensorVariable:
        """One value for each observation."""
        observed = observed_variable(self.model)
        (variable,) = self.substitute([observed])
        return pm.logp(variable, self.model.rvs_to_values[observed]).ravel()


def observed_variable(model: pm.Model) -> TensorVariable:
    if len(set(model.observed_RVs)) != 1:
        names = listing(variable.name for variable in model.observed_RVs) or "none"
        raise InputError(f"The model must have exactly one observed variable; it has {names}.")
    return model.observed_RVs[0]


def observed_values(model: pm.Model) -> np.ndarray:
    return model.rvs_to_values[observed_variable(model)].eval(mode="FAST_COMPILE")


def distribution_name(variable: TensorVariable) -> str:
    operation = variable.owner.op
    return getattr(operation, "name", None) or type(operation).__name__


def distribution_parameters(variable: TensorVariable) -> list[TensorVariable]:
    return list(variable.owner.op.dist_params(variable.owner))


def mean_or_draw(variable: TensorVariable) -> TensorVariable:
    """The exact mean where PyMC knows it. Otherwise a draw, which has the same average."""
    with suppress(NotImplementedError, UndefinedMomentException):
        return pt.broadcast_to(mean(variable), variable.shape)
    return variable


def stacked(draws: xr.DataArray) -> np.ndarray:
    """With the chains joined end to end."""
    return np.concatenate(draws.transpose("chain", "draw", ...).values)


def draw_count(posterior: xr.Dataset) -> int:
    return posterior.sizes["chain"] * posterior.sizes["draw"]
