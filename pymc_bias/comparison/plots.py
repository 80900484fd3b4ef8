"""Plots of a comparison."""

from typing import TYPE_CHECKING

import numpy as np

from pymc_bias.common.axes import axes_for, draw_candidates, ink, label_rows, legend_above

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from pymc_bias.comparison.result import Comparison

_MOST_ROWS = 100


def candidates(result: "Comparison", ax: "Axes | None") -> "Axes":
    gains = result.candidate_gains.to_numpy()
    return draw_candidates(axes_for(ax), gains, result.best_candidate, result, result.rival)


def ranking(result: "Comparison", ax: "Axes | None") -> "Axes":
    table = result.table.head(_MOST_ROWS)
    ax, rows = axes_for(ax, len(table)), np.arange(len(table))
    if result.best_set is not None:
        ax.errorbar(
            table["gain"],
            rows,
            xerr=table["dse"],
            fmt="none",
            color="C0",
            alpha=0.5,
            label="se of the difference from the best",
        )
        inside = table["in_best_set"].to_numpy()
        ax.plot(
            table["gain"][inside],
            rows[inside],
            "o",
            color=ink(),
            mfc="none",
            markersize=11,
            label="in the best set",
        )
    ax.plot(table["gain"], rows, "o", color="C0", markersize=5, label="gain")
    ax.plot(table["corrected_gain"], rows, "x", color="C1", label="corrected gain")
    ax.axvline(0, color=ink(), linewidth=0.7)
    ax.axvline(result.threshold, color=ink(), linestyle="--", label="threshold")
    cut = f" (the best {_MOST_ROWS} models)" if len(result.table) > _MOST_ROWS else ""
    ax.set_xlabel(f"elpd gain over {result.rival}{cut}")
    label_rows(ax, table.index)
    legend_above(ax)
    return ax
