"""Plots of a search."""

from typing import TYPE_CHECKING

from pymc_bias.common.axes import (
    axes_for,
    draw_candidates,
    ink,
    label_rows,
    legend_above,
    plain,
)
from pymc_bias.common.errors import InputError
from pymc_bias.common.presentable import draw
from pymc_bias.search.result import SearchPath

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_NAMED_SIZES = 40
_CURVES = {
    "elpd": ("raw LOO", "C0", ":", "o"),
    "elpd_corrected": ("corrected", "C1", "--", "s"),
    "elpd_validated": ("validated ± se", None, "-", "^"),
    "elpd_test": ("test rows, scaled to n", "C2", "-.", "x"),
}


@draw.register(SearchPath)
def _search(path: SearchPath, ax: "Axes | None", *, kind: str, size: int) -> "Axes":
    if kind == "path":
        return _curves(path, axes_for(ax, rows=20))  # room for the names below
    if kind == "stability":
        return _stability(path, ax)
    scores, step = path.candidates(size), path._path.steps[size - 1]
    if step.correction is None:
        raise InputError("A projection has no LOO ranking to correct. See .candidates(size).")
    gains = scores["elpd"].to_numpy() - scores["elpd"].max() + step.gain
    return draw_candidates(
        axes_for(ax), gains, path.order[size - 1], step.correction, f"size {size - 1}"
    )


def _curves(path: SearchPath, ax: "Axes") -> "Axes":
    table = path.table
    if path._test is not None:
        table["elpd_test"] *= path.n / path._test.shape[1]
    for column, (label, colour, line, marker) in _CURVES.items():
        if column in table:
            ax.plot(
                table[column],
                color=colour or ink(),
                linestyle=line,
                marker=marker,
                markevery=len(table) // 25 + 1,
                markersize=4,
                label=label,
            )
    if "validated_se" in table:
        centre, se = table["elpd_validated"], table["validated_se"]
        ax.fill_between(table.index, centre - se, centre + se, color=ink(), alpha=0.12, linewidth=0)
    if path.reference_elpd is not None:
        ax.axhline(path.reference_elpd, color="C1", linestyle="--", label="reference model")
    ax.axvline(path.size, color=ink(), linewidth=1, label=f"suggested size {path.size}")
    ax.set(xlabel="size", ylabel="elpd")
    # Held-out curves can plunge so far that the part worth seeing would be a flat line.
    lowest_early = table.filter(like="elpd").head(path.size + 1).min(axis=None)
    floor = lowest_early - max(table["elpd"].max() - table["elpd"][0], 20)
    if ax.get_ylim()[0] < floor:
        highest = ax.dataLim.y1
        ax.set_ylim(floor, highest + 0.05 * (highest - floor))
    if len(table) <= _MOST_NAMED_SIZES + 1:
        labels = [f"{plain(term, 22)}  {size}" for size, term in table["term"].items()]
        ax.set_xticks(table.index, labels, rotation=90, fontsize=9)
        ax.set_xlabel("term added, and size")
    legend_above(ax, 3)
    return ax


def _stability(path: SearchPath, ax: "Axes | None") -> "Axes":
    shares = path.stability.drop(columns="selected")
    if shares.empty:
        raise InputError("The search took no step, so there is no stability to plot.")
    # Terms that only a stray fold picked would bury the others.
    shares = shares[shares.index.isin(path.order) | (shares.iloc[:, -1] >= 0.5)]
    ax, (rows, sizes) = axes_for(ax, len(shares)), shares.shape
    image = ax.imshow(
        shares,
        cmap="Greys",
        vmin=0,
        vmax=1,
        aspect="auto",
        extent=(0.5, sizes + 0.5, rows - 0.5, -0.5),
    )
    ax.axvline(
        path.size + 0.5,
        color="C1",
        linestyle="--",
        linewidth=2,
        label=f"suggested size {path.size}",
        clip_on=False,
    )
    ax.figure.colorbar(image, ax=ax, label="share of folds with the term", shrink=min(1, 20 / rows))
    ax.grid(False)
    ax.set_xlabel("size")
    ax.locator_params(axis="x", integer=True)
    label_rows(ax, shares.index)
    legend_above(ax)
    return ax
