"""R-hat on plain arrays, for the thousands of fits where ArviZ's overhead would dominate."""

import numpy as np

from pymc_bias.common.floats import TINY

HIGH_R_HAT = 1.05
"""Looser than the usual 1.01, which the worst of many short fits would pass by chance."""


def largest_r_hat(draws: np.ndarray) -> float:
    """The largest split R-hat in chains × draws × parameters."""
    half = draws.shape[1] // 2
    halves = np.concatenate([draws[:, :half], draws[:, -half:]])
    within, between = (
        halves.var(axis=1, ddof=1).mean(axis=0),
        halves.mean(axis=1).var(axis=0, ddof=1),
    )
    ratio = between / np.maximum(within, TINY)
    return float(np.sqrt((half - 1) / half + ratio.max(initial=1 / half)))


def is_doubtful(diagnostics: tuple[float, int, float] | None) -> bool:
    """From a fit's Pareto k, divergences and R-hat: whether its chains are in doubt."""
    return diagnostics is not None and (diagnostics[1] > 0 or diagnostics[2] > HIGH_R_HAT)
