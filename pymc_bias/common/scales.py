"""Draws of a shrinkage prior's variances, and LOO averaged over them."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy import special

from pymc_bias.common.floats import LARGEST_EXPONENT, TINY
from pymc_bias.common.priors import R2D2, Shrinkage

SMALLEST_VARIANCE = 1e-9
"""Added to every prior variance, so that rank-one updates keep their digits."""
_R2_MARGIN = 1e-12
"""Keeps the odds of R² positive and finite."""


@dataclass(frozen=True, eq=False)
class ScaleDraws:
    """Prior variances in units of σ², as draws × columns.

    Attributes:
        overall: R2D2's R²/(1 − R²), or the horseshoe's τ².
        slab: The horseshoe's c².
    """

    variances: np.ndarray
    overall: np.ndarray
    slab: np.ndarray

    def take(self, draws: np.ndarray) -> "ScaleDraws":
        return ScaleDraws(self.variances[draws], self.overall[draws], self.slab[draws])

    @classmethod
    def from_prior(
        cls, prior: Shrinkage, n_obs: int, count: int, rng: np.random.Generator
    ) -> "ScaleDraws":
        """For a model with no columns yet."""
        first, second = _stratified(count, 2, rng).T
        if isinstance(prior, R2D2):
            r2 = special.betaincinv(*prior.beta_shapes, first).clip(_R2_MARGIN, 1 - _R2_MARGIN)
            return cls(np.empty((count, 0)), r2 / (1 - r2), np.ones(count))
        shape, rate = prior.slab_shapes
        overall = (prior.global_scale(n_obs) * np.tan(np.pi / 2 * first)) ** 2
        return cls(np.empty((count, 0)), overall, rate / special.gammaincinv(shape, second))

    def extended(self, prior: Shrinkage, width: int, rng: np.random.Generator) -> np.ndarray:
        """Variances with `width` more columns, by a map that carries prior draws to prior draws."""
        count, known = self.variances.shape
        probs = _stratified(count, width, rng)
        if not isinstance(prior, R2D2):
            unbounded = self.overall[:, None] * np.tan(np.pi / 2 * probs) ** 2
            return np.hstack([self.variances, 1 / (1 / unbounded + 1 / self.slab[:, None])])
        new = special.gammaincinv(prior.concentration, probs) + TINY
        old = rng.gamma(known * prior.concentration, size=(count, 1))
        total = old + new.sum(axis=1, keepdims=True)
        variances = np.hstack([self.variances * old, self.overall[:, None] * new]) / total
        return variances + SMALLEST_VARIANCE


def mixture_elpd(conditionals: Iterable[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Each candidate's elpd, from its log weight and pointwise LOO at each draw of the scales.

    A row's LOO density is the weighted harmonic mean of its densities given the scales.
    """
    draws = iter(conditionals)
    top, anchor = next(draws)
    total, inverse = np.ones(len(top)), np.ones(anchor.shape)
    for log_weight, pointwise in draws:
        higher = np.maximum(top, log_weight)
        decay, top = np.exp(top - higher), higher
        total = total * decay + np.exp(log_weight - top)
        inverse *= decay[:, None]
        inverse += np.exp(
            np.minimum(anchor - pointwise + (log_weight - top)[:, None], LARGEST_EXPONENT)
        )
    return np.sum(anchor - np.log(np.maximum(inverse / total[:, None], TINY)), axis=1)


def _stratified(count: int, width: int, rng: np.random.Generator) -> np.ndarray:
    return rng.permuted(np.tile((np.arange(count)[:, None] + 0.5) / count, width), axis=0)
