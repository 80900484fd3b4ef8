"""One of our regressions as a PyMC model to carry on with, and draws that fit that model."""

from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorLike, TensorVariable

from pymc_bias.common.priors import Flat, Normal, Prior
from pymc_bias.common.rows import Rows
from pymc_bias.engines.posteriors import Draws
from pymc_bias.families.base import Family
from pymc_bias.hosts.containers import OBSERVED, Variables
from pymc_bias.hosts.priors import shrinkage_coefficients, shrinkage_values

SLOPES = "slopes"


@dataclass(frozen=True, eq=False)
class RegressionModel:
    """Free variables act on standardised columns and response; `beta` is on the user's scale.

    Attributes:
        to_raw: Turns standardised coefficients into `beta`.
        slopes: The columns with a free coefficient, other than the intercept.
        centre, unit: The mean and spread of a Gaussian response; 0 and 1 for other families.
    """

    family: Family
    prior: Prior
    names: list[str]
    to_raw: np.ndarray
    is_intercept: np.ndarray
    slopes: np.ndarray
    centre: float
    unit: float
    n_obs: int

    @property
    def coords(self) -> dict[str, list[str]]:
        return {"coefficient": self.names, "slope": [self.names[j] for j in self.slopes]}

    def build(self, Z: np.ndarray, rows: Rows, labels: np.ndarray | range) -> pm.Model:
        coords = {name: values for name, values in self.coords.items() if len(values)}
        with pm.Model(coords={"obs": labels, **coords}) as model:
            noise: TensorLike = self.family.latent_scale
            sigma = None
            if self.family.has_sigma:
                noise = pt.exp(pm.Flat("log_sigma_z"))
                sigma = pm.Deterministic("sigma", self.unit * noise)
            standardised = pt.zeros(len(self.names))
            if self.is_intercept.any():
                standardised += self.is_intercept * (self.centre + self.unit * self._intercept())
            if len(self.slopes):
                standardised = standardised[self.slopes].set(self.unit * self._slopes(noise))
            eta = pt.as_tensor(rows.offset)
            if self.names:
                pm.Deterministic("beta", pt.dot(standardised, self.to_raw), dims="coefficient")
                eta = eta + pt.dot(standardised, Z)
            outcome = self.family.pymc_distribution(
                eta, pt.as_tensor(rows.trials.astype(int)), sigma
            )
            model.register_rv(outcome, OBSERVED, observed=np.nan_to_num(rows.y), dims=("obs",))
        return model

    def variables(self, draws: Draws, rng: np.random.Generator) -> Variables:
        """Every variable of `build`'s model, so that PyMC can predict from these draws."""
        values: Variables = {"beta": (("coefficient",), draws.beta @ self.to_raw)}
        noise = np.full(len(draws.beta), self.family.latent_scale)
        if draws.sigma is not None:
            noise = draws.sigma / self.unit
            values |= {"sigma": ((), draws.sigma), "log_sigma_z": ((), np.log(noise))}
        if self.is_intercept.any():
            intercept = draws.beta[:, self.is_intercept.argmax()]
            values["intercept_z"] = ((), (intercept - self.centre) / self.unit)
        slopes = draws.beta[:, self.slopes] / self.unit
        if not len(self.slopes):
            return values
        if draws.scales is None or isinstance(self.prior, Flat | Normal):
            return values | {f"{SLOPES}_z": (("slope",), slopes)}
        relative = slopes / noise[:, None]
        return values | shrinkage_values(SLOPES, self.prior, draws.scales, relative, "slope", rng)

    def _intercept(self) -> TensorVariable:
        if np.isinf(self.family.intercept_scale):
            return pm.Flat("intercept_z")
        return pm.Normal("intercept_z", 0, self.family.intercept_scale)

    def _slopes(self, noise: TensorLike) -> TensorVariable:
        if isinstance(self.prior, Flat):
            return pm.Flat(f"{SLOPES}_z", dims="slope")
        if isinstance(self.prior, Normal):
            scale = (noise if self.family.has_sigma else pt.ones(())) * self.prior.scale
            return pm.Normal(f"{SLOPES}_z", 0, scale, dims="slope")
        return shrinkage_coefficients(SLOPES, self.prior, self.n_obs, noise, dims="slope")
