"""Priors on the coefficients of standardised columns.

In Gaussian regression every scale is in units of the residual standard deviation σ, the intercept
is flat and p(σ²) ∝ 1/σ².
"""

from dataclasses import dataclass
from typing import Literal

from pymc_bias.common.checks import check_between, check_choice


@dataclass(frozen=True)
class Flat:
    """The noninformative prior p(β, σ²) ∝ 1/σ², for Gaussian regression."""


@dataclass(frozen=True)
class Normal:
    """Independent normal(0, scale) coefficients.

    Attributes:
        scale: The default is 1 for binomial and Poisson models. For Gaussian models it is 10 σ,
            widened tenfold at a time where effects are so much larger than σ that the prior would
            inflate σ. A given scale is never changed.
    """

    scale: float | None = None

    def __post_init__(self) -> None:
        if self.scale is not None:
            check_between("scale", self.scale)


@dataclass(frozen=True, kw_only=True)
class R2D2:
    """A beta prior on R², shared among the coefficients by a Dirichlet (Zhang et al. 2022).

    Attributes:
        mean_r2: Prior mean of R².
        precision: Sum of the beta's two parameters; larger is more certain.
        concentration: Below 1, a few coefficients take most of R².
    """

    mean_r2: float = 0.4
    precision: float = 4.0
    concentration: float = 0.5

    def __post_init__(self) -> None:
        check_between("mean_r2", self.mean_r2, 0, 1)
        check_between("precision", self.precision)
        check_between("concentration", self.concentration)

    @property
    def beta_shapes(self) -> tuple[float, float]:
        """The two parameters of the beta prior on R²."""
        return self.mean_r2 * self.precision, (1 - self.mean_r2) * self.precision


@dataclass(frozen=True, kw_only=True)
class Horseshoe:
    """The regularised horseshoe (Piironen and Vehtari 2017).

    Attributes:
        relevant_share: Prior guess at the share of coefficients that are far from zero. A share,
            unlike a count, is valid for a single predictor.
        slab_scale: Scale of the Student-t that large coefficients follow.
        slab_df: Its degrees of freedom.
    """

    relevant_share: float = 0.25
    slab_scale: float = 2.0
    slab_df: float = 4.0

    def __post_init__(self) -> None:
        check_between("relevant_share", self.relevant_share, 0, 1)
        check_between("slab_scale", self.slab_scale)
        check_between("slab_df", self.slab_df)

    @property
    def slab_shapes(self) -> tuple[float, float]:
        """Shape and rate of the inverse-gamma prior on the slab's variance c²."""
        return self.slab_df / 2, self.slab_df / 2 * self.slab_scale**2

    def global_scale(self, n_obs: float) -> float:
        """Scale of the half-Cauchy prior on the global shrinkage τ."""
        return self.relevant_share / (1 - self.relevant_share) / n_obs**0.5


Shrinkage = R2D2 | Horseshoe
Prior = Flat | Normal | R2D2 | Horseshoe
PriorName = Literal["flat", "normal", "r2d2", "horseshoe"]

_BY_NAME: dict[str, Prior] = {
    "flat": Flat(),
    "normal": Normal(),
    "r2d2": R2D2(),
    "horseshoe": Horseshoe(),
}


def as_prior(prior: str | Prior) -> Prior:
    if isinstance(prior, Prior):
        return prior
    return _BY_NAME[check_choice("prior", prior, _BY_NAME)]
