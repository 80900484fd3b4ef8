"""Normal approximations to a GLM's posterior under independent normal priors."""

from dataclasses import dataclass, replace

import numpy as np

from pymc_bias.common.compiled import in_threads
from pymc_bias.common.floats import TINY
from pymc_bias.common.rank import inverse_root
from pymc_bias.common.rows import Rows
from pymc_bias.engines.laplace import kernel
from pymc_bias.engines.posteriors import NormalApproximation
from pymc_bias.families.base import Family, GlmFamily
from pymc_bias.families.kernel import SMALLEST_ETA_VARIANCE

_LONGEST_STEP = 4.0
"""In η. A longer one could overflow an exponential, from which Newton's method returns slowly."""
_EP_ITERATIONS = 150
"""A fit that needs more is reported as not converged."""
_EP_TOLERANCE = 1e-4
"""In posterior standard deviations; it moves an elpd by under 0.01."""
_MODE_TOLERANCE = 1e-12
"""Twice the log posterior that a reported mode may lack, which is near rounding."""
_ETA_ROUNDING = 1e-14
"""Relative. Huge counts that the model misses have slopes so steep that it shows."""
_FIRST_DAMPING, _DAMPING_DECAY, _LEAST_DAMPING = 0.9, 0.7, 0.2
"""Parallel updates can overshoot, so the step shrinks whenever the miss grows, but never stalls."""


@dataclass(frozen=True, eq=False)
class Mode:
    """`sites` holds each row's η, log-likelihood, slope and minus its curvature."""

    beta: np.ndarray
    root: np.ndarray
    sites: np.ndarray
    log_posterior: float


@dataclass(frozen=True, eq=False)
class Propagated:
    """The result of expectation propagation, and the Laplace elpd that it started from."""

    posterior: NormalApproximation
    pointwise: np.ndarray
    laplace_elpd: float
    converged: bool


class Glm:
    """A likelihood on fixed rows."""

    def __init__(self, family: Family, rows: Rows) -> None:
        assert isinstance(family, GlmFamily)
        self.family, self.rows = family, rows
        self.density, self.inputs = family.kernel_inputs(rows)

    def mode(self, Z: np.ndarray, precision: np.ndarray, start: np.ndarray | None = None) -> Mode:
        beta = self._cold_start(Z, precision) if start is None else start.copy()
        sites, root, value = kernel.find_mode(
            self.density, Z, self.inputs, precision, beta, _MODE_TOLERANCE
        )
        return Mode(beta, root, sites, value)

    def fit_candidates(
        self,
        Z: np.ndarray,
        shared: list[int],
        added: np.ndarray,
        precision: np.ndarray,
        start: Mode,
        loo: bool,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each row of `added` columns: the log posterior's peak, log evidence and Laplace LOO.

        `start` is a fit of the `shared` columns. No result has the likelihood's constant.
        """
        count = len(added)
        columns = np.hstack([np.tile(np.array(shared, dtype=int), (count, 1)), added])
        betas = _first_steps(Z[shared], Z[added], precision, start)
        totals, pointwise = np.empty((count, 2)), np.empty((count, len(self.rows) if loo else 0))

        def fit_part(part: slice) -> None:
            results = betas[part], totals[part], pointwise[part]
            kernel.fit_candidates(self.density, Z, self.inputs, columns[part], precision, *results)

        in_threads(fit_part, count, count * len(self.rows) * (60 + len(precision) ** 2 / 8))
        return totals[:, 0], totals.sum(axis=1) + np.log(precision).sum() / 2, pointwise

    def fit_responses(
        self, Z: np.ndarray, responses: np.ndarray, precision: np.ndarray, betas: np.ndarray
    ) -> None:
        """Move each row of `betas` to the mode for that row of `responses`."""

        def fit_part(part: slice) -> None:
            own = (replace(self.rows, y=y) for y in responses[part])
            inputs = np.array([self.family.kernel_inputs(rows)[1] for rows in own])
            kernel.fit_responses(self.density, Z, inputs, precision, betas[part])

        in_threads(fit_part, len(betas), responses.size * (100 + len(Z) ** 2 / 4))

    def propagate(self, Z: np.ndarray, precision: np.ndarray, mode: Mode) -> Propagated:
        """Parallel, damped expectation propagation; the cavities give LOO for free."""
        offset, laplace = self.rows.offset, np.empty(len(self.rows))
        kernel.laplace_loo(Z, mode.sites, mode.root, laplace)
        weight = mode.sites[3]
        shift = weight * (mode.sites[0] - offset) + mode.sites[2]
        tolerance = max(_EP_TOLERANCE, _ETA_ROUNDING * np.abs(mode.sites[0] * mode.sites[2]).max())
        damping, last_miss = _FIRST_DAMPING, np.inf
        for _ in range(_EP_ITERATIONS):
            root = inverse_root(Z * weight @ Z.T, precision)
            beta, spread = root.T @ (root @ (Z @ shift)), root @ Z
            mean, variance = (
                beta @ Z,
                np.maximum(np.einsum("ij,ij->j", spread, spread), SMALLEST_ETA_VARIANCE),
            )
            kept = np.maximum(1 - weight * variance, kernel.SMALLEST_KEPT)
            cavity = (mean - variance * shift) / kept, variance / kept
            moments = self.family.tilted_moments(self.rows, cavity[0] + offset, cavity[1])
            tilted_mean = moments[1] - offset
            miss = np.max(
                abs(tilted_mean - mean) / np.sqrt(variance) + abs(moments[2] / variance - 1)
            )
            if not miss > tolerance:
                break
            if miss > last_miss:
                damping = max(damping * _DAMPING_DECAY, _LEAST_DAMPING)
            last_miss = miss
            weight = np.maximum(weight + damping * (1 / moments[2] - 1 / variance), 0)
            shift = shift + damping * (tilted_mean / moments[2] - mean / variance)
        return Propagated(
            NormalApproximation(self.family, beta, root),
            moments[0],
            float(np.sum(laplace + self.family.log_constant(self.rows))),
            bool(miss <= tolerance),
        )

    def _cold_start(self, Z: np.ndarray, precision: np.ndarray) -> np.ndarray:
        """Least squares on the rows' own peaks keeps a large rate or offset from overflowing."""
        rough = self.family.rough_predictor(self.rows)
        if np.abs(rough - self.rows.offset).max() < _LONGEST_STEP:
            return np.zeros(len(Z))
        weighted = Z * self.family.derivatives(self.rows, rough).weight
        root = inverse_root(weighted @ Z.T, precision)
        return root.T @ (root @ (weighted @ (rough - self.rows.offset)))


def _first_steps(
    Z: np.ndarray, blocks: np.ndarray, precision: np.ndarray, start: Mode
) -> np.ndarray:
    """Every candidate's first Newton step at once. For a weak one it is also the last."""
    slope, weight, known = start.sites[2], start.sites[3], len(Z)
    root = inverse_root(Z * weight @ Z.T, precision[:known])
    own_slope, weighted = root @ (Z @ slope - precision[:known] * start.beta), blocks * weight
    cross = (weighted.reshape(-1, len(weight)) @ Z.T @ root.T).reshape(*blocks.shape[:2], known)
    schur = weighted @ blocks.mT * (1 + 1e-10) - cross @ cross.mT + np.diag(precision[known:])
    new = np.linalg.solve(schur, (blocks @ slope - cross @ own_slope)[..., None])[..., 0]
    reach = np.vecdot(np.abs(new), np.abs(blocks).max(axis=2))
    new *= np.minimum(1, _LONGEST_STEP / np.maximum(reach, TINY))[:, None]
    return np.hstack([start.beta + (own_slope - np.einsum("ka,kad->kd", new, cross)) @ root, new])
