"""The plot of a model average."""

from typing import TYPE_CHECKING

from pymc_bias.common.axes import axes_for, ink, label_rows, legend_above

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from pymc_bias.averaging.result import ModelAverage

_MOST_ROWS = 30


def inclusion(average: "ModelAverage", ax: "Axes | None") -> "Axes":
    shares = average.inclusion.drop(list(average.forced))
    shown = shares.head(_MOST_ROWS)
    ax = axes_for(ax, len(shown))
    ax.barh(range(len(shown)), shown, color="C0", height=0.7)
    ax.axvline(0.5, color=ink(), linestyle="--", linewidth=1, label="as likely in as out")
    cut = (
        f" (the likeliest {len(shown)} of {len(shares):,} terms)"
        if len(shown) < len(shares)
        else ""
    )
    ax.set(xlim=(0, 1), xlabel=f"probability of being in the model{cut}")
    label_rows(ax, shown.index)
    legend_above(ax)
    return ax
