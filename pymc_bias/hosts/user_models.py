"""Read draws and distribution parameters out of the user's own PyMC and Bambi models."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph.traversal import ancestors
from pytensor.raise_op import Assert

from pymc_bias.core.errors import InputError, listing
from pymc_bias.hosts.adapter import read_group


def is_bambi(model: object) -> bool:
    return any(base.__module__.startswith("bambi.") for base in type(model).__mro__)


def observed_variable(model: pm.Model) -> Any:
    if len(model.observed_RVs) != 1:
        names = listing(variable.name for variable in model.observed_RVs) or "none"
        raise InputError(f"The model must have exactly one observed variable; it has {names}.")
    return model.observed_RVs[0]


def posterior_of(fit: Any) -> xr.Dataset:
    if (posterior := read_group(fit, "posterior")) is None:
        raise InputError(f"Expected the result of pm.sample or fit(), not {type(fit).__name__}.")
    return posterior


def normal_parameters(fit: Any, model: Any, mu: str, sigma: str) -> tuple[Any, Any]:
    """Draws of the mean and σ: stored in the fit, or recomputed from the model."""
    posterior = posterior_of(fit)
    if is_bambi(model):
        if model.family.name != "gaussian":
            raise InputError(f"δ is defined for Gaussian models, not for {model.family.name!r}.")
        posterior = posterior_of(model.predict(fit, kind="response_params", inplace=False))
    elif model is not None and not (mu in posterior and sigma in posterior):
        clone = model.copy()
        node = observed_variable(clone).owner
        if node.op.name != "normal":
            raise InputError(f"δ is defined for a normal likelihood, not for {node.op.name!r}.")
        mu, sigma = "_mean", "_sigma"
        with clone:
            for name, parameter in zip((mu, sigma), node.op.dist_params(node), strict=True):
                pm.Deterministic(name, parameter.squeeze().copy())
            posterior = pm.compute_deterministics(
                posterior, var_names=[mu, sigma], progressbar=False
            )
    for option, name in (("mu", mu), ("sigma", sigma)):
        if name not in posterior:
            raise InputError(
                f"The posterior has no {name!r}; it has {listing(posterior.data_vars)}. Name the "
                f"variable with {option}=, or pass model=."
            )
    return tuple(posterior[name].transpose("chain", "draw", ...) for name in (mu, sigma))


def add_delta_variable(mu: Any, sigma: Any, basis: np.ndarray, name: str) -> Any:
    """`basis` holds orthonormal rows that span the reduced model."""
    model = pm.Model.get_context(error_if_none=False)
    if model is None:
        raise InputError("Call add_delta inside `with pm.Model():`, after mu and sigma.")
    mu, sigma = pt.as_tensor_variable(mu), pt.as_tensor_variable(sigma)
    if sigma.ndim:
        raise InputError("δ needs one σ for all rows, but sigma is not a scalar.")
    # Evaluating the shape compiles a function, so do it only where the graph does not say.
    shape = mu.type.shape if None not in mu.type.shape else tuple(mu.shape.eval(mode="FAST_COMPILE"))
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
