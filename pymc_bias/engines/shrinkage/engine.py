"""R2D2 and horseshoe priors, which are normal priors once their scales are given.

Each reported model gets its own chains. A step's candidates share the current model's draws of
the scales, extended by the prior and reweighted by each candidate's evidence.
"""

from collections.abc import Callable, Iterator

import numpy as np

from pymc_bias.common.convergence import largest_r_hat
from pymc_bias.common.limits import check_draw_matrix, check_size
from pymc_bias.common.pareto import psis_loo
from pymc_bias.common.priors import R2D2, Shrinkage
from pymc_bias.common.regression import Regression
from pymc_bias.common.scales import ScaleDraws, mixture_elpd
from pymc_bias.engines.conjugate.engine import exact_fit_error
from pymc_bias.engines.laplace.glm import Glm
from pymc_bias.engines.posteriors import Draws
from pymc_bias.engines.protocol import Context, Diagnostics, Fit, Scores, Terms
from pymc_bias.engines.regression import RegressionEngine, fit_in_name_order
from pymc_bias.engines.shrinkage.kernel import run_chain
from pymc_bias.engines.shrinkage.ridge import Ridge
from pymc_bias.families import GAUSSIAN, Family

MAX_SHRUNK_COLUMNS = 500
"""A sweep of the sampler costs the cube of this."""
_CHAINS, _WARM_UP, _DRAWS = 4, 100, 250
"""The scales mix within a few sweeps, so this leaves an elpd within about 0.2."""

Conditional = tuple[np.ndarray, np.ndarray]
_RANKING_VALUES, _RANKING_DRAWS = 25_600, (32, 200)
"""Draws × rows for ranking, and the range of draws. More rows pin the scales down with fewer."""
_EXACT_FIT = 1e-12
"""The smallest share of the sum of squares that inner products resolve."""


class _ShrinkageEngine(RegressionEngine):
    ranking_draws: int

    def __init__(
        self, data: Regression, family: Family, prior: Shrinkage, context: Context
    ) -> None:
        super().__init__(data, family)
        self._prior, self._context = prior, context
        self._latest: dict[Terms, Fit] = {}

    def accept(self, terms: Terms) -> Fit:
        remedy = "Use prior='normal', or fewer terms."
        check_size(
            "Columns under a shrinkage prior",
            len(self.layout.columns(terms)),
            MAX_SHRUNK_COLUMNS,
            remedy,
        )
        if terms not in self._latest:
            self._latest = {terms: fit_in_name_order(self._fit, self.layout, terms)}
        return self._latest[terms]

    def score_independent(self, current: Terms, candidates: np.ndarray) -> Scores:
        rng, values = self._rng(current, "candidates"), np.empty(len(candidates))
        scales = self.accept(current).posterior.draw(self.ranking_draws, rng).scales
        scales = scales or ScaleDraws.from_prior(self._prior, self.data.n, self.ranking_draws, rng)
        for places, columns in self.by_width(candidates):
            extended = scales.extended(self._prior, columns.shape[1], rng)
            values[places] = mixture_elpd(
                self._conditionals(current, columns, scales.variances, extended)
            )
        failed = candidates[np.isnan(values)].tolist()
        return Scores(values, failures=dict.fromkeys(failed, "its LOO is not finite"))

    def _rng(self, terms: Terms, purpose: str) -> np.random.Generator:
        return np.random.default_rng(self._context.seed_for([purpose, *self.layout.names(terms)]))

    def _fit(self, terms: Terms) -> Fit:
        raise NotImplementedError

    def _conditionals(
        self, current: Terms, columns: np.ndarray, before: np.ndarray, after: np.ndarray
    ) -> Iterator[Conditional]:
        """For each draw of the variances, the candidates' log weights and pointwise LOO."""
        raise NotImplementedError


class GaussianShrinkageEngine(_ShrinkageEngine):
    """Given the scales the model is conjugate, so only they are sampled."""

    def __init__(self, data: Regression, prior: Shrinkage, context: Context) -> None:
        super().__init__(data, GAUSSIAN, prior, context)
        check_draw_matrix(_CHAINS * _DRAWS, data.n, "With so many rows, use prior='normal'.")
        self.ranking_draws = int(np.clip(_RANKING_VALUES // data.n, *_RANKING_DRAWS))
        y = data.rows.y - data.rows.offset
        self._centre = y.mean() if self.layout.is_intercept.any() else 0.0
        self._y = y - self._centre

    def _conditionals(
        self, current: Terms, columns: np.ndarray, before: np.ndarray, after: np.ndarray
    ) -> Iterator[Conditional]:
        Z, blocks, known = self.Z[self.layout.columns(current)], self.Z[columns], before.shape[1]
        gram = Z @ Z.T
        for old, new in zip(before, after, strict=True):
            baseline = Ridge(Z, gram, self._y, self.precision(current, 1 / old)).log_evidence
            ridge = Ridge(Z, gram, self._y, self.precision(current, 1 / new[:known]))
            evidence, pointwise = ridge.try_blocks(blocks, 1 / new[known:])
            yield evidence - baseline, pointwise

    def _fit(self, terms: Terms) -> Fit:
        columns, rng = self.layout.columns(terms), self._rng(terms, "fit")
        Z, is_intercept = self.Z[columns], self.layout.is_intercept[columns]
        if len(Z) < self.data.n - 1:
            residual = self._y - self._y @ (basis := self.basis(Z)).T @ basis
            if residual @ residual <= _EXACT_FIT * (self._y @ self._y):
                raise exact_fit_error(self.layout.names(terms))
        gram, count = Z @ Z.T, _CHAINS * _DRAWS
        scales = self._sample_scales(Z[~is_intercept], self.data.n - int(is_intercept.sum()), rng)
        beta, sigma, given = (
            np.empty((count, len(Z))),
            np.empty(count),
            np.empty((count, len(self._y))),
        )
        for draw, variances in enumerate(scales.variances):
            ridge = Ridge(Z, gram, self._y, self.precision(terms, 1 / variances))
            sigma[draw], given[draw] = np.sqrt(ridge.rss / rng.chisquare(ridge.dof)), ridge.loo()
            beta[draw] = ridge.mean + sigma[draw] * rng.standard_normal(len(Z)) @ ridge.root
        beta[:, is_intercept] += self._centre
        pointwise, pareto_k = psis_loo(np.ascontiguousarray(given.T))
        r_hat = largest_r_hat(np.column_stack([beta, sigma]).reshape(_CHAINS, _DRAWS, -1))
        return Fit(
            pointwise,
            Draws(GAUSSIAN, beta, sigma, scales if scales.variances.size else None),
            "exact LOO given the prior's scales, averaged over them by PSIS",
            self._prior,
            pareto_k,
            Diagnostics(float(pareto_k.max()), 0, r_hat),
        )

    def _sample_scales(self, slopes: np.ndarray, dof: int, rng: np.random.Generator) -> ScaleDraws:
        prior, stacked = self._prior, np.vstack([slopes, self._y])
        if isinstance(prior, R2D2):
            shapes = np.array([*prior.beta_shapes, prior.concentration], dtype=float)
        else:
            shapes = np.array([2 * np.log(prior.global_scale(self.data.n)), *prior.slab_shapes])
        gram, out = stacked @ stacked.T, np.ones((_CHAINS * _DRAWS, len(slopes) + 2))
        for chain in np.split(out, _CHAINS) if len(slopes) else []:
            run_chain(gram, dof, isinstance(prior, R2D2), shapes, _WARM_UP, rng, chain)
        return ScaleDraws(out[:, :-2], out[:, -2], out[:, -1])


class GlmShrinkageEngine(_ShrinkageEngine):
    """Ranks by Laplace LOO given the scales; `sample` fits each reported model by NUTS."""

    ranking_draws = 40

    def __init__(
        self,
        data: Regression,
        family: Family,
        prior: Shrinkage,
        context: Context,
        sample: Callable[[Terms], Fit],
    ) -> None:
        super().__init__(data, family, prior, context)
        self._glm, self._sample = Glm(family, data.rows), sample
        self._constant = self._glm.family.log_constant(data.rows)

    def _fit(self, terms: Terms) -> Fit:
        return self._sample(terms)

    def _conditionals(
        self, current: Terms, columns: np.ndarray, before: np.ndarray, after: np.ndarray
    ) -> Iterator[Conditional]:
        Z, known = self.Z[self.layout.columns(current)], before.shape[1]
        own, unit = self.layout.columns(current), self.family.latent_scale**-2
        for old, new in zip(unit / before, unit / after, strict=True):
            shared = self.precision(current, old)
            mode = self._glm.mode(Z, shared)
            baseline = mode.log_posterior + np.log(mode.root.diagonal() * np.sqrt(shared)).sum()
            precision = np.append(self.precision(current, new[:known]), new[known:])
            _, evidence, pointwise = self._glm.fit_candidates(
                self.Z, own, columns, precision, mode, loo=True
            )
            yield evidence - baseline, pointwise + self._constant
