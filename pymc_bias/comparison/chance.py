"""Is a winner's lead more than chance, and which models cannot be told from it?

All rest on a Gaussian multiplier bootstrap of the pointwise values, which keeps the correlation
between models and needs no refit. docs/methods.md gives the reasoning.
"""

import numpy as np
from scipy import special

from pymc_bias.common.correction import FEWEST_MODELS, SMALL_DIFFERENCE, sum_se

LEVEL = 0.05
"""A lead is called real below this p-value, by convention."""

REPLICATES = 2000
"""Enough to give a p-value near `LEVEL` a standard error of 0.005."""

_SET_INFLATION = 1.15
"""Widens the best set to its stated coverage in simulations of equally good linear models."""

_HOPELESS_LEADS = 4
"""A model this many times as far behind as the median one is not among the winner's equals."""

_CLEARLY_BEHIND = 2.0
"""Standard errors, by the usual rule, past which a candidate is worse than the baseline."""

_LEAST_VARIANCE = 2.0
"""Between nested models the paired variance is the likelihood-ratio statistic, so it vanishes by
luck just when the smaller model leads. This is its mean where one more coefficient neither helps
nor harms. A two-sided test takes it as a floor; a one-sided test, more exposed, adds it."""


class Bootstrap:
    """Tests on the models' totals.

    Args:
        units: Elpd as models × independent units, with the best model first and the rest in order.
        monte_carlo: The Monte Carlo variance of each model's total; 0 where LOO is exact.
    """

    def __init__(
        self, units: np.ndarray, monte_carlo: np.ndarray, rng: np.random.Generator
    ) -> None:
        # Differences first, so that a huge common level costs no digits.
        self._centred = units - units[0]
        self.totals = self._centred.sum(axis=1)
        count, n = units.shape
        self._centred -= self.totals[:, None] / n
        self.se_from_best = np.sqrt(np.vecdot(self._centred, self._centred))
        root = self._centred
        if count <= n:  # the same distribution at a cost that is free of n
            gram = root @ root.T
            root = np.linalg.cholesky(gram + np.diag(1e-10 * gram.diagonal() + 1e-200))
        self._root = root
        self.noise = rng.standard_normal((REPLICATES, root.shape[1]), dtype=np.float32) @ root.T
        self._pairs = max(count * (count - 1), 1)
        # Sampling again would move no pair apart by more than this, but for a share LEVEL of runs.
        rerun = -special.ndtri(LEVEL / self._pairs) * np.sqrt(monte_carlo[0] + monte_carlo)
        self._leads = np.maximum(-self.totals - rerun, 0)

    def paired_se(self, first: int, second: int) -> float:
        return sum_se(self._centred[first] - self._centred[second])

    def p_median(self) -> float:
        """How often equally good models would give a winner this far ahead of the median one."""
        totals, median = self.totals, len(self.totals) // 2
        if len(totals) < FEWEST_MODELS:
            # Of a few models some are usually poor, and then the median is the last of the equals.
            count, rival = median + 1, median
        else:
            # The variance of hopeless models would hide any lead.
            count = int(np.sum(totals >= _HOPELESS_LEADS * totals[median]))
            rival = count // 2
        if not (lead := self._leads[rival]) > 0:
            return 1.0
        if count == 2:
            return 2 * _p_paired(lead, self.se_from_best[1])
        root, noise = self._root[:count], self.noise[:, :count]
        null = _luck(
            root - root.mean(axis=0),
            noise - noise.mean(axis=1, keepdims=True),
            totals[:count] - totals[:count].mean(),
        )
        null_leads = null.max(axis=1) + np.partition(-null, rival, axis=1)[:, rival]
        own_se = sum_se(self._centred[:count].mean(axis=0)) * count / (count - 1)
        # Never more sure than a paired test of the winner alone, nor less sure than Bonferroni.
        alone = _p_paired(lead, own_se)
        bonferroni = self._pairs * _p_paired(self._leads[median], self.se_from_best[median])
        return min(max(_share_above(null_leads, lead), alone), bonferroni, 1.0)

    def p_baseline(self, baseline: int) -> float:
        """How often the best of candidates no better than the baseline would gain this much."""
        if not (gain := self._leads[baseline]) > 0:
            return 1.0
        gains, others = self.totals - self.totals[baseline], np.arange(len(self.totals)) != baseline
        # A gain that a quarter of the models share may be the baseline's bad luck, not their luck.
        shared = max(np.quantile(gains, 0.75, method="lower"), 0)
        root, gains = self._root[others] - self._root[baseline], gains[others]
        null = _luck(root, self.noise[:, others] - self.noise[:, [baseline]], gains - shared)
        null -= 0.5  # the mean of U²/2
        null += np.minimum(gains + _CLEARLY_BEHIND * np.sqrt(np.vecdot(root, root)), 0)
        alone = _p_paired(gain, np.sqrt(self.se_from_best[baseline] ** 2 + _LEAST_VARIANCE))
        return float(np.clip(_share_above(null.max(axis=1), gain), alone, len(gains) * alone))

    def best_set(self, prob: float) -> np.ndarray:
        """Flags the models whose distance from the best is no more than chance allows."""
        # A fifth of the error rate is spent on dropping the models that are clearly behind.
        clearly = -special.ndtri((1 - prob) / 5 / len(self.totals)) * self.se_from_best
        contends = self._leads <= np.maximum(clearly, SMALL_DIFFERENCE)
        noise = self.noise[:, contends]
        allowed = _SET_INFLATION * np.quantile(
            noise.max(axis=1, keepdims=True) - noise, prob, axis=0
        )
        least = max(special.ndtri(prob), 0) * np.sqrt(_LEAST_VARIANCE)
        contends[contends] = self._leads[contends] <= np.hypot(allowed, least) + 1e-9
        return contends


def _luck(root: np.ndarray, noise: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """Replicates × models of the gains that equally good models would show.

    A log-likelihood ratio's variance grows by twice its mean, so a lucky model looks noisy. Take
    that part off, and let luck act as it does on one fitted coefficient: as U²/2.
    """
    variance = np.vecdot(root, root)
    unit = noise / np.sqrt(np.maximum(variance, 1e-18))
    widen = 1 + 1 / max(len(gains), FEWEST_MODELS)  # for the error in the gains' common level
    return unit * (widen * np.sqrt(np.maximum(variance - 2 * gains - 1, 0)) + unit / 2)


def _share_above(null: np.ndarray, lead: float) -> float:
    return float(1 + np.sum(null >= lead)) / (1 + len(null))


def _p_paired(lead: float, se: float) -> float:
    return float(special.ndtr(-lead / np.sqrt(max(se**2, _LEAST_VARIANCE))))
