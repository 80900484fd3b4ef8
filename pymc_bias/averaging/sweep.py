"""A ridge regression whose columns come and go, each at a cost of O(k·p).

Everything is in terms of inner products, so a sweep over the terms never touches the rows. Entry
p of a row of inner products is that with the response.
"""

import math
from typing import NamedTuple

import numpy as np

from pymc_bias.common.compiled import compiled_inner, dot


class Products(NamedTuple):
    """Weighted inner products of the columns `Z`, of which `gram` may be empty to save its cost.

    Attributes:
        squares: Of each column with itself, then the response's.
        crosses: Of each column with the response.
        blocks: Of the columns within each term, term after term.
    """

    Z: np.ndarray
    weights: np.ndarray
    gram: np.ndarray
    squares: np.ndarray
    crosses: np.ndarray
    blocks: np.ndarray


class Swept(NamedTuple):
    """The k columns in the model fill the first k slots.

    Attributes:
        size, free_terms: Hold k, and the number of terms that are in without being forced.
        column: Of each slot; `slot` is the inverse.
        products: Each slot's inner products with every column.
        slopes: The ridge regression of every column on the model; the last is the posterior mean.
        covariance: The posterior covariance over σ².
        squares, crosses: Of what the model leaves of each column; the last square is the RSS.
        beta: The chain's coefficients, one for every column.
        precision: Of each column's prior.
        odds, last_beta, matrix, by_column, by_row: Room to work in.
    """

    size: np.ndarray
    free_terms: np.ndarray
    column: np.ndarray
    slot: np.ndarray
    products: np.ndarray
    slopes: np.ndarray
    covariance: np.ndarray
    squares: np.ndarray
    crosses: np.ndarray
    beta: np.ndarray
    precision: np.ndarray
    odds: np.ndarray
    last_beta: np.ndarray
    matrix: np.ndarray
    by_column: np.ndarray
    by_row: np.ndarray


def empty_model(data: Products, capacity: int, beta: np.ndarray) -> Swept:
    width, n = data.Z.shape
    return Swept(
        size=np.zeros(1, dtype=np.int64),
        free_terms=np.zeros(1, dtype=np.int64),
        column=np.full(capacity, -1),
        slot=np.zeros(width, dtype=np.int64),
        products=np.empty((capacity, width + 1)),
        slopes=np.empty((capacity, width + 1)),
        covariance=np.empty((capacity, capacity)),
        squares=np.empty(width + 1),
        crosses=np.empty(width),
        beta=beta,
        precision=np.empty(width),
        odds=np.empty(width),
        last_beta=np.empty(width),
        matrix=np.empty((capacity, capacity)),
        by_column=np.empty((2, width)),
        by_row=np.empty((4, n)),
    )


@compiled_inner
def _subtract(target: np.ndarray, share: float, source: np.ndarray) -> None:
    for i in range(len(target)):
        target[i] -= share * source[i]


@compiled_inner
def _copy(target: np.ndarray, source: np.ndarray) -> None:
    for i in range(len(source)):
        target[i] = source[i]


@compiled_inner
def load(data: Products, model: Swept, j: int) -> None:
    """Put column j in the next slot, ready for `enter`."""
    k = model.size[0]
    model.slot[j], row = k, model.products[k]
    if model.column[k] == j:  # it has only just left
        return
    model.column[k] = j
    if len(data.gram):
        _copy(row, data.gram[j])
    else:
        weighted = model.by_row[0]
        for i in range(len(weighted)):
            weighted[i] = data.weights[i] * data.Z[j, i]
        for other in range(len(data.Z)):
            row[other] = dot(data.Z[other], weighted)
    row[-1] = data.crosses[j]


@compiled_inner
def enter(model: Swept, precision: float, noise: float) -> None:
    """Sweep in the loaded column. With a normal `noise`, a posterior draw stays one; NaN skips."""
    k, slopes, covariance = model.size[0], model.slopes, model.covariance
    j, new = model.column[k], model.slopes[k]
    # Rounding can leave a dependent column just short of a positive length.
    pivot = max(model.squares[j], 1e-13 * model.products[k, j]) + precision
    _copy(new, model.products[k])
    for i in range(k):
        covariance[k, i] = -slopes[i, j] / pivot
        _subtract(new, slopes[i, j], model.products[i])
    new[-1] = model.crosses[j]
    for other in range(len(new)):
        new[other] /= pivot
        model.squares[other] -= pivot * new[other] ** 2
    _subtract(model.crosses, pivot * new[-1], new)
    if noise == noise:
        model.beta[j] = new[-1] + noise / math.sqrt(pivot)
        for i in range(k):
            model.beta[model.column[i]] -= slopes[i, j] * model.beta[j]
    covariance[k, k] = 1 / pivot
    for i in range(k):
        covariance[i, k] = covariance[k, i]
        _subtract(covariance[i, :k], slopes[i, j], covariance[k])
        _subtract(slopes[i], slopes[i, j], new)
    model.size[0] = k + 1


@compiled_inner
def leave(model: Swept, j: int) -> None:
    """Undo `enter` for column j, whichever slot it has."""
    last, own, covariance = model.size[0] - 1, model.slot[j], model.covariance
    old, variance = model.slopes[own], covariance[own, own]
    for other in range(len(old)):
        model.squares[other] += old[other] ** 2 / variance
    _subtract(model.crosses, -old[-1] / variance, old)
    for i in range(last + 1):
        if i != own:
            share = covariance[own, i] / variance
            model.beta[model.column[i]] -= share * model.beta[j]
            _subtract(model.slopes[i], share, old)
            _subtract(covariance[i, : last + 1], share, covariance[own])
    model.beta[j], model.size[0] = 0.0, last
    model.column[own], model.column[last] = model.column[last], j
    model.slot[model.column[own]] = own
    _copy(old, model.slopes[last])
    first, second = model.products[own], model.products[last]
    for other in range(len(first)):
        first[other], second[other] = second[other], first[other]
    _copy(covariance[own], covariance[last, : last + 1])
    for i in range(last):
        covariance[i, own] = covariance[i, last]


@compiled_inner
def rebuild(data: Products, model: Swept) -> None:
    """Sweep the same columns in afresh, under each column's new prior precision."""
    count, model.size[0] = model.size[0], 0
    _copy(model.squares, data.squares)
    _copy(model.crosses, data.crosses)
    for k in range(count):
        enter(model, model.precision[model.column[k]], np.nan)


@compiled_inner
def cholesky(matrix: np.ndarray, size: int, lower: np.ndarray) -> float:
    """Factor the leading block into `lower`, which may be `matrix`; return half its log det."""
    half_log_det = 0.0
    for j in range(size):
        for k in range(j):
            lower[j, k] = (matrix[j, k] - dot(lower[j, :k], lower[k, :k])) / lower[k, k]
        pivot = matrix[j, j] - dot(lower[j, :j], lower[j, :j])
        lower[j, j] = math.sqrt(max(pivot, 1e-14 * abs(matrix[j, j]) + 1e-300))
        half_log_det += math.log(lower[j, j])
    return half_log_det


@compiled_inner
def weigh_block(
    model: Swept, first: int, width: int, is_in: bool, block: np.ndarray, precision: float
) -> tuple[float, float]:
    """For a term of several columns: half the log det of its precision, and the RSS it explains."""
    matrix, vector = model.matrix, model.by_column[0, :width]
    for a in range(width):
        own = model.slot[first + a]
        vector[a] = model.slopes[own, -1] if is_in else model.crosses[first + a]
        for b in range(a + 1):
            if is_in:
                matrix[a, b] = model.covariance[own, model.slot[first + b]]
            else:
                matrix[a, b] = block[a * width + b]
                for i in range(model.size[0]):
                    matrix[a, b] -= model.products[i, first + a] * model.slopes[i, first + b]
        if not is_in:
            matrix[a, a] = max(matrix[a, a], 0.0) + precision
    half_log_det = cholesky(matrix, width, matrix)
    for a in range(width):
        vector[a] = (vector[a] - dot(matrix[a, :a], vector)) / matrix[a, a]
    return -half_log_det if is_in else half_log_det, dot(vector, vector)
