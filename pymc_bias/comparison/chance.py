"""Is a winner's lead more than chance, and which models cannot be told from it?

Both rest on a Gaussian multiplier bootstrap of the pointwise values, which keeps the correlation
between models and needs no refit. docs/methods.md gives the reasoning.
"""

import numpy as np
from scipy import special

from pymc_bias.common.correction import SMALL_DIFFERENCE, sum_se

REPLICATES = 2000
_SET_INFLATION = 1.15


class Bootstrap:
    """`pointwise` is models × rows, with the best model first and the rest in order."""

    def __init__(self, pointwise: np.ndarray, rng: np.random.Generator) -> None:
        # Differences first, so that a huge common level costs no digits.
        self._centred = pointwise - pointwise[0]
        self.totals = self._centred.sum(axis=1)
        count, n = pointwise.shape
        self._centred -= self.totals[:, None] / n
        self.se_from_best = np.sqrt(np.vecdot(self._centred, self._centred))
        root = self._centred
        if count <= n:  # the same distribution at a cost that is free of n
            gram = root @ root.T
            root = np.linalg.cholesky(gram + np.diag(1e-10 * gram.diagonal() + 1e-200))
        self._root = root
        self.noise = rng.standard_normal((REPLICATES, root.shape[1]), dtype=np.float32) @ root.T

    def p_chance(self, baseline: int | None) -> float:
        """How often equally good models would give a winner this far ahead of the rest."""
        totals = self.totals
        # Hopeless models are not among the equally good, and their variance would hide any lead.
        count = int(np.sum(totals >= 4 * totals[len(totals) // 2]))
        middle = count // 2
        lead = -totals[middle]
        if baseline is not None:
            # A baseline that differs from its equals by one coefficient scores up to 1 above them.
            lead = min(lead, 1 - totals[baseline]) if totals[baseline] < 0 else 0
        if not lead > 0:
            return 1.0
        root, noise = self._root[:count], self.noise[:, :count]
        root, noise = root - root.mean(axis=0), noise - noise.mean(axis=1, keepdims=True)
        variance = np.vecdot(root, root)
        unit = noise / np.sqrt(np.maximum(variance, 1e-18))
        # A log-likelihood ratio's variance grows by twice its mean, so a lucky model looks noisy.
        # Take that part off, and let luck act as it does on one fitted coefficient: as U²/2.
        luck = totals[:count] - totals[:count].mean()
        spread = np.sqrt(np.maximum(variance - 2 * luck - 1, 0)) * (1 + 1 / max(count, 12))
        null = unit * (spread + unit / 2)
        leads = null.max(axis=1) - np.partition(null, (count - 1) // 2, axis=1)[:, (count - 1) // 2]
        of_any = (1 + np.sum(leads >= lead)) / (1 + REPLICATES)
        # Never more sure than a plain paired test of the winner alone.
        own_se = sum_se(self._centred[:count].mean(axis=0)) * count / (count - 1)
        return float(max(of_any, special.ndtr(totals[middle] / max(own_se, 1e-300))))

    def best_set(self, prob: float) -> np.ndarray:
        """Flags the models whose distance from the best is no more than chance allows."""
        clearly = special.ndtri((1 - prob) / 5 / len(self.totals)) * self.se_from_best
        contends = self.totals >= np.minimum(clearly, -SMALL_DIFFERENCE)
        noise = self.noise[:, contends]
        allowed = np.quantile(noise.max(axis=1, keepdims=True) - noise, prob, axis=0)
        contends[contends] = -self.totals[contends] <= _SET_INFLATION * allowed + 1e-9
        return contends
