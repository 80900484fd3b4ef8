"""Draw from the model average: warm a chain up, run several, and check that they agree."""

import math
from dataclasses import dataclass

import numpy as np

from pymc_bias.averaging import kernel
from pymc_bias.averaging.average import Average
from pymc_bias.averaging.huge_effects import hidden_effects, own_variances
from pymc_bias.averaging.subsets import Arranged
from pymc_bias.averaging.sweep import empty_model
from pymc_bias.averaging.target import Likelihood, set_precisions
from pymc_bias.common.convergence import HIGH_R_HAT, largest_r_hat
from pymc_bias.common.limits import MAX_DRAW_VALUES, MAX_MODEL_COLUMNS, check_model_width
from pymc_bias.common.rank import smallest_rss
from pymc_bias.common.regression import Terms
from pymc_bias.engines.conjugate.engine import exact_fit_error
from pymc_bias.engines.laplace.glm import Glm
from pymc_bias.engines.posteriors import Draws
from pymc_bias.engines.regression import RegressionEngine

_WARM_UP = 40
"""Sweeps. A chain starts from a greedy model, so it is near the posterior's bulk already."""
_GROWTH_ROUNDS = 12
_STEADY, _PRECISE, _FEW_COLUMNS = (0.035, 8), (0.01, 32), 20
"""The error that inclusion probabilities should be under, and the most sweeps for each draw that
are spent on it. Sweeps of a Gaussian model with few columns are cheap enough to ask for more."""
_NEGLIGIBLE_MISFIT = 0.1
"""A spread of log-likelihood this small changes an inclusion probability by under 0.02."""


@dataclass
class _Chain:
    """`ties` counts each term's absent parents and present children."""

    is_in: np.ndarray
    ties: np.ndarray
    beta: np.ndarray
    tau: float
    rng: np.random.Generator

    def fork(self, rng: np.random.Generator) -> "_Chain":
        return _Chain(self.is_in.copy(), self.ties.copy(), self.beta.copy(), self.tau, rng)


class Sampler:
    """`columns` holds the standardised data, and a `scale` fixes the prior scale τ."""

    def __init__(self, columns: RegressionEngine, forced: Terms, scale: float | None) -> None:
        self.family, self.rows = columns.family, columns.data.rows
        n, self._level = columns.data.n, 0.0
        if self.family.has_sigma:
            response, weights = self.rows.y - self.rows.offset, np.ones(n)
            # Centring keeps the digits of a response with a huge mean.
            self._level = response.mean() if columns.layout.is_intercept.any() else 0.0
            response = response - self._level
        else:
            self._glm, Z = Glm(self.family, self.rows), columns.Z[columns.layout.columns(forced)]
            start = self._glm.mode(Z, columns.precision(forced, self.family.slope_scale**-2))
            response, weights = start.sites[2:]
        self.terms = Arranged(columns, forced, response)
        self.prior = self.terms.prior(columns, weights.sum(), scale)
        width = len(self.terms.Z)
        check_model_width(int(self.terms.starts[self.terms.forced]))
        self._capacity = min(width, MAX_MODEL_COLUMNS, MAX_DRAW_VALUES // max(width, 1))
        dof = (n - self.terms.has_intercept) * self.family.has_sigma
        self.likelihood = Likelihood(dof, 0, np.empty((3, 0)), response, response)

    def sample(self, draws: int, chains: int, seed: int, *, may_extend: bool) -> Average:
        """`draws` in each chain. With `may_extend`, chains that disagree run for longer."""
        rngs = np.random.default_rng(seed).spawn(chains)
        if self.family.has_sigma:
            self.products = self.terms.products(
                np.ones(len(self.rows)), self.likelihood.centre, draws * chains
            )
            states = self._gaussian_starts(rngs)
        else:
            first = self._fit_stand_in(self._start(rngs[0]), draws * chains)
            states = [first.fork(rng) for rng in rngs]
        average = self._draw(states, draws, 1)
        is_cheap = self.family.has_sigma and len(self.terms.Z) <= _FEW_COLUMNS
        goal, longest = _PRECISE if is_cheap else _STEADY
        # The error falls as the root of the sweeps; the 2 allows for the error in the error.
        needed = 2 * max(average.largest_se / goal, (average.r_hat - 1) / (HIGH_R_HAT - 1)) ** 2
        if may_extend and needed > 2:
            return self._draw(states, draws, min(math.ceil(needed), longest))
        return average

    def _draw(self, states: list[_Chain], draws: int, thin: int) -> Average:
        for chain in states:
            self._run(chain, 1, thin=_WARM_UP)
        halves = [self._run(chain, draws // 2, thin=thin) for chain in states for _ in range(2)]
        return self._collect(halves, len(states), thin)

    def _start(self, rng: np.random.Generator) -> _Chain:
        is_in = np.arange(len(self.terms.terms)) < self.terms.forced
        tau = max(self.prior.tau_scale, self.prior.smallest_tau)
        ties = np.diff(self.prior.parent_starts)
        return _Chain(is_in, ties, np.zeros(len(self.terms.Z)), tau, rng)

    def _gaussian_starts(self, rngs: list[np.random.Generator]) -> list[_Chain]:
        states = [self._start(rng) for rng in rngs]
        for chain in states:
            self._run(chain, 4, growth=len(chain.is_in))
        if not self.prior.tau_scale:
            return states
        pilot = states[0]
        self._run(pilot, 1, thin=_WARM_UP // 2)
        record = self._run(pilot, _WARM_UP // 2)
        beta, sigma = _dense([record], np.ones(len(pilot.beta), bool)), record.scalars[0].mean()
        beta = beta.mean(axis=0)
        if hidden := hidden_effects(self.terms, self.products, pilot.is_in, sigma):
            pilot.is_in, beta, sigma = hidden
            pilot.ties = self.terms.ties(pilot.is_in)
        own = own_variances(self.terms, beta / sigma)
        if not (hidden or own.any()):
            return states
        self.prior = self.prior._replace(own_variance=np.maximum(self.prior.own_variance, own))
        shared = np.abs(beta[self.prior.own_variance == 0]) / sigma
        pilot.tau = max(self.prior.tau_scale, self.prior.smallest_tau, shared.max(initial=0))
        return [pilot.fork(rng) for rng in rngs]

    def _run(self, chain: _Chain, draws: int, *, thin: int = 1, growth: int = 0) -> kernel.Record:
        record = kernel.Record(
            np.zeros(draws + 1, dtype=np.int64),
            np.empty(draws * self._capacity, dtype=np.int64),
            np.empty(draws * self._capacity),
            np.empty((3, draws)),
            np.zeros(len(chain.is_in)),
        )
        model = empty_model(self.products, self._capacity, chain.beta)
        chain.tau = kernel.run_chain(
            *(self.products, self.likelihood, self.prior, model, chain.is_in, chain.ties),
            *(chain.tau, growth, thin, chain.rng, record),
        )
        return record

    def _fit_stand_in(self, chain: _Chain, sweeps: int) -> _Chain:
        """Find the quadratic that stands in for the likelihood, and whether it needs checking.

        A model first grows a few terms at a time, each time refitted in full, so that no step rests
        on a quadratic that was drawn far away. The final one matches the likelihood's slope and
        curvature on average over the posterior.
        """
        precision, size = np.empty(len(chain.beta)), -1
        for _ in range(_GROWTH_ROUNDS):
            set_precisions(self.prior, chain.tau, precision)
            used = np.repeat(chain.is_in, np.diff(self.terms.starts))
            chain.beta[used] = self._glm.mode(self.terms.Z[used], precision[used]).beta
            if size == (size := int(chain.is_in.sum())):
                break
            self._expand_about(chain.beta[None], 1, is_checked=False)
            self._run(chain, 1, growth=max(size, 4))
        self._expand_about(chain.beta[None], _WARM_UP, is_checked=True)
        self._expand_about(self._some_draws(chain), _WARM_UP, is_checked=True)
        self._expand_about(self._some_draws(chain), sweeps, is_checked=False)
        scout = chain.fork(chain.rng)  # unchecked, it may stray where the chain should not start
        if not self._misfit_spread(self._some_draws(scout)) < _NEGLIGIBLE_MISFIT:
            self.likelihood = self.likelihood._replace(density=self._glm.density)
        return chain

    def _some_draws(self, chain: _Chain) -> np.ndarray:
        return _dense([self._run(chain, _WARM_UP)], np.ones(len(chain.beta), dtype=bool))

    def _expand_about(self, draws: np.ndarray, sweeps: int, *, is_checked: bool) -> None:
        used = draws.any(axis=0)
        Z, totals = self.terms.Z[used], np.zeros((3, len(self.rows)))
        for beta in draws[:, used]:
            eta = beta @ Z
            totals += eta, *self.family.derivatives(self.rows, eta + self.rows.offset)
        centre, slope, weights = totals / len(draws)
        weights = np.maximum(weights, 1e-12)
        self.products = self.terms.products(weights, weights * centre + slope, sweeps)
        density = self._glm.density * is_checked
        self.likelihood = Likelihood(0, density, self._glm.inputs, centre, slope)

    def _misfit_spread(self, draws: np.ndarray) -> float:
        used, misfits = draws.any(axis=0), []
        Z, (*_, centre, slope) = self.terms.Z[used], self.likelihood
        for beta in draws[:, used]:
            shift = (eta := beta @ Z) - centre
            exact = self.family.log_density(self.rows, eta + self.rows.offset, None).sum()
            misfits.append(exact - shift @ (slope - self.products.weights * shift / 2))
        return float(np.std(misfits))

    def _collect(self, halves: list[kernel.Record], chains: int, thin: int) -> Average:
        starts, n = self.terms.starts, len(self.rows)
        is_used = np.zeros(starts[-1], dtype=bool)
        for record in halves:
            is_used[record.columns[: record.ends[-1]]] = True
        beta = _dense(halves, is_used)
        beta[:, : self.terms.has_intercept] += self._level
        terms, beta = self.terms.restored(is_used[starts[:-1]], beta)
        sigma, tau, sizes = np.hstack([record.scalars for record in halves])
        shares = np.zeros((len(halves), len(self.terms.layout.terms)))
        shares[:, self.terms.terms] = [r.inclusion / (thin * r.scalars.shape[1]) for r in halves]
        shares[:, self.terms.terms[: self.terms.forced]] = 1
        inclusion = shares.mean(axis=0)
        if self.family.has_sigma and not sigma.min() ** 2 * n > smallest_rss(self.rows.y):
            raise exact_fit_error(self.terms.layout.names(np.flatnonzero(inclusion > 0.5)))
        watched = np.column_stack([np.log(sigma), np.log(tau), np.sqrt(sizes)])
        return Average(
            terms,
            Draws(self.family, beta, sigma if self.family.has_sigma else None),
            tau,
            chains,
            inclusion,
            shares.std(axis=0, ddof=1) / np.sqrt(len(halves)),
            largest_r_hat((watched - watched[0]).reshape(chains, -1, 3)),
            self.terms.set_aside,
        )


def _dense(records: list[kernel.Record], is_used: np.ndarray) -> np.ndarray:
    """Draws × the used columns."""
    place, parts = np.cumsum(is_used) - 1, []
    for ends, columns, values, *_ in records:
        parts.append(beta := np.zeros((len(ends) - 1, is_used.sum())))
        draw = np.repeat(np.arange(len(beta)), np.diff(ends))
        beta[draw, place[columns[: ends[-1]]]] = values[: ends[-1]]
    return np.vstack(parts)
