"""The average projected onto some terms: estimates that allow for how the terms were chosen."""

from dataclasses import replace

import numpy as np

from pymc_bias.averaging.average import Average
from pymc_bias.common.rank import inverse_root
from pymc_bias.common.regression import Regression, Terms
from pymc_bias.engines.laplace.glm import Glm
from pymc_bias.engines.posteriors import Conjugate, NormalApproximation, Posterior, row_blocks
from pymc_bias.engines.protocol import Projected
from pymc_bias.engines.regression import RegressionEngine

_SPREAD_DRAWS = 50
"""Enough for the total variance of the fitted means, which is a small share of σ²."""


class Projector:
    """Projects onto one set of terms after another; a set that extends the last costs O(n·p)."""

    def __init__(self, average: Average, data: Regression) -> None:
        draws, rows = average.draws, data.rows
        self._columns, self._family = RegressionEngine(data, draws.family), draws.family
        self._Z = self._columns.standardiser.apply(data.X, average.terms)
        self._place = {column: j for j, column in enumerate(data.layout.columns(average.terms))}
        self._mean = draws.beta.mean(axis=0)
        self._deviations = draws.beta - self._mean
        self._eta = self._mean @ self._Z + rows.offset
        self._target = replace(rows, y=self._family.mean(self._eta) * rows.trials)
        self._weights = self._family.derivatives(self._target, self._eta).weight
        self._variance = 1.0 if draws.sigma is None else float(np.mean(draws.sigma**2))
        # Holds a coefficient at its own average where the chosen columns leave it free.
        self._ridge = 1 / (self._family.slope_scale**2 + np.median(average.tau) ** 2)
        self._some = slice(None, None, max(len(draws.beta) // _SPREAD_DRAWS, 1))
        some = self._deviations[self._some]
        self._spread = sum(
            np.mean((some @ self._Z[:, block]) ** 2, axis=0) @ self._weights[block]
            for block in row_blocks(data.n, len(some))
        )
        self._forget()

    def project(self, terms: Terms) -> Projected:
        if terms[: len(self._terms)] != self._terms:
            self._forget()
        for term in terms[len(self._terms) :]:
            self._add(term)
        Z, rows = self._chosen, self._target
        ridge = np.full(len(Z), self._ridge)
        root = inverse_root(self._gram, ridge)
        rest = replace(rows, offset=rows.offset + self._own_mean @ Z)
        if self._family.has_sigma:
            shift = root.T @ (root @ (Z @ (rows.y - rest.offset)))
            missed = np.sum((rows.y - rest.offset - shift @ Z) ** 2)
            lost, own_root = missed / len(rows), root
        else:
            glm = Glm(self._family, rest)
            mode = glm.mode(Z, ridge)
            shift, own_root = mode.beta, mode.root
            peak = self._family.log_density(rows, self._eta.copy(), None)
            missed = 2 * np.sum(peak - glm.family.log_constant(rows) - mode.sites[1])
            lost = np.sum(mode.sites[2] ** 2) / mode.sites[3].sum()
        kept = np.mean(np.sum((root @ self._crosses[:, self._some]) ** 2, axis=0))
        lost += max(self._spread - kept, 0) / self._weights.sum()
        variances, axes = np.linalg.eigh(own_root @ self._cross_covariance @ own_root.T)
        # Other rows would give another projection, by as much as the terms leave unexplained.
        spread = (axes * np.sqrt(np.maximum(variances, 0) + lost)).T @ own_root
        posterior = self._posterior(self._own_mean + shift, spread, lost)
        return Projected(posterior, missed / 2 / self._variance)

    def _posterior(self, mean: np.ndarray, root: np.ndarray, lost: float) -> Posterior:
        """With the covariance rootᵀ root; what the terms have `lost` is added to σ²."""
        if not self._family.has_sigma:
            return NormalApproximation(self._family, mean, root)  # type: ignore[arg-type]
        dof, variance = max(len(self._eta) - 1, 3), self._variance + lost
        return Conjugate(self._family, mean, root / np.sqrt(variance), variance * (dof - 2), dof)

    def _forget(self) -> None:
        self._terms: Terms = ()
        self._chosen, self._own_mean = np.empty((0, len(self._eta))), np.empty(0)
        self._crosses = np.empty((0, len(self._deviations)))
        self._gram = self._cross_covariance = np.empty((0, 0))

    def _add(self, term: int) -> None:
        """`_crosses` holds each chosen column's inner product with each draw's deviation."""
        added, data, self._terms = [term], self._columns.data, (*self._terms, term)
        new = self._columns.standardiser.apply(data.X, added)
        own = np.zeros((len(new), len(self._mean)))
        for row, column in enumerate(data.layout.columns(added)):
            if column in self._place:
                own[row, self._place[column]] = 1
        weighted = new * self._weights
        crosses = (weighted @ self._Z.T + self._ridge * own) @ self._deviations.T
        self._chosen = np.vstack([self._chosen, new])
        self._own_mean = np.append(self._own_mean, own @ self._mean)
        self._crosses = np.vstack([self._crosses, crosses])
        self._gram = _bordered(self._gram, weighted @ self._chosen.T)
        border = crosses @ self._crosses.T / len(self._deviations)
        self._cross_covariance = _bordered(self._cross_covariance, border)


def _bordered(symmetric: np.ndarray, last_rows: np.ndarray) -> np.ndarray:
    return np.vstack([np.hstack([symmetric, last_rows[:, : len(symmetric)].T]), last_rows])
