"""Projection-predictive search: submodels are fitted to a reference model, not to the data."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pymc_bias.common.limits import check_draw_matrix
from pymc_bias.common.pareto import log_mean_exp, smooth_weights
from pymc_bias.common.regression import Regression
from pymc_bias.common.standardise import Standardiser
from pymc_bias.engines.choose import Specification
from pymc_bias.engines.laplace.glm import Glm
from pymc_bias.engines.posteriors import Posterior
from pymc_bias.engines.projection.divergence import RIDGE, Clusters, Predictions, project
from pymc_bias.engines.protocol import Context, Diagnostics, Fit, Scores, Terms
from pymc_bias.engines.regression import RegressionEngine
from pymc_bias.families.base import Family

EVALUATION_DRAWS = 400
"""As in projpred: enough for PSIS, and each one is a fit for every size."""
SEARCH_CLUSTERS = 10
"""Ranking needs only the rough spread of the draws (Piironen, Paasiniemi and Vehtari 2020)."""
_FEWEST_FOLDS, _MOST_FOLDS = 10, 200
"""The usual number, and a bound on the time for a reference with very many parameters."""
METHOD = "projection, scored with the reference model's PSIS weights"


@dataclass(frozen=True, eq=False)
class FoldReference:
    """The reference on one set of rows, and its log predictive density on others."""

    predictions: Predictions
    log_predictive: Callable[[Regression], np.ndarray]
    diagnostics: Diagnostics | None = None
    reweighting_k: float = np.nan


class ProjectionEngine(RegressionEngine):
    reference: FoldReference

    def __init__(
        self, data: Regression, family: Family, reference: FoldReference, context: Context
    ) -> None:
        super().__init__(data, family)
        self.reference, self._is_fold = reference, context.is_fold
        self._clusters = Clusters.of(family, data.rows, reference.predictions, SEARCH_CLUSTERS)

    @cached_property
    def _psis(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The reference's weights as draws × rows, its Pareto k and its pointwise LOO."""
        log_likelihood = self.reference.predictions.log_likelihood(self.family, self.data.rows)
        weights, pareto_k = smooth_weights(-np.ascontiguousarray(log_likelihood.T))
        weights = np.ascontiguousarray(weights.T)
        return weights, pareto_k, log_mean_exp(log_likelihood, weights)

    def score_independent(self, current: Terms, candidates: np.ndarray) -> Scores:
        Z, values = self.Z[self.layout.columns(current)], np.zeros(len(candidates))
        clusters = self._clusters
        if self.family.has_sigma:
            basis, targets = self.basis(Z), clusters.means - self.data.rows.offset
            residuals, remainders = (rows - rows @ basis.T @ basis for rows in (targets, self.Z))
            for places, columns in self.by_width(candidates):
                values[places] = clusters.gaussian_scores(
                    residuals, remainders[columns], self.floor
                )
            return Scores(values)
        known, groups = self.layout.columns(current), list(self.by_width(candidates))
        for share, mean in zip(clusters.shares, clusters.means, strict=True):
            glm = Glm(self.family, replace(self.data.rows, y=mean))
            start = glm.mode(Z, np.full(len(Z), RIDGE))
            for places, added in groups:
                ridge = np.full(len(Z) + added.shape[1], RIDGE)
                peaks = glm.fit_candidates(self.Z, known, added, ridge, start, loo=False)[0]
                values[places] += share * peaks
        failed = candidates[np.isnan(values)].tolist()
        return Scores(values, failures=dict.fromkeys(failed, "its projection did not converge"))

    def accept(self, terms: Terms) -> Fit:
        Z = self.Z[self.layout.columns(terms)]
        draws = project(self.family, Z, self.data.rows, self.reference.predictions)
        if self._is_fold:  # its size comes from the validated curve, so it needs no LOO
            return Fit(blank := np.zeros(self.data.n), draws, METHOD, reference=blank)
        weights, pareto_k, reference_loo = self._psis
        pointwise = log_mean_exp(draws.log_likelihood(Z, self.data.rows), weights)
        sampled = self.reference.diagnostics or Diagnostics(np.nan, 0, np.nan)
        diagnostics = sampled._replace(pareto_k=float(pareto_k.max()))
        return Fit(pointwise, draws, METHOD, None, pareto_k, diagnostics, reference_loo)


@dataclass(frozen=True)
class RefittedReference:
    """Makes an engine whose reference is our own model of all terms, fitted to the rows given."""

    specification: Specification

    def __call__(self, data: Regression, context: Context) -> ProjectionEngine:
        check_projection_size(data.n)
        terms = tuple(range(len(data.layout.terms)))
        fit = self.specification(data, replace(context, is_fold=True)).accept(terms)
        return projection_from(fit.posterior, terms, data, context, fit.diagnostics)


def check_projection_size(n: int) -> None:
    check_draw_matrix(EVALUATION_DRAWS, n, "With so many rows, use method='loo'.")


def projection_from(
    posterior: Posterior,
    terms: Terms,
    data: Regression,
    context: Context,
    diagnostics: Diagnostics | None,
) -> ProjectionEngine:
    """An engine whose reference is this posterior of the standardised columns of `terms`."""
    draws = posterior.draw(EVALUATION_DRAWS, np.random.default_rng(context.seed))
    standardiser = Standardiser.of(data)
    eta = draws.beta @ standardiser.apply(data.X, terms) + data.rows.offset
    reference = FoldReference(
        Predictions(eta, draws.sigma),
        lambda new: draws.log_predictive(standardiser.apply(new.X, terms), new.rows),
        diagnostics,
    )
    return ProjectionEngine(data, posterior.family, reference, context)


@dataclass(frozen=True, eq=False)
class ReweightedReference:
    """Makes an engine from the user's draws, importance-resampled to forget any rows left out.

    Attributes:
        log_likelihood: Draws × all rows.
    """

    family: Family
    predictions: Predictions
    log_likelihood: np.ndarray

    @property
    def safe_fold_count(self) -> int:
        """Reweighting holds only while a fold carries well under one effective parameter."""
        parameters = self.log_likelihood.var(axis=0).sum()
        return int(
            min(max(2 * parameters, _FEWEST_FOLDS), self.log_likelihood.shape[1], _MOST_FOLDS)
        )

    def __call__(self, data: Regression, context: Context) -> ProjectionEngine:
        total, n = self.log_likelihood.shape
        weights, pareto_k = np.full(total, 1 / total), np.nan
        if data.n < n:
            left_out = np.setdiff1d(np.arange(n), data.rows.positions)
            found = smooth_weights(-self.log_likelihood[:, left_out].sum(axis=1)[None])
            weights, pareto_k = found[0][0], float(found[1][0])
        count = min(EVALUATION_DRAWS, total)
        draws = np.cumsum(weights).searchsorted((np.arange(count) + 0.5) / count)
        reference = FoldReference(
            self.predictions.take(draws, data.rows.positions),
            lambda new: log_mean_exp(self.log_likelihood[:, new.rows.positions][draws]),
            reweighting_k=pareto_k,
        )
        return ProjectionEngine(data, self.family, reference, context)
