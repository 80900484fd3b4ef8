"""Read a table from `az.compare`, of either generation, perhaps rounded or back from a file."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from pymc_bias.common.correction import half_normal_scale
from pymc_bias.common.errors import InputError, listing
from pymc_bias.hosts.adapter.elpd import ELPD_COLUMNS, SCALES

_LARGEST_MOVE = 0.1
"""The share by which rounding may move the threshold; well within its own sampling error."""

_REMEDY = (
    'Make the table with az.compare(..., round_to="none") and do not round it, or pass the fits '
    "as models=, or use pb.compare."
)
_ROUNDING_STEPS = 10.0 ** np.arange(-5, 10)[:, None]
"""What a table may have been rounded to; a finer step cannot move a threshold."""


@dataclass(frozen=True, eq=False)
class TableScores:
    """The rows of a table, best first, on the log scale.

    Attributes:
        scores: Elpd up to a constant, from whichever column is the less rounded.
        error: How far rounding may have moved each score.
        dse: Paired standard errors against one model, whose own is 0.
        is_warned: Whether ArviZ doubts the model's elpd.
    """

    table: pd.DataFrame
    elpd: np.ndarray
    scores: np.ndarray
    error: np.ndarray
    se: np.ndarray
    dse: np.ndarray
    is_warned: np.ndarray

    def typical_row_lead(self) -> np.ndarray:
        """The best model's mean lead a row, or 0 where that is within its spread between rows."""
        # A table has no n, but the log density of a normal error has a variance of ½.
        n = np.maximum(2 * self.se[0] ** 2, 1)
        mean = (self.scores[0] - self.scores) / n
        return np.where(mean > (self.dse[0] + self.dse) / np.sqrt(n), mean, 0)

    def check_rounding(self, candidates: np.ndarray) -> None:
        scores, error = self.scores[candidates], self.error[candidates]
        upper = error[: (len(error) + 1) // 2]
        move = np.sqrt(np.mean(upper**2)) + error[(len(error) - 1) // 2 : len(error) // 2 + 1].max()
        if len(scores) > 1 and move > _LARGEST_MOVE * half_normal_scale(scores):
            raise InputError(
                f"The table is rounded enough to move the threshold by over 10%. {_REMEDY}"
            )


def read_table(table: pd.DataFrame) -> TableScores:
    table = with_model_names(table)
    column = next(name for name in ELPD_COLUMNS if name in table)
    if "subsampling_dse" in table:
        raise InputError(
            "The table is from subsampled LOO, whose noise would pass for chance. Use az.loo."
        )
    scales = set(table["scale"]) if "scale" in table else {"log"}
    if len(scales) > 1 or not scales <= set(SCALES):
        raise InputError(
            f"The table's scale must be one of {listing(SCALES)}; it has {listing(scales)}."
        )
    unit = SCALES[scales.pop()]
    shown, diff, se, dse = (_numbers(table, name) for name in (column, "elpd_diff", "se", "dse"))
    is_finite = np.isfinite(shown) & (np.isfinite(diff) | ("elpd_diff" not in table))
    if not is_finite.all():
        raise InputError(
            f"The elpd of {listing(table.index[~is_finite])} is not a finite number. Mend those "
            f"models or leave them out."
        )
    # Only ArviZ's own tables are rounded without the user asking; typed figures are taken as meant.
    may_be_rounded = "rank" in table and "weight" in table and "elpd_diff" in table
    scores, error = shown / unit, _rounding_error(shown, se) * may_be_rounded
    rank = _numbers(table, "rank")
    if may_be_rounded and (finer := _rounding_error(diff, dse)).sum() < error.sum():
        # Generations differ in the sign of the differences, but always rank the best first.
        sign = 1 if diff[rank.argmin()] >= diff[rank.argmax()] else -1
        scores, error = sign * diff / abs(unit), finer
    order = np.lexsort((rank, -scores))
    warned = table.get("warning", table.get("diag_elpd", pd.Series(False, table.index)))
    is_warned = warned.map(str).str.contains("True|k").to_numpy()
    columns = shown / unit, scores, error / abs(unit), se / abs(unit), dse / abs(unit), is_warned
    return TableScores(table.iloc[order], *(values[order] for values in columns))


def is_waic(table: pd.DataFrame) -> bool:
    return "elpd_waic" in table


def with_model_names(table: pd.DataFrame) -> pd.DataFrame:
    """Check the table, and restore its index if a file turned that into a column."""
    if not isinstance(table, pd.DataFrame) or not any(name in table for name in ELPD_COLUMNS):
        raise InputError(
            f"Give the data frame that az.compare returned, with one of the columns "
            f"{listing(ELPD_COLUMNS)}. For fits, LOO results or a matrix, use pb.compare."
        )
    if is_waic(table) and sum(name in table for name in ELPD_COLUMNS) > 1:
        raise InputError("The table mixes WAIC with LOO. Score every model by the same method.")
    names = [name for name in ("Unnamed: 0", "index", "model") if name in table]
    if names and isinstance(table.index, pd.RangeIndex):
        table = table.set_index(names[0]).rename_axis(None)
    if table.empty or not table.index.is_unique or table.index.hasnans:
        raise InputError(
            "The table needs one row for each model, with distinct names. If it came from a file, "
            "read it with index_col=0, keep_default_na=False."
        )
    return table


def _numbers(table: pd.DataFrame, name: str) -> np.ndarray:
    if name not in table:
        return np.full(len(table), np.nan)
    return pd.to_numeric(table[name], errors="coerce").to_numpy(dtype=float, na_value=np.nan)


def _rounding_error(values: np.ndarray, se: np.ndarray) -> np.ndarray:
    """Half the coarsest step that each value may have been rounded to."""
    steps = _ROUNDING_STEPS
    ratios = values / steps
    is_multiple = np.abs(ratios - ratios.round()) <= 1e-15 * np.abs(ratios)
    if not is_multiple[0].all() or not values.any():
        return np.zeros(len(values))
    # All to the same decimals, each by its standard error (ArviZ 1.x), or to two digits.
    plausible = np.maximum(steps[is_multiple.all(axis=1)].max(), 2 * np.nan_to_num(se))
    if ((is_multiple * steps).max(axis=0) * 100 > np.abs(values)).all():
        plausible = np.maximum(plausible, np.abs(values) / 10)
    error = (steps * (is_multiple & (steps <= plausible))).max(axis=0) / 2
    return np.where((values == 0) & (se == 0), 0, error)
