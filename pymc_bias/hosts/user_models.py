"""Read draws and distribution parameters out of the user's own PyMC and Bambi models."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph.traversal import ancestors
from pytensor.raise_op import Assert

from pymc_bias.common.errors import InputError, listing
from pymc_bias.hosts.adapter.fits import read_group
from pymc_bias.hosts.adapter.models import is_bambi
from pymc_bias.hosts.sampler_guards import quiet

_FAMILIES = {
    **dict.fromkeys(("normal", "gaussian"), "gaussian"),
    **dict.fromkeys(("bernoulli", "binomial"), "binomial"),
    "poisson": "poisson",
}


def observed_variable(model: pm.Model) -> Any:
    if len(set(model.observed_RVs)) != 1:
        names = listing(variable.name for variable in model.observed_RVs) or "none"
        raise InputError(f"The model must have exactly one observed variable; it has {names}.")
    return model.observed_RVs[0]


def posterior_of(fit: Any) -> xr.Dataset:
    if (posterior := read_group(fit, "posterior")) is None:
        raise InputError(f"Expected the result of pm.sample or fit(), not {type(fit).__name__}.")
    return posterior


def likelihood_parameters(fit: Any, model: Any) -> tuple[str, Any, Any]:
    """Our name for the model's family, then draws of the mean of one trial and of σ or None."""
    posterior = posterior_of(fit)
    name = model.family.name if is_bambi(model) else observed_variable(model).owner.op.name
    if name not in _FAMILIES:
        raise InputError(f"This needs a normal, binomial or Poisson likelihood, not {name!r}.")
    family = _FAMILIES[name]
    if is_bambi(model):
        with quiet():
            found = posterior_of(model.predict(fit, kind="response_params", inplace=False))
        names = [model.family.likelihood.parent, "sigma"]
    else:
        clone, names = model.copy(), ["_mean", "_sigma"][: 1 + (family == "gaussian")]
        node = observed_variable(clone).owner
        with clone:
            for name, value in zip(names, node.op.dist_params(node)[-len(names) :], strict=True):
                pm.Deterministic(name, value.squeeze().copy())
            found = pm.compute_deterministics(posterior, var_names=names, progressbar=False)
    return (
        family,
        stored(found, names[0]),
        stored(found, names[1]) if family == "gaussian" else None,
    )


def stored(posterior: xr.Dataset, name: str) -> xr.DataArray:
    if name not in posterior:
        raise InputError(
            f"The posterior has no {name!r}; it has {listing(posterior.data_vars)}. Give the "
            f"variable's name, or pass model=."
        )
    return posterior[name].transpose("chain", "draw", ...)


def add_delta_variable(mu: Any, sigma: Any, basis: np.ndarray, name: str) -> Any:
    """`basis` holds orthonormal rows that span the reduced model."""
    model = pm.Model.get_context(error_if_none=False)
    if model is None:
        raise InputError("Call add_delta inside `with pm.Model():`, after mu and sigma.")
    mu, sigma = pt.as_tensor_variable(mu), pt.as_tensor_variable(sigma)
    if sigma.ndim:
        raise InputError("δ needs one σ for all rows, but sigma is not a scalar.")
    # Evaluating the shape compiles a function, so do it only where the graph does not say.
    shape = (
        mu.type.shape if None not in mu.type.shape else tuple(mu.shape.eval(mode="FAST_COMPILE"))
    )
    if shape != (basis.shape[1],):
        raise InputError(
            f"mu has shape {tuple(map(int, shape))}, but X_reduced has {basis.shape[1]} rows. "
            f"Give one mean for each row."
        )
    for data in set(model.data_vars) & set(ancestors([mu])):
        unchanged = pt.isclose(_checksum(data, pt), _checksum(data.get_value(), np), 1e-9, 0)
        message = f"{data.name!r} has changed since add_delta, so δ would mix two designs."
        mu = Assert(message)(mu, unchanged)
    omitted = mu - pt.dot(pt.dot(basis, mu), basis)
    return pm.Deterministic(name, pt.sum(omitted**2) / sigma**2)


def _checksum(data: Any, xp: Any) -> Any:
    return xp.sum(data.ravel() * (2 + xp.sin(xp.arange(data.size).astype("float64"))))
