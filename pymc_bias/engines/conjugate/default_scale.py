"""The scale of the default normal prior, which depends on a model's set of columns alone."""

import numpy as np

from pymc_bias.common.rank import smallest_rss
from pymc_bias.engines.conjugate.student_loo import student_loo
from pymc_bias.families import GAUSSIAN

LARGEST_PRIOR_SHARE = 0.1
"""Of the residual sum of squares. Past it, the prior inflates σ by over 5%."""
_FEWEST_SPARE_ROWS = 3
"""With fewer rows beyond the columns, the data cannot tell σ from the prior's scale."""
_WIDEST_WHEN_CROWDED = 1e6
"""A greedy search can fit any response almost exactly with over half as many columns as rows."""
_WIDENING = 10
"""Coarse, so that similar models share a scale and few are tried."""


def default_scale(slopes: np.ndarray, y: np.ndarray, has_intercept: bool) -> tuple[float, float]:
    """The scale and the elpd under it, for standardised columns × rows.

    The prior widens tenfold at a time while it inflates σ and widening improves LOO.
    """
    exact_rss, dof = smallest_rss(y), len(y) - has_intercept
    y = y - y.mean() * has_intercept
    _, lengths, axes = np.linalg.svd(slopes, full_matrices=False)
    along = axes @ y
    outside = y - along @ axes

    def assess(scale: float) -> tuple[float, bool]:
        shrunk = 1 / (1 + (scale * lengths) ** 2)
        residual, rss = outside + (along * shrunk) @ axes, outside @ outside + along**2 @ shrunk
        complement = 1 - has_intercept / len(y) - (1 - shrunk) @ axes**2
        with np.errstate(invalid="ignore", divide="ignore"):  # NaN is never an improvement
            elpd = student_loo(residual, complement, rss, dof).sum()
        return elpd, exact_rss < residual @ residual < (1 - LARGEST_PRIOR_SHARE) * rss

    scale, spare = GAUSSIAN.slope_scale, dof - len(slopes)
    widest = np.inf if 2 * spare >= len(y) else _WIDEST_WHEN_CROWDED
    elpd, is_narrow = assess(scale)
    while is_narrow and spare >= _FEWEST_SPARE_ROWS and scale < widest:
        wider, is_narrow = assess(_WIDENING * scale)
        if not wider > elpd:
            break
        scale, elpd = _WIDENING * scale, wider
    return scale, float(elpd)
