"""What `compare` and `correct_comparison` return."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pymc_bias.common.checks import check_choice
from pymc_bias.common.correction import Correction, tail_shape
from pymc_bias.common.errors import InputError, listing
from pymc_bias.common.presentable import Presentable, draw
from pymc_bias.engines.fitted import FittedRegression, interval_ends, prediction_table
from pymc_bias.engines.posteriors import mixture_prediction

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_WEIGHT_COLUMNS = {"stacking": "weight", "pseudo-bma+": "weight_bma"}
_NEGLIGIBLE_WEIGHT = 1e-6


@dataclass(frozen=True, repr=False, eq=False)
class Comparison(Presentable, Correction):
    """A comparison of models, corrected for selection-induced bias. All values are log-scale elpd.

    Attributes:
        candidates: K, the number of models apart from the baseline.
        gain: The best candidate's elpd over the baseline, or over the median if there is none.
        gain_se: Its paired standard error.
        scale: σ̂, of the half-normal fitted to the better half of the candidates.
        expected_max: S(K).
        threshold: S(K) · σ̂, the gain expected of the best of K equals. It is not a test.
        bias: What is taken off a gain that is below the threshold.
        guarded: The gain is below the threshold but above S(K) standard errors, so it is kept.
        corrected_gain: The gain less any bias.
        best: The model with the highest elpd, which may be the baseline.
        best_candidate: The same, apart from the baseline.
        n: The number of rows. This and the next two need pointwise values, and are None without.
        p_chance: How often equally good models would give a winner this far ahead.
        best_set: The models that cannot be told from the best, best first.
        set_prob: The probability with which `best_set` should hold the truly best model.
        high_pareto_k: Models whose own LOO is unreliable.
    """

    gain_se: float
    best: Any
    best_candidate: Any
    baseline: Any
    high_pareto_k: tuple[Any, ...]
    _table: pd.DataFrame
    _notes: tuple[str, ...] = ()
    n: int | None = None
    p_chance: float | None = None
    best_set: tuple[Any, ...] | None = None
    set_prob: float | None = None
    _fitted: dict[Any, FittedRegression] = field(default_factory=dict)

    @property
    def table(self) -> pd.DataFrame:
        """ArviZ's columns, best first, with `gain`, `corrected_gain` and `elpd_corrected`.

        With pointwise values `weight` is by stacking, and `weight_bma` and `in_best_set` are added.
        """
        return self._table.copy()

    @property
    def candidate_gains(self) -> pd.Series:
        """The `gain` of each model apart from the baseline."""
        gains = self._table["gain"]
        return gains[[name != self.baseline for name in gains.index]]

    @property
    def tail_shape(self) -> float:
        """The generalised Pareto shape of the candidates' upper half; NaN for fewer than 12."""
        return tail_shape(self.candidate_gains.to_numpy())[0]

    @property
    def heavy_tail(self) -> bool:
        """Whether `tail_shape` is past what 95% of normal samples of this size give."""
        shape, cut_off = tail_shape(self.candidate_gains.to_numpy())
        return shape > cut_off

    def predict(
        self,
        new_data: Any,
        *,
        weights: str = "stacking",
        prob: float = 0.9,
        offset: Any = None,
        trials: Any = None,
    ) -> pd.DataFrame:
        """As `SearchPath.predict`, averaged with "stacking" or "pseudo-bma+" weights."""
        models, shares = self._weighted(weights)
        parts = [model.encode(new_data, False, offset=offset, trials=trials) for model in models]
        members = [
            (m.fit.posterior, Z, rows) for m, (Z, rows, _) in zip(models, parts, strict=True)
        ]
        return prediction_table(
            mixture_prediction(members, shares, interval_ends(prob)), parts[0][2]
        )

    def log_predictive(
        self,
        new_data: Any,
        *,
        weights: str = "stacking",
        y: Any = None,
        offset: Any = None,
        trials: Any = None,
    ) -> np.ndarray:
        """The averaged models' log predictive density of each new row."""
        models, shares = self._weighted(weights)
        logs = [
            model.log_predictive(new_data, y=y, offset=offset, trials=trials) for model in models
        ]
        return np.logaddexp.reduce(logs + np.log(shares)[:, None], axis=0)

    def plot(self, ax: "Axes | None" = None, *, kind: str = "candidates") -> "Axes":
        """Plot the "candidates" against the fitted half-normal, or the corrected "ranking"."""
        check_choice("kind", kind, ("candidates", "ranking"))
        return draw(self, ax, kind=kind)

    def _weighted(self, weights: str) -> tuple[list[FittedRegression], np.ndarray]:
        check_choice("weights", weights, _WEIGHT_COLUMNS)
        if foreign := [name for name in self._table.index if name not in self._fitted]:
            raise InputError(
                f"Averaged predictions need every model from candidate_loo, and {listing(foreign)} "
                f"did not come from it. Average your own predictions with the table's weights."
            )
        shares = self._table[_WEIGHT_COLUMNS[weights]]
        shares = shares[shares > _NEGLIGIBLE_WEIGHT]
        return [self._fitted[name] for name in shares.index], shares.to_numpy() / shares.sum()
