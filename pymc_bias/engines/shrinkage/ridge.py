"""Gaussian regression given each coefficient's prior precision, with β and σ integrated out."""

import numpy as np

from pymc_bias.common.rank import inverse_root
from pymc_bias.engines.conjugate.student_loo import student_loo


class Ridge:
    """A precision of 0 is a flat prior; the others are in units of 1/σ²."""

    def __init__(
        self, Z: np.ndarray, gram: np.ndarray, y: np.ndarray, precision: np.ndarray
    ) -> None:
        self.root = inverse_root(gram, precision)
        self._spread = self.root @ Z
        self.mean = (self._spread @ y) @ self.root
        self._residual = y - self.mean @ Z
        self._complement = 1 - np.einsum("ij,ij->j", self._spread, self._spread)
        self.rss = float(self._residual @ self._residual + precision @ self.mean**2)
        proper = precision[precision > 0]
        self.dof = len(y) - len(precision) + len(proper)
        self._log_volume = np.log(self.root.diagonal()).sum() + np.log(proper).sum() / 2

    @property
    def log_evidence(self) -> float:
        return self._log_volume - self.dof / 2 * np.log(self.rss)

    def loo(self) -> np.ndarray:
        return student_loo(self._residual, self._complement, self.rss, self.dof)

    def try_blocks(
        self, blocks: np.ndarray, precision: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Log evidence and pointwise LOO once each of candidates × columns × rows has entered."""
        flat = blocks.reshape(-1, blocks.shape[-1])
        remainders = (flat - flat @ self._spread.T @ self._spread).reshape(blocks.shape)
        root = np.linalg.inv(np.linalg.cholesky(blocks @ remainders.mT + np.diag(precision)))
        units = np.einsum("kab,kbi->kai", root, remainders)
        crosses = np.einsum("kab,kb->ka", root, blocks @ self._residual)
        rss = self.rss - np.vecdot(crosses, crosses)
        residual = self._residual - np.einsum("ka,kai->ki", crosses, units)
        complement = self._complement - np.einsum("kai,kai->ki", units, units)
        volume = np.log(np.linalg.diagonal(root) * np.sqrt(precision)).sum(axis=1)
        evidence = self._log_volume + volume - self.dof / 2 * np.log(rss)
        return evidence, student_loo(residual, complement, rss[:, None], self.dof)
