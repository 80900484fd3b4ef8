"""Project a reference model's predictions onto submodels, minimising KL divergence."""

from dataclasses import dataclass, replace

import numpy as np

from pymc_bias.common.rank import inverse_root
from pymc_bias.common.rows import Rows
from pymc_bias.engines.laplace.glm import Glm
from pymc_bias.engines.posteriors import Draws
from pymc_bias.families.base import Family

RIDGE = 1e-9
"""Keeps the projection unique where columns are dependent."""
_SMALLEST_EIGENVALUE = 1e-12
"""As a share of a term's largest; inner products cannot resolve a smaller one."""
_K_MEANS_ROUNDS = 10
"""Clusters only rank candidates, so they need not converge."""


@dataclass(frozen=True, eq=False)
class Predictions:
    """Draws × rows of a linear predictor, offset included, and draws of a Gaussian model's σ."""

    eta: np.ndarray
    sigma: np.ndarray | None

    def take(
        self, draws: np.ndarray | slice, rows: np.ndarray | slice = slice(None)
    ) -> "Predictions":
        return Predictions(
            self.eta[draws][:, rows], None if self.sigma is None else self.sigma[draws]
        )

    def log_likelihood(self, family: Family, rows: Rows) -> np.ndarray:
        sigma = None if self.sigma is None else self.sigma[:, None]
        return family.log_density(rows, self.eta.copy(), sigma)


def project(family: Family, Z: np.ndarray, rows: Rows, reference: Predictions) -> Draws:
    """The submodel closest to each draw."""
    ridge, target = np.full(len(Z), RIDGE), reference.eta - rows.offset
    if reference.sigma is not None:
        beta = _least_squares(Z, 1.0, target)
        missed = np.subtract(target, beta @ Z, out=target)
        return Draws(
            family, beta, np.sqrt(reference.sigma**2 + np.vecdot(missed, missed) / len(rows))
        )
    means = family.mean(reference.eta) * rows.trials
    glm = Glm(family, replace(rows, y=means.mean(axis=0)))
    centre = glm.mode(Z, ridge)
    beta = centre.beta + _least_squares(Z, centre.sites[3], target - target.mean(axis=0))
    glm.fit_responses(Z, means, ridge, beta)
    return Draws(family, beta)


@dataclass(frozen=True, eq=False)
class Clusters:
    """Each cluster's share of the draws, mean response, and Gaussian predictive variance."""

    shares: np.ndarray
    means: np.ndarray
    variances: np.ndarray

    @classmethod
    def of(cls, family: Family, rows: Rows, reference: Predictions, count: int) -> "Clusters":
        means = family.mean(reference.eta) * rows.trials
        averaging, shares = _k_means(reference.eta, count)
        centres = averaging @ means
        if reference.sigma is None:
            return cls(shares, centres, np.ones(len(shares)))
        spread = means - (averaging.T > 0) @ centres
        return cls(shares, centres, averaging @ (reference.sigma**2 + np.mean(spread**2, axis=1)))

    def gaussian_scores(
        self, residuals: np.ndarray, remainders: np.ndarray, floor: float
    ) -> np.ndarray:
        """Minus the divergence, up to a constant, for candidates × columns × rows."""
        crosses = (remainders.reshape(-1, residuals.shape[1]) @ residuals.T).reshape(
            *remainders.shape[:2], -1
        )
        lengths, axes = np.linalg.eigh(remainders @ remainders.mT)
        is_real = lengths > np.maximum(floor, _SMALLEST_EIGENVALUE * lengths[:, -1:])
        explained = np.sum(
            (axes.mT @ crosses) ** 2 / np.where(is_real, lengths, np.inf)[..., None], axis=1
        )
        n = residuals.shape[1]
        missed = np.maximum(np.vecdot(residuals, residuals) - explained, 0) / n
        return -n / 2 * np.log1p(missed / self.variances) @ self.shares


def _least_squares(Z: np.ndarray, weights: np.ndarray | float, targets: np.ndarray) -> np.ndarray:
    weighted = Z * weights
    root = inverse_root(weighted @ Z.T, np.full(len(Z), RIDGE))
    # Solving for the differences from one draw keeps a large common level out of the rounding.
    solver, first = root.T @ (root @ weighted), targets[0]
    common = solver @ first
    common += solver @ (first - common @ Z)
    return common + (targets - first) @ solver.T


def _k_means(points: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The matrix that averages each cluster's points, and the clusters' shares."""
    centred = points - points.mean(axis=0)
    gram, labels = centred @ centred.T, np.arange(len(points)) % count
    for _ in range(_K_MEANS_ROUNDS):
        members = np.unique(labels)[:, None] == labels
        averaging = members / members.sum(axis=1, keepdims=True)
        closeness = averaging @ gram
        labels = np.argmax(2 * closeness - np.vecdot(closeness, averaging)[:, None], axis=0)
    return averaging, members.mean(axis=1)
