"""Posteriors of standardised coefficients. Each predicts from columns × rows arrays `Z`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from pymc_bias.common.pareto import log_mean_exp
from pymc_bias.common.regression import Regression
from pymc_bias.common.scales import ScaleDraws
from pymc_bias.engines.conjugate.student_loo import log_constant
from pymc_bias.families.base import Family

Prediction = tuple[np.ndarray, np.ndarray, np.ndarray]
"""The mean, the quantiles of the mean, and the quantiles of a new observation."""

_PREDICTIVE_DRAWS = 4000


def row_blocks(n: int, draws: int) -> list[slice]:
    """Slices that keep a draws × rows array small."""
    size = max(1_000_000 // draws, 1)
    return [slice(start, start + size) for start in range(0, max(n, 1), size)]


@dataclass(frozen=True, eq=False)
class Draws:
    """Equally weighted draws: `beta` is draws × columns; `sigma` is for Gaussian models."""

    family: Family
    beta: np.ndarray
    sigma: np.ndarray | None = None
    scales: ScaleDraws | None = None

    def draw(self, count: int, rng: np.random.Generator) -> "Draws":
        """Evenly spaced draws, in order; never more than there are."""
        chosen = np.linspace(0, len(self.beta), min(count, len(self.beta)), endpoint=False)
        rows = chosen.astype(int)
        sigma = None if self.sigma is None else self.sigma[rows]
        return Draws(self.family, self.beta[rows], sigma, self.scales and self.scales.take(rows))

    def summarise(self, to_raw: np.ndarray, probs: np.ndarray) -> Prediction:
        raw = self.beta @ to_raw
        return raw.mean(axis=0), raw.std(axis=0), np.quantile(raw, probs, axis=0)

    def log_likelihood(
        self, Z: np.ndarray, data: Regression, rows: slice = slice(None)
    ) -> np.ndarray:
        eta = self.beta @ Z[:, rows]
        eta += data.offset[rows]
        return self.family.log_likelihood(data.y[rows], eta, data.trials[rows], self._sigma)

    def log_predictive(self, Z: np.ndarray, data: Regression) -> np.ndarray:
        blocks = row_blocks(data.n, len(self.beta))
        return np.concatenate([log_mean_exp(self.log_likelihood(Z, data, b)) for b in blocks])

    def predict(self, Z: np.ndarray, data: Regression, probs: np.ndarray) -> Prediction:
        return _predict_from_draws([(self, Z, data)], probs)

    def simulate(
        self, Z: np.ndarray, data: Regression, rows: slice, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draws × rows of the mean and of a new observation."""
        eta, trials = self.beta @ Z[:, rows] + data.offset[rows], data.trials[rows]
        return self.family.mean(eta) * trials, self.family.sample(eta, trials, self._sigma, rng)

    @property
    def _sigma(self) -> np.ndarray | None:
        return None if self.sigma is None else self.sigma[:, None]


@dataclass(frozen=True, eq=False)
class Conjugate:
    """β | σ ~ normal(mean, σ² rootᵀ root) and σ² ~ rss / χ²(dof)."""

    family: Family
    mean: np.ndarray
    root: np.ndarray
    rss: float
    dof: int

    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        sigma = np.sqrt(self.rss / rng.chisquare(self.dof, count))
        noise = rng.standard_normal((count, len(self.root))) @ self.root
        return Draws(self.family, self.mean + sigma[:, None] * noise, sigma)

    def summarise(self, to_raw: np.ndarray, probs: np.ndarray) -> Prediction:
        mean, spread = self.mean @ to_raw, np.sqrt(_variance(self.root, to_raw))
        sd = spread * np.sqrt(self.rss / (self.dof - 2) if self.dof > 2 else np.inf)
        return mean, sd, mean + self._quantiles(probs) * spread

    def log_predictive(self, Z: np.ndarray, data: Regression) -> np.ndarray:
        error = data.y - data.offset - self.mean @ Z
        width = self.rss * (1 + _variance(self.root, Z))
        kernel = np.log(width) + (self.dof + 1) * np.log1p(error**2 / width)
        return log_constant(self.dof + 1) - kernel / 2

    def predict(self, Z: np.ndarray, data: Regression, probs: np.ndarray) -> Prediction:
        mean, leverage = self.mean @ Z + data.offset, _variance(self.root, Z)
        quantiles = self._quantiles(probs)
        return mean, mean + quantiles * np.sqrt(leverage), mean + quantiles * np.sqrt(1 + leverage)

    def _quantiles(self, probs: np.ndarray) -> np.ndarray:
        return special.stdtrit(self.dof, probs)[:, None] * np.sqrt(self.rss / self.dof)


@dataclass(frozen=True, eq=False)
class NormalApproximation:
    """β ~ normal(mean, rootᵀ root), for a binomial or Poisson model."""

    family: Family
    mean: np.ndarray
    root: np.ndarray

    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        noise = rng.standard_normal((count, len(self.root)))
        return Draws(self.family, self.mean + noise @ self.root)

    def summarise(self, to_raw: np.ndarray, probs: np.ndarray) -> Prediction:
        mean, sd = self.mean @ to_raw, np.sqrt(_variance(self.root, to_raw))
        return mean, sd, mean + special.ndtri(probs)[:, None] * sd

    def log_predictive(self, Z: np.ndarray, data: Regression) -> np.ndarray:
        eta, variance = self.mean @ Z + data.offset, _variance(self.root, Z)
        return self._log_average(data.y, data.trials, eta, variance)

    def predict(self, Z: np.ndarray, data: Regression, probs: np.ndarray) -> Prediction:
        eta, sd = self.mean @ Z + data.offset, np.sqrt(_variance(self.root, Z))
        is_poisson, one = self.family.name == "poisson", np.ones(data.n)
        log_mean = eta + sd**2 / 2 if is_poisson else self._log_average(one, one, eta, sd**2)
        mean = np.exp(log_mean) * data.trials
        of_mean = self.family.mean(eta + special.ndtri(probs)[:, None] * sd) * data.trials
        if self.family.name == "binomial" and (data.trials == 1).all():
            return mean, of_mean, (probs[:, None] > 1 - mean).astype(float)
        draws = self.draw(_PREDICTIVE_DRAWS, np.random.default_rng(0))
        return mean, of_mean, draws.predict(Z, data, probs)[2]

    def _log_average(
        self, y: np.ndarray, trials: np.ndarray, eta: np.ndarray, variance: np.ndarray
    ) -> np.ndarray:
        from pymc_bias.engines.laplace.kernel import LINKS, tilted_moments

        moments = tilted_moments(LINKS[self.family.link], y, trials, eta, variance)
        return moments[0] + self.family.log_constant(y, trials)


@dataclass(frozen=True, eq=False)
class KeptDraws:
    """The posterior of a user's own model.

    Attributes:
        posterior: An xarray dataset.
        signature: The first draw's pointwise log-likelihood, by which the model is known again.
        observed: The response, where it is one number a row on the scale of the predicted mean.
    """

    posterior: Any
    signature: np.ndarray
    p_loo: float
    observed: np.ndarray | None = None


Posterior = Draws | Conjugate | NormalApproximation


def mixture_prediction(
    members: Sequence[tuple[Posterior, np.ndarray, Regression]],
    shares: np.ndarray,
    probs: np.ndarray,
) -> Prediction:
    """The mean is exact; the intervals come from draws of each member in proportion."""
    rng = np.random.default_rng(0)
    limits = [
        len(p.beta) / share
        for (p, *_), share in zip(members, shares, strict=True)
        if isinstance(p, Draws)
    ]
    counts = np.round(shares * min([_PREDICTIVE_DRAWS, *limits])).astype(int)
    drawn = [
        (p.draw(count, rng), Z, data)
        for (p, Z, data), count in zip(members, counts, strict=True)
        if count
    ]
    mean = shares @ [posterior.predict(Z, data, probs)[0] for posterior, Z, data in members]
    return mean, *_predict_from_draws(drawn, probs)[1:]


def _predict_from_draws(
    members: Sequence[tuple[Draws, np.ndarray, Regression]], probs: np.ndarray
) -> Prediction:
    rng, parts = np.random.default_rng(0), []
    for rows in row_blocks(members[0][2].n, sum(len(draws.beta) for draws, *_ in members)):
        means, outcomes = np.hstack(
            [draws.simulate(Z, data, rows, rng) for draws, Z, data in members]
        )
        of_outcome = np.quantile(outcomes, probs, axis=0, method="inverted_cdf")
        parts.append(np.vstack([means.mean(axis=0), np.quantile(means, probs, axis=0), of_outcome]))
    joined = np.hstack(parts)
    return joined[0], joined[1 : 1 + len(probs)], joined[1 + len(probs) :]


def _variance(root: np.ndarray, Z: np.ndarray) -> np.ndarray:
    spread = root @ Z
    return np.einsum("ij,ij->j", spread, spread)
