"""Loops over a family's `row_density`. Importing this loads Numba.

Kernels get the density by its address, so one cached compilation serves every family. `rows`
holds what `GlmFamily.kernel_inputs` gives.
"""

import math
from functools import cache

import numba
import numpy as np
from numba.extending import intrinsic

from pymc_bias.common.compiled import OPTIONS, compiled, compiled_in_place
from pymc_bias.families.base import RowDensity

_SIGNATURE = numba.types.UniTuple(numba.float64, 3)(numba.float64, numba.float64, numba.float64)
_NEGLIGIBLE = 27.0
"""A drop in log density past which a node adds less than 2e-12 of the peak."""
SMALLEST_ETA_VARIANCE = 1e-24
"""Keeps the precision finite for a row whose columns are all zero."""
_HUMP_SPACING, _LINK_SPACING = 0.8, 0.6
"""The trapezoid rule is exact once it resolves the hump (in its sd) and the link (in η)."""
_FINEST_SPACING, _MOST_NODES = 0.002, 100_000
"""Bound the work where η is very uncertain; the spacing is in η's standard deviations."""
_FARTHEST_START = 20
"""Above a row's peak, because Newton's method comes down an exponential one unit at a time."""
_MODE_TOLERANCE, _MOST_STEPS, _MOST_HALVINGS = 1e-2, 200, 60
"""The mode only centres the nodes, so a tenth of a standard deviation will do."""


@cache
def compile_density(density: RowDensity) -> "numba.core.ccallback.CFunc":
    return numba.cfunc(_SIGNATURE, **OPTIONS)(density)


@intrinsic
def _call(typing_context, address, y, extra, eta):  # type: ignore[no-untyped-def]
    def generate(context, builder, signature, arguments):  # type: ignore[no-untyped-def]
        from llvmlite import ir

        number = ir.DoubleType()
        kind = ir.FunctionType(context.get_value_type(_SIGNATURE.return_type), [number] * 3)
        return builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), arguments[1:])

    return _SIGNATURE.return_type(numba.int64, *_SIGNATURE.args), generate


@compiled_in_place
def fill_sites(density: int, rows: np.ndarray, sites: np.ndarray) -> float:
    """From η in `sites[0]`, fill in each row's value, slope and weight; return the total value."""
    total = 0.0
    for i in range(sites.shape[1]):
        sites[1, i], sites[2, i], sites[3, i] = _call(density, rows[0, i], rows[1, i], sites[0, i])
        total += sites[1, i]
    return total


@compiled
def overwrite_with_values(density: int, rows: np.ndarray, eta: np.ndarray) -> None:
    for draw in range(eta.shape[0]):
        for i in range(eta.shape[1]):
            eta[draw, i] = _call(density, rows[0, i], rows[1, i], eta[draw, i])[0]


@compiled
def tilted_moments(density: int, rows: np.ndarray, normal: np.ndarray) -> np.ndarray:
    """`normal` holds each row's mean and variance of η, and an η near its likelihood's peak."""
    moments = np.empty_like(normal)
    for i in range(normal.shape[1]):
        y, extra, mean = rows[0, i], rows[1, i], normal[0, i]
        precision = 1 / max(normal[1, i], SMALLEST_ETA_VARIANCE)
        mode, top, curvature = _tilted_mode(density, y, extra, mean, precision, normal[2, i])
        for_link = max(_LINK_SPACING, _FINEST_SPACING / math.sqrt(precision))
        spacing = min(_HUMP_SPACING / math.sqrt(curvature), for_link)
        mass, first, second = 1.0, 0.0, 0.0
        for direction in (-spacing, spacing):
            for node in range(1, _MOST_NODES):
                shift = node * direction
                value = _call(density, y, extra, mode + shift)[0]
                drop = top - value + 0.5 * precision * (mode - mean + shift) ** 2
                if not drop < _NEGLIGIBLE:
                    break
                height = math.exp(-drop)
                mass += height
                first += height * shift
                second += height * shift * shift
        moments[0, i] = top + math.log(mass * spacing * math.sqrt(precision / (2 * math.pi)))
        moments[1, i] = mode + first / mass
        moments[2, i] = second / mass - (first / mass) ** 2
    return moments


@compiled
def _tilted_mode(
    density: int, y: float, extra: float, mean: float, precision: float, peak: float
) -> tuple[float, float, float]:
    eta = min(mean, peak + _FARTHEST_START)
    value, slope, weight = _call(density, y, extra, eta)
    top = value - 0.5 * precision * (eta - mean) ** 2
    for _ in range(_MOST_STEPS):
        step = (slope - precision * (eta - mean)) / (weight + precision)
        if step * step * (weight + precision) < _MODE_TOLERANCE:
            break
        for _ in range(_MOST_HALVINGS):
            value, slope, weight = _call(density, y, extra, eta + step)
            height = value - 0.5 * precision * (eta + step - mean) ** 2
            if height >= top:
                break
            step /= 2
        eta, top = eta + step, height
    return eta, top, weight + precision
