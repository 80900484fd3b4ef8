"""Moves of terms in and out of the model.

They are Gibbs steps in a Gaussian regression with the coefficients integrated out. For another
family that regression is a quadratic stand-in for the likelihood. A checked chain then keeps each
move by how much the true likelihood differs from the stand-in, which makes it exact.
"""

import math

import numpy as np

from pymc_bias.averaging.sweep import (
    Products,
    Swept,
    enter,
    leave,
    load,
    weigh_block,
)
from pymc_bias.averaging.target import Likelihood, Subsets, misfit_of
from pymc_bias.common.compiled import compiled_inner

_WEIGHED_AT_ONCE = 8
"""Weighing several terms together saves calls, but each move outdates the rest."""


@compiled_inner
def _weigh(
    data: Products,
    prior: Subsets,
    model: Swept,
    dof: int,
    is_in: np.ndarray,
    first: int,
    stop: int,
) -> None:
    """Write the log Bayes factor for having each term from `first` to `stop` to `odds`."""
    starts, squares, crosses, rss = prior.starts, model.squares, model.crosses, model.squares[-1]
    for term in range(first, stop):
        j, width = starts[term], starts[term + 1] - starts[term]
        precision = model.precision[j]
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
            model.odds[term] = occam + explained / 2
        elif is_in[term]:
            model.odds[term] = occam + dof / 2 * math.log(1 + explained / rss)
        else:
            model.odds[term] = occam - dof / 2 * math.log(max(1 - explained / rss, 1e-16))
        if not is_in[term] and model.size[0] + width > len(model.column):
            model.odds[term] = -np.inf


@compiled_inner
def _toggle(
    data: Products,
    prior: Subsets,
    model: Swept,
    is_in: np.ndarray,
    ties: np.ndarray,
    term: int,
    rng: np.random.Generator,
) -> None:
    """Take a term in or out. `ties` counts each term's absent parents and present children."""
    for j in range(prior.starts[term], prior.starts[term + 1]):
        if is_in[term]:
            leave(model, j)
        else:
            load(data, model, j)
            enter(model, model.precision[j], rng.standard_normal())
    change, is_in[term] = -1 if is_in[term] else 1, not is_in[term]
    model.free_terms[0] += change
    if len(prior.parents):
        for child in range(len(is_in)):
            for place in range(prior.parent_starts[child], prior.parent_starts[child + 1]):
                ties[prior.parents[place]] += change * (child == term)
                ties[child] -= change * (prior.parents[place] == term)


@compiled_inner
def grow(
    data: Products,
    likelihood: Likelihood,
    prior: Subsets,
    model: Swept,
    is_in: np.ndarray,
    ties: np.ndarray,
    room: int,
    rng: np.random.Generator,
) -> None:
    """Add up to `room` terms. Each may bring parents that would show nothing alone."""
    for term in range(prior.forced, len(is_in)):
        if is_in[term] or room == 0:
            continue
        _weigh(data, prior, model, likelihood.dof, is_in, term, term + 1)
        prior_odds, width = prior.log_odds[model.free_terms[0]], _width(prior, term)
        parents = prior.parents[prior.parent_starts[term] : prior.parent_starts[term + 1]]
        log_odds = model.odds[term] + prior_odds
        for parent in parents:
            if not is_in[parent]:
                _weigh(data, prior, model, likelihood.dof, is_in, parent, parent + 1)
                log_odds += min(model.odds[parent] + prior_odds, 0.0)
                width += _width(prior, parent)
        has_room = model.size[0] + width <= len(model.column)
        if rng.random() < 1 / (1 + math.exp(-log_odds)) and has_room:
            for parent in parents:
                if not is_in[parent]:
                    _toggle(data, prior, model, is_in, ties, parent, rng)
            _toggle(data, prior, model, is_in, ties, term, rng)
            room -= 1


@compiled_inner
def flip_each(
    data: Products,
    likelihood: Likelihood,
    prior: Subsets,
    model: Swept,
    is_in: np.ndarray,
    ties: np.ndarray,
    misfit: float,
    inclusion: np.ndarray,
    rng: np.random.Generator,
) -> float:
    """One Gibbs step for each free term, adding to its `inclusion`. Returns the new misfit."""
    weighed = 0
    for term in range(prior.forced, len(is_in)):
        if ties[term]:
            inclusion[term] += is_in[term]
            continue
        if term >= weighed:
            weighed = min(term + _WEIGHED_AT_ONCE, len(is_in))
            _weigh(data, prior, model, likelihood.dof, is_in, term, weighed)
        log_odds = model.odds[term] + prior.log_odds[model.free_terms[0] - is_in[term]]
        chance = 1 / (1 + math.exp(-log_odds))
        # The chance varies less than the outcome, but a checked chain does not follow it.
        inclusion[term] += is_in[term] if likelihood.density else chance
        if (rng.random() < chance) != is_in[term]:
            misfit, weighed = (
                _move(data, likelihood, prior, model, is_in, ties, term, False, misfit, rng),
                0,
            )
    return misfit


@compiled_inner
def swap_one(
    data: Products,
    likelihood: Likelihood,
    prior: Subsets,
    model: Swept,
    is_in: np.ndarray,
    ties: np.ndarray,
    misfit: float,
    rng: np.random.Generator,
) -> float:
    """Let any term replace a random one, so that correlated terms trade places at once."""
    term, rank = prior.forced - 1, int(rng.random() * model.free_terms[0])
    while rank >= 0:
        term += 1
        rank -= is_in[term]
    if ties[term]:
        return misfit
    return _move(data, likelihood, prior, model, is_in, ties, term, True, misfit, rng)


@compiled_inner
def _move(
    data: Products,
    likelihood: Likelihood,
    prior: Subsets,
    model: Swept,
    is_in: np.ndarray,
    ties: np.ndarray,
    term: int,
    is_swap: bool,
    misfit: float,
    rng: np.random.Generator,
) -> float:
    """Toggle a term, and undo that if the true likelihood rejects it. Returns the new misfit."""
    for j in range(len(model.beta) if likelihood.density else 0):
        model.last_beta[j] = model.beta[j]
    _toggle(data, prior, model, is_in, ties, term, rng)
    other = -1
    if is_swap:
        _weigh(data, prior, model, likelihood.dof, is_in, prior.forced, len(is_in))
        other = _choose(model.odds[: len(is_in)], is_in, ties, prior.forced, rng)
        _toggle(data, prior, model, is_in, ties, other, rng)
    trial = misfit_of(data, likelihood, model)
    if not likelihood.density or trial - misfit > math.log(1 - rng.random()):
        return trial
    for back in (other, term):
        if back >= 0:
            _toggle(data, prior, model, is_in, ties, back, rng)
    for j in range(len(model.beta)):
        model.beta[j] = model.last_beta[j]
    return misfit


@compiled_inner
def _width(prior: Subsets, term: int) -> int:
    return prior.starts[term + 1] - prior.starts[term]


@compiled_inner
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
