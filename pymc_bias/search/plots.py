"""Plots of a search."""

from dataclasses import fields
from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from pymc_bias.common.axes import (
    axes_for,
    draw_candidates,
    ink,
    label_rows,
    legend_above,
    plain,
)
from pymc_bias.common.correction import Correction
from pymc_bias.common.errors import InputError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from pymc_bias.search.result import SearchPath

_MOST_NAMED_SIZES = 40
_FEWEST_IN_BIN, _MOST_BINS = 20, 10
_CURVES = {
    "elpd": ("raw LOO", "C0", ":", "o"),
    "elpd_corrected": ("corrected", "C1", "--", "s"),
    "elpd_validated": ("held-out ± se", None, "-", "^"),
    "elpd_test": ("test rows, scaled to n", "C2", "-.", "x"),
}


def candidates(path: "SearchPath", ax: "Axes | None", size: int) -> "Axes":
    scores = path.candidates(size)
    if path.method != "loo":
        raise InputError("A projection has no LOO ranking to correct. See .candidates(size).")
    step = path.table.loc[size]
    gains = scores["elpd"].to_numpy() - scores["elpd"][step["term"]] + step["gain"]
    correction = Correction(**{field.name: step[field.name] for field in fields(Correction)})
    return draw_candidates(axes_for(ax), gains, step["term"], correction, f"size {size - 1}")


def calibration(path: "SearchPath", ax: "Axes | None") -> "Axes":
    """The mean response against the mean held-out prediction, in bins of equally many rows."""
    predicted, observed = path.held_out["mean"].to_numpy(), path.observed.to_numpy()
    count = int(np.clip(len(observed) // _FEWEST_IN_BIN, 2, _MOST_BINS))
    bins = np.array_split(np.argsort(predicted, kind="stable"), count)
    x, y = (np.array([values[rows].mean() for rows in bins]) for values in (predicted, observed))
    sizes, z, ax = np.array(list(map(len, bins))), special.ndtri(0.95), axes_for(ax)
    centre, half = y, z * np.array([observed[rows].std() for rows in bins]) / np.sqrt(sizes)
    if "auc" in path.metrics.index:  # Wilson's interval, which has width where all rows agree
        centre = (y * sizes + z**2 / 2) / (sizes + z**2)
        half = np.hypot(half * sizes, z**2 / 2) / (sizes + z**2)
    label = f"mean of about {sizes[0]:,} rows, with its 90% interval"
    ax.plot(x, y, "o", color="C0", label=label)
    ax.vlines(x, centre - half, centre + half, color="C0")
    middle = x.mean(), x.mean()
    ax.axline(
        middle, slope=1, color=ink(), linestyle="--", linewidth=1, label="perfect calibration"
    )
    ax.set(xlabel="held-out prediction", ylabel="observed")
    legend_above(ax)
    return ax


def curves(path: "SearchPath", ax: "Axes | None") -> "Axes":
    table, ax = path.table, axes_for(ax, rows=20)  # room for the names below
    if path.test_rows:
        table["elpd_test"] *= path.n / path.test_rows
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
    if path.validated_elpd is not None:
        marks = {"marker": "*", "markersize": 13, "linestyle": "", "color": "C3", "zorder": 4}
        ax.plot(path.size, path.validated_elpd, label="validated elpd", **marks)  # type: ignore[arg-type]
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


def stability(path: "SearchPath", ax: "Axes | None") -> "Axes":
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
