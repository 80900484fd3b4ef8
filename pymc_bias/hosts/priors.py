"""Our priors as PyMC variables."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorLike, TensorVariable

from pymc_bias.common.priors import R2D2, Shrinkage
from pymc_bias.common.scales import ScaleDraws
from pymc_bias.hosts.containers import Variables

_SMALLEST_PRECISION = 1e-30
"""Rounding can put a variance at or past the slab's, which no finite local scale gives."""


def shrinkage_scales(
    name: str,
    prior: Shrinkage,
    n_obs: TensorLike,
    used: TensorLike = 1.0,
    **extent: int | str | None,
) -> tuple[TensorVariable, TensorVariable, TensorVariable]:
    """The fields of `ScaleDraws`. Only the `used` columns share R²; `extent` is shape or dims."""
    if isinstance(prior, R2D2):
        # Not a Beta variable, whose odds overflow where R² is within rounding of 1.
        parts = pm.Gamma(f"{name}_explained_unexplained", prior.beta_shapes, 1, shape=2)
        pm.Deterministic(f"{name}_r2", parts[0] / parts.sum())
        # Normalised gammas are a Dirichlet that also exists for a single column.
        weight = pm.Gamma(f"{name}_weight", prior.concentration, 1, **extent)
        odds = parts[0] / parts[1]
        return odds * weight / pt.sum(used * weight), odds, pt.ones(())
    overall = pm.HalfCauchy(f"{name}_global", prior.global_scale(n_obs)) ** 2
    local = pm.HalfCauchy(f"{name}_local", 1, **extent) ** 2
    slab = pm.InverseGamma(f"{name}_slab", *prior.slab_shapes)
    return 1 / (1 / (overall * local) + 1 / slab), overall, slab


def shrinkage_coefficients(
    name: str, prior: Shrinkage, n_obs: TensorLike, sigma: TensorLike, **extent: int | str | None
) -> TensorVariable:
    """Non-centred coefficients."""
    variances = shrinkage_scales(name, prior, n_obs, **extent)[0]
    return sigma * pt.sqrt(variances) * pm.Normal(f"{name}_unit", 0, 1, **extent)


def shrinkage_values(
    name: str,
    prior: Shrinkage,
    scales: ScaleDraws,
    coefficients: np.ndarray,
    dim: str,
    rng: np.random.Generator,
) -> Variables:
    """Draws of the variables behind `shrinkage_coefficients`; `coefficients` are over σ."""
    variances, overall = scales.variances, scales.overall
    values = {f"{name}_unit": ((dim,), coefficients / np.sqrt(variances))}
    if isinstance(prior, R2D2):
        # The data say nothing about the gammas' totals, so those follow their priors.
        total = rng.gamma(prior.concentration * variances.shape[1], size=(len(overall), 1))
        r2 = overall / (1 + overall)
        parts = np.array([r2, r2 / overall]) * rng.gamma(prior.precision, size=len(r2))
        return values | {
            f"{name}_explained_unexplained": ((f"{name}_explained_unexplained_dim_0",), parts.T),
            f"{name}_r2": ((), r2),
            f"{name}_weight": ((dim,), total * variances / overall[:, None]),
        }
    unbounded = 1 / np.maximum(1 / variances - 1 / scales.slab[:, None], _SMALLEST_PRECISION)
    return values | {
        f"{name}_global": ((), np.sqrt(overall)),
        f"{name}_local": ((dim,), np.sqrt(unbounded / overall[:, None])),
        f"{name}_slab": ((), scales.slab),
    }
