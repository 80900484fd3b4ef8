"""The Markov chain over subsets of terms, their coefficients and their shared prior scale τ.

Terms move by Gibbs steps in a Gaussian regression with the coefficients integrated out. For
another family that regression is a quadratic stand-in for the likelihood. A checked chain then
accepts each move by how much the true likelihood differs from the stand-in, which makes it exact.
"""

import math
from typing import NamedTuple

import numpy as np

from pymc_bias.averaging.sweep import (
    Products,
    Swept,
    cholesky,
    enter,
    leave,
    load,
    rebuild,
    weigh_block,
)
from pymc_bias.common.compiled import compiled_in_place, dot
from pymc_bias.families.kernel import fill_sites

_LARGEST_TAU = 1e13
"""An exact fit would send τ to infinity."""
_FEW_DIGITS = 1e-8
"""Inner products resolve an RSS down to about this share of the total."""


class Subsets(NamedTuple):
    """The prior. The forced terms come first, and the very first column may be the intercept.

    Attributes:
        starts, block_starts, parent_starts: Where each term's columns, inner products and
            `parents` start.
        log_odds: Of one more free term, for each number of them.
        intercept_precision: NaN without an intercept.
        own_variance: Added to τ² for each column; 0 except for forced terms and huge effects.
        tau_scale, smallest_tau: Of τ's prior. A scale of 0 fixes τ.
        is_cauchy: That prior is half-Cauchy, or else half-normal.
    """

    starts: np.ndarray
    block_starts: np.ndarray
    parent_starts: np.ndarray
    parents: np.ndarray
    forced: int
    log_odds: np.ndarray
    intercept_precision: float
    own_variance: np.ndarray
    tau_scale: float
    smallest_tau: float
    is_cauchy: bool


class Likelihood(NamedTuple):
    """What the inner products leave out.

    Attributes:
        dof: With an unknown σ, its degrees of freedom; otherwise 0.
        density, rows: As `GlmFamily.kernel_inputs` gives them. The density is 0 if unchecked.
        centre: The η, less the offset, about which the stand-in is drawn; or with σ, the response.
        slope: The stand-in's slope there.
    """

    dof: int
    density: int
    rows: np.ndarray
    centre: np.ndarray
    slope: np.ndarray


class Record(NamedTuple):
    """One entry for each draw. A draw's coefficients are `values[ends[d]:ends[d + 1]]`.

    Attributes:
        scalars: Rows of σ, τ and the number of free terms.
        inclusion: Each term's probability of being in, summed over the sweeps.
    """

    ends: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    scalars: np.ndarray
    inclusion: np.ndarray


@compiled_in_place
def set_precisions(prior: Subsets, tau: float, precision: np.ndarray) -> None:
    for j in range(len(precision)):
        precision[j] = 1 / (tau * tau + prior.own_variance[j])
    if prior.intercept_precision >= 0:
        precision[0] = prior.intercept_precision


@compiled_in_place
def _fitted(data: Products, model: Swept, out: np.ndarray) -> None:
    for i in range(len(out)):
        out[i] = 0.0
    for k in range(model.size[0]):
        column, beta = data.Z[model.column[k]], model.beta[model.column[k]]
        for i in range(len(out)):
            out[i] += beta * column[i]


@compiled_in_place
def _misfit(data: Products, likelihood: Likelihood, model: Swept) -> float:
    """The true log-likelihood less the stand-in's."""
    if likelihood.density == 0:
        return 0.0
    eta, stand_in = model.by_row[0], 0.0
    _fitted(data, model, eta)
    for i in range(len(eta)):
        shift = eta[i] - likelihood.centre[i]
        stand_in += shift * (likelihood.slope[i] - 0.5 * data.weights[i] * shift)
        eta[i] += likelihood.rows[2, i]
    return fill_sites(likelihood.density, likelihood.rows, model.by_row) - stand_in


@compiled_in_place
def _weigh(
    data: Products,
    prior: Subsets,
    model: Swept,
    dof: int,
    precisions: np.ndarray,
    is_in: np.ndarray,
    out: np.ndarray,
    first: int,
    stop: int,
) -> None:
    """Write the log Bayes factor for having each term from `first` to `stop`."""
    starts, squares, crosses, rss = prior.starts, model.squares, model.crosses, model.squares[-1]
    for term in range(first, stop):
        j, width = starts[term], starts[term + 1] - starts[term]
        precision = precisions[j]
        if width > 1:
            block = data.blocks[prior.block_starts[term] :]
            half_log_det, explained = weigh_block(model, j, width, is_in[term], block, precision)
            occam = 0.5 * width * math.log(precision) - half_log_det
        else:
            if is_in[term]:
                pivot = 1 / model.covariance[model.slot[j], model.slot[j]]
                explained = pivot * model.slopes[model.slot[j], -1] ** 2
            else:
                pivot = max(squares[j], 1e-13 * data.squares[j]) + precision
                explained = crosses[j] ** 2 / pivot
            occam = 0.5 * math.log(precision / pivot)
        if dof == 0:
            out[term] = occam + explained / 2
        elif is_in[term]:
            out[term] = occam + dof / 2 * math.log(1 + explained / rss)
        else:
            out[term] = occam - dof / 2 * math.log(max(1 - explained / rss, 1e-16))
        if not is_in[term] and model.size[0] + width > len(model.column):
            out[term] = -np.inf


@compiled_in_place
def _toggle(
    data: Products,
    prior: Subsets,
    model: Swept,
    precision: np.ndarray,
    is_in: np.ndarray,
    ties: np.ndarray,
    term: int,
    rng: np.random.Generator,
) -> int:
    """Return the change in size. `ties` counts each term's absent parents and present children."""
    for j in range(prior.starts[term], prior.starts[term + 1]):
        if is_in[term]:
            leave(model, j)
        else:
            load(data, model, j)
            enter(model, precision[j], rng.standard_normal())
    change, is_in[term] = -1 if is_in[term] else 1, not is_in[term]
    if len(prior.parents):
        for child in range(len(is_in)):
            for place in range(prior.parent_starts[child], prior.parent_starts[child + 1]):
                ties[prior.parents[place]] += change * (child == term)
                ties[child] -= change * (prior.parents[place] == term)
    return change


@compiled_in_place
def _draw_coefficients(
    data: Products,
    likelihood: Likelihood,
    model: Swept,
    misfit: float,
    rng: np.random.Generator,
) -> tuple[float, float]:
    """An elliptical slice step, or unchecked an exact draw. Returns σ and the new misfit."""
    k, sigma, is_checked = model.size[0], 1.0, likelihood.density != 0
    if likelihood.dof:
        sigma = math.sqrt(model.squares[-1] / (2 * rng.standard_gamma(likelihood.dof / 2)))
    lower, noise, now = model.matrix, model.by_column[0], model.by_column[1]
    cholesky(model.covariance, k, lower)
    for i in range(k):
        noise[i], now[i] = rng.standard_normal(), model.beta[model.column[i]] - model.slopes[i, -1]
    for i in range(k - 1, -1, -1):
        noise[i] = sigma * dot(lower[i, : i + 1], noise)
    level = misfit + math.log(1 - rng.random())
    angle = 2 * math.pi * rng.random()
    low, high = angle - 2 * math.pi, angle
    for _ in range(60):
        for i in range(k):
            move = now[i] * math.cos(angle) + noise[i] * math.sin(angle)
            model.beta[model.column[i]] = model.slopes[i, -1] + (move if is_checked else noise[i])
        misfit = _misfit(data, likelihood, model)
        if misfit >= level:
            break
        low, high = (angle, high) if angle < 0 else (low, angle)
        angle = low + (high - low) * rng.random()
    return sigma, misfit


@compiled_in_place
def _log_prior(prior: Subsets, model: Swept, sigma: float, tau: float) -> float:
    """Of log τ and the slopes."""
    if not prior.smallest_tau <= tau <= _LARGEST_TAU:
        return -np.inf
    ratio, log_tau = (tau / prior.tau_scale) ** 2, math.log(tau)
    total = log_tau - (math.log(1 + ratio) if prior.is_cauchy else ratio / 2)
    for j in model.column[: model.size[0]]:
        if j > 0 or not prior.intercept_precision >= 0:
            variance = tau * tau + prior.own_variance[j]
            total -= math.log(variance) / 2 if prior.own_variance[j] else log_tau
            total -= (model.beta[j] / sigma) ** 2 / variance / 2
    return total


@compiled_in_place
def _draw_tau(
    prior: Subsets, model: Swept, sigma: float, tau: float, rng: np.random.Generator
) -> float:
    """Metropolis steps on log τ, given the coefficients."""
    now = _log_prior(prior, model, sigma, tau)
    for _ in range(4):
        trial = tau * math.exp(rng.standard_normal() * 2 / math.sqrt(model.size[0] + 1))
        then = _log_prior(prior, model, sigma, trial)
        if then > now + math.log(1 - rng.random()):
            tau, now = trial, then
    return tau


@compiled_in_place
def _stretch(
    data: Products,
    likelihood: Likelihood,
    prior: Subsets,
    model: Swept,
    tau: float,
    rng: np.random.Generator,
) -> tuple[float, float]:
    """Scale τ and the free slopes together, as nearly separated classes need. Also the misfit."""
    factor, free, gain = math.exp(0.25 * rng.standard_normal()), 0, 0.0
    before = after = 0.0
    for sign in (-1, 1):
        before, after = after, _misfit(data, likelihood, model)
        gain += sign * _log_prior(prior, model, 1.0, tau)
        for value in model.by_row[1]:
            gain += sign * value
        if sign > 0 and gain + free * math.log(factor) > math.log(1 - rng.random()):
            return tau, after
        tau, free = tau * factor**-sign, 0
        for j in model.column[: model.size[0]]:
            if j >= prior.starts[prior.forced]:
                model.beta[j], free = model.beta[j] * factor**-sign, free + 1
    return max(tau, prior.smallest_tau), before


@compiled_in_place
def _restore_digits(data: Products, y: np.ndarray, model: Swept, precision: np.ndarray) -> None:
    """Take the RSS from the rows themselves, where the fit is too close for inner products."""
    residual, penalty = model.by_row[0], 0.0
    for i in range(len(y)):
        residual[i] = y[i]
    for k in range(model.size[0]):
        j, mean = model.column[k], model.slopes[k, -1]
        penalty += precision[j] * mean * mean
        for i in range(len(y)):
            residual[i] -= mean * data.Z[j, i]
    model.squares[-1] = dot(residual, residual) + penalty
    for j in range(len(data.Z)):
        model.crosses[j] = dot(data.Z[j], residual)


@compiled_in_place
def run_chain(
    data: Products,
    likelihood: Likelihood,
    prior: Subsets,
    model: Swept,
    is_in: np.ndarray,
    ties: np.ndarray,
    tau: float,
    growth: int,
    thin: int,
    rng: np.random.Generator,
    record: Record,
) -> float:
    """Fill `record` with every `thin`-th sweep, and return the last τ.

    With `growth`, each sweep only adds, up to that many terms. A term may then bring its parents,
    which is how a chain finds an interaction whose parents show nothing alone.
    """
    terms, dof, is_checked = len(is_in), likelihood.dof, likelihood.density != 0
    precision, saved, odds = model.by_column[2], model.by_column[3], model.by_column[4, :terms]
    size = model.size[0] = 0
    for term in range(terms):
        size += is_in[term] and term >= prior.forced
        for j in range(prior.starts[term], prior.starts[term + 1] if is_in[term] else 0):
            load(data, model, j)
            model.size[0] += 1
    misfit, is_stale = _misfit(data, likelihood, model), True
    for sweep in range(thin * record.scalars.shape[1]):
        if is_stale:
            set_precisions(prior, tau, precision)
            rebuild(data, model, precision)
        is_close = dof > 0 and model.squares[-1] < _FEW_DIGITS * data.squares[-1]
        if is_close:
            _restore_digits(data, likelihood.centre, model, precision)
        room, weighed = growth, 0
        # After the terms comes one swap, which lets a term replace a correlated one at once.
        for turn in range(prior.forced, terms + 1):
            term, gone = turn, -1
            if turn == terms:
                if growth or is_close or size == 0:
                    break
                term, rank = prior.forced - 1, int(rng.random() * size)
                while rank >= 0:
                    term += 1
                    rank -= is_in[term]
                if ties[term]:
                    break
            else:
                if turn >= weighed:  # a few at a time, since each move outdates the rest
                    weighed = min(turn + 8, terms)
                    _weigh(data, prior, model, dof, precision, is_in, odds, turn, weighed)
                log_odds = odds[term] + prior.log_odds[size - is_in[term]]
                family = prior.parents[prior.parent_starts[term] : prior.parent_starts[term + 1]]
                if growth:
                    for parent in family:
                        if not is_in[parent]:
                            _weigh(
                                data, prior, model, dof, precision, is_in, odds, parent, parent + 1
                            )
                            log_odds += min(odds[parent] + prior.log_odds[size], 0.0)
                    if is_in[term] or room == 0:
                        continue
                elif ties[term]:
                    record.inclusion[term] += is_in[term]
                    continue
                chance = 1 / (1 + math.exp(-log_odds))
                record.inclusion[term] += is_in[term] if is_checked else chance
                if (rng.random() < chance) == is_in[term]:
                    continue
                for parent in family:
                    if not is_in[parent]:
                        size += _toggle(data, prior, model, precision, is_in, ties, parent, rng)
            for j in range(len(saved) if is_checked else 0):
                saved[j] = model.beta[j]
            size += _toggle(data, prior, model, precision, is_in, ties, term, rng)
            if turn == terms:
                _weigh(data, prior, model, dof, precision, is_in, odds, prior.forced, terms)
                gone, term = term, _choose(odds, is_in, ties, prior.forced, rng)
                size += _toggle(data, prior, model, precision, is_in, ties, term, rng)
            room, weighed, trial = room - 1, 0, _misfit(data, likelihood, model)
            if not is_checked or trial - misfit > math.log(1 - rng.random()):
                misfit = trial
                continue
            for back in (term, gone):
                if back >= 0:
                    size += _toggle(data, prior, model, precision, is_in, ties, back, rng)
            for j in range(len(saved)):
                model.beta[j] = saved[j]
        if dof > 0 and model.squares[-1] < _FEW_DIGITS * data.squares[-1]:
            _restore_digits(data, likelihood.centre, model, precision)
        sigma, misfit = _draw_coefficients(data, likelihood, model, misfit, rng)
        draw = sweep // thin
        record.scalars[0, draw], record.scalars[1, draw], record.scalars[2, draw] = sigma, tau, size
        record.ends[draw + 1] = record.ends[draw] + model.size[0]
        for k in range(model.size[0]):
            record.columns[record.ends[draw] + k] = model.column[k]
            record.values[record.ends[draw] + k] = model.beta[model.column[k]]
        # A new τ costs k moves, and changes little once k is large.
        is_stale = growth > 0 or rng.random() * model.size[0] < 12
        if is_stale and prior.tau_scale > 0:
            tau = _draw_tau(prior, model, sigma, tau, rng)
            if is_checked:
                tau, misfit = _stretch(data, likelihood, prior, model, tau, rng)
    return tau


@compiled_in_place
def _choose(
    odds: np.ndarray, is_in: np.ndarray, ties: np.ndarray, first: int, rng: np.random.Generator
) -> int:
    """One of the terms that could enter, in proportion to its Bayes factor. Overwrites `odds`."""
    top, total = -np.inf, 0.0
    for term in range(first, len(odds)):
        odds[term] = -np.inf if is_in[term] or ties[term] else odds[term]
        top = max(top, odds[term])
    for term in range(first, len(odds)):
        total += math.exp(odds[term] - top) if odds[term] > top - 36 else 0.0
        odds[term] = total
    chosen, mark = first, total * rng.random()
    while chosen < len(odds) - 1 and odds[chosen] <= mark:
        chosen += 1
    return chosen
