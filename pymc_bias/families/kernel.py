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
        precision = 1 / max(normal[1, i], 1e-24)
        mode, top, curvature = _tilted_mode(density, y, extra, mean, precision, normal[2, i])
        # The trapezoid rule is exact to rounding once it resolves both the hump and the link.
        spacing = min(0.8 / math.sqrt(curvature), max(0.6, 0.002 / math.sqrt(precision)))
        mass, first, second = 1.0, 0.0, 0.0
        for direction in (-spacing, spacing):
            for node in range(1, 100_000):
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
    # Newton's method comes down an exponential one unit at a time, so start near the peak.
    eta = min(mean, peak + 20)
    value, slope, weight = _call(density, y, extra, eta)
    top = value - 0.5 * precision * (eta - mean) ** 2
    for _ in range(200):
        step = (slope - precision * (eta - mean)) / (weight + precision)
        if step * step * (weight + precision) < 1e-2:
            break
        for _ in range(60):
            value, slope, weight = _call(density, y, extra, eta + step)
            height = value - 0.5 * precision * (eta + step - mean) ** 2
            if height >= top:
                break
            step /= 2
        eta, top = eta + step, height
    return eta, top, weight + precision
