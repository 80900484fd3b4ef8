"""One PyMC model that serves every candidate of a family and prior, so it is compiled once.

Its width is fixed, and spare coordinates are standard normal. The coefficients are measured from
a normal approximation, so NUTS sees a posterior that is close to standard normal.
"""

from functools import lru_cache
from threading import Lock
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pymc_bias.common.priors import R2D2, Shrinkage
from pymc_bias.common.regression import Regression
from pymc_bias.common.scales import ScaleDraws
from pymc_bias.engines.posteriors import Conjugate, Draws, NormalApproximation
from pymc_bias.engines.pymc_model import log_probit
from pymc_bias.families.base import Family
from pymc_bias.hosts.nuts import NutpieSampler, PymcSampler, Run, resolve_sampler
from pymc_bias.hosts.priors import shrinkage_scales

_COMPILING = Lock()
_ROW_DATA = ("y", "trials", "start")
_COLUMN_DATA = ("centre", "precision", "spare", "shrunk", "information")
_SCALAR_DATA = ("sigma_hat", "log_sigma_sd", "flat_count", "n_obs")


def sample_regression(
    Z: np.ndarray,
    data: Regression,
    guide: Conjugate | NormalApproximation,
    precision: np.ndarray,
    shrinkage: Shrinkage | None,
    run: Run,
    sampler: str,
) -> tuple[Draws, int]:
    """Draws, one chain after another, and the number of divergences.

    `guide` is the fit under normal priors of this `precision`; `shrinkage` replaces the slopes'.
    """
    family, count = guide.family, len(Z)
    width = max(16, 1 << (count - 1).bit_length())
    shrunk = ~data.layout.is_intercept & (shrinkage is not None)
    variance = np.einsum("ij,ij->j", guide.root, guide.root)
    columns = {
        "centre": guide.mean,
        "precision": precision * ~shrunk,
        "spare": variance == 0,
        "shrunk": shrunk,
        "information": np.maximum(1 / np.maximum(variance, 1e-300) - precision, 1e-6),
    }
    values: dict[str, Any] = {
        name: np.concatenate([own, np.full(width - count, float(name in ("spare", "information")))])
        for name, own in columns.items()
    }
    values |= {
        "Z": np.pad(Z, ((0, width - count), (0, 0))),
        "root": np.pad(guide.root, (0, width - count)),
        "y": data.y,
        "trials": data.trials,
        "start": data.offset + guide.mean @ Z,
        "n_obs": np.float64(data.n),
    }
    if isinstance(guide, Conjugate):
        values["sigma_hat"] = np.sqrt(guide.rss / guide.dof)
        values["log_sigma_sd"] = np.sqrt(0.5 / guide.dof)
        values["flat_count"] = np.float64(data.n - guide.dof)
    is_binary = family.name == "binomial" and bool((data.trials == 1).all())
    with _COMPILING:
        compiled, used = _compile(family, is_binary, shrinkage, width, resolve_sampler(sampler))
    chains = compiled.sample({name: values[name] for name in used}, run)
    flat = chains.values.reshape(run.chains * run.draws, -1)
    scales = None
    if shrinkage:
        scales = ScaleDraws(flat[:, width + 1 :][:, :count][:, shrunk], *flat[:, -2:].T.copy())
    sigma = flat[:, width].copy() if family.is_gaussian else None
    return Draws(family, flat[:, :count].copy(), sigma, scales), chains.divergences


@lru_cache(maxsize=16)
def _compile(
    family: Family, is_binary: bool, shrinkage: Shrinkage | None, width: int, sampler: str
) -> tuple[Any, list[str]]:
    with pm.Model() as model:
        _define(family, is_binary, shrinkage, width)
    compiled = (NutpieSampler if sampler == "nutpie" else PymcSampler)(model, "output")
    return compiled, [variable.name for variable in model.data_vars]


class _Data(dict[str, Any]):
    """Creates each `pm.Data` when it is first used, since nutpie refuses data it does not need."""

    def __init__(self, width: int) -> None:
        self.shapes = {"Z": (width, 3), "root": (width, width)}
        self.shapes |= dict.fromkeys(_ROW_DATA, (3,)) | dict.fromkeys(_COLUMN_DATA, (width,))  # type: ignore[arg-type]
        self.shapes |= dict.fromkeys(_SCALAR_DATA, ())  # type: ignore[arg-type]

    def __missing__(self, name: str) -> Any:
        return self.setdefault(name, pm.Data(name, np.ones(self.shapes[name])))


def _define(family: Family, is_binary: bool, shrinkage: Shrinkage | None, width: int) -> None:
    data, theta = _Data(width), pm.Flat("theta", shape=width)
    sigma, logp, precision = pt.ones(()), -0.5 * pt.sum(data["spare"] * theta**2), data["precision"]
    if family.is_gaussian:
        log_sigma = data["log_sigma_sd"] * pm.Flat("sigma_z")
        sigma = data["sigma_hat"] * pt.exp(log_sigma)
        logp += (data["flat_count"] - data["n_obs"]) * log_sigma
    extras = []
    if shrinkage:
        shrunk, n_obs = data["shrunk"], None if isinstance(shrinkage, R2D2) else data["n_obs"]
        variances, *shared = shrinkage_scales("b", shrinkage, n_obs, shrunk, shape=width)
        own = 1 / (family.latent_scale**2 * variances)
        precision = precision + shrunk * own
        # Non-centred where the prior dominates a coefficient, centred where the data do.
        total = precision + data["information"]
        move = sigma * theta / pt.sqrt(total) - data["centre"] * precision / total
        logp += 0.5 * pt.sum(shrunk * pt.log(own / total))
        extras = [variances, pt.stack(shared)]
    else:
        move = sigma * pt.dot(theta, data["root"])
    beta, shift = data["centre"] + move, pt.dot(move, data["Z"])
    logp -= 0.5 * pt.sum(precision * (beta / sigma) ** 2)
    pm.Potential("logp", logp + pt.sum(_log_likelihood(family, is_binary, data, shift, sigma)))
    pm.Deterministic("output", pt.concatenate([beta, sigma[None], *extras]))


def _log_likelihood(family: Family, is_binary: bool, data: _Data, shift: Any, sigma: Any) -> Any:
    """Without the constants and checks of PyMC's distributions, which would triple the cost."""
    y, eta = data["y"], data["start"] + shift
    if family.is_gaussian:
        return -0.5 * ((y - data["start"] - shift) / sigma) ** 2
    if family.name == "poisson":
        return y * shift - pt.exp(eta)
    if family.link == "logit":
        return y * shift - data["trials"] * pt.softplus(eta)
    if is_binary:
        return log_probit((2 * y - 1) * eta)
    return y * log_probit(eta) + (data["trials"] - y) * log_probit(-eta)
