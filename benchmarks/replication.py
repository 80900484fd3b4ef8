"""Rerun McLatchie and Vehtari's forward-search experiments, and draw the figures for the docs."""

from itertools import product
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from common import PUBLISHED, REAL_DATA, data_folder, read_real, show

import pymc_bias as pb

FIGURES = Path(__file__).parents[1] / "docs" / "figures"
STEPS, TEST_ROWS = 30, 2000
REPLICATIONS = {"normal": 100, "r2d2": 15}
CURVES = {
    "elpd": ("raw LOO", ":"),
    "elpd_corrected": ("corrected", "--"),
    "held_out": ("held out", "-"),
}


def draw(ax, table, size, title):
    for column, (label, line) in CURVES.items():
        ax.plot(table[column], line, label=label)
    ax.axvline(size, color="black", linewidth=0.8, label="suggested size")
    ax.set_title(title, fontsize=10)


def finish(figure, name):
    figure.supxlabel("size")
    figure.supylabel("elpd per row")
    figure.legend(
        *figure.axes[0].get_legend_handles_labels(),
        loc="outside upper center",
        ncols=4,
        frameon=False,
    )
    figure.savefig(FIGURES / name, dpi=80)


def summarise(table, size):
    at = table.loc[size]
    return {
        "size": size,
        "raw peak": table["elpd"].idxmax(),
        "best size": table["held_out"].idxmax(),
        "raw error": at["elpd"] - at["held_out"],
        "corrected error": at["elpd_corrected"] - at["held_out"],
        "loss": table["held_out"].max() - at["held_out"],
        "loss at raw peak": table["held_out"].max() - table["held_out"][table["elpd"].idxmax()],
    }


def simulations():
    figure, axes = plt.subplots(4, 3, figsize=(11, 11), sharex=True, layout="constrained")
    rows = []
    for seed, (prior, rho, n) in enumerate(product(REPLICATIONS, (0, 0.9), (100, 200, 400))):
        rng, tables, summaries = np.random.default_rng(seed % 6), [], []
        for _ in range(REPLICATIONS[prior]):
            data, test = (pb.simulate_blocks(m, rho=rho, random_seed=rng) for m in (n, TEST_ROWS))
            chosen = pb.Normal(1) if prior == "normal" else pb.R2D2()
            path = pb.forward_search(
                "y ~ .", data, prior=chosen, max_terms=STEPS, validate=False, test=test, **PUBLISHED
            )
            table = path.table[["elpd", "elpd_corrected"]] / n
            tables.append(table.assign(held_out=path.table["elpd_test"] / TEST_ROWS))
            summaries.append(summarise(tables[-1], path.size))
        means = {key: np.mean([summary[key] for summary in summaries]) for key in summaries[0]}
        rows.append({"prior": prior, "rho": rho, "n": n, **means})
        draw(
            axes.flat[seed],
            sum(tables) / len(tables),
            means["size"],
            f"{prior}, ρ = {rho}, n = {n}",
        )
    show(rows)
    finish(figure, "replication_simulated.png")


def real_data(folder):
    figure, axes = plt.subplots(2, 4, figsize=(12, 6), sharey="col", layout="constrained")
    rows = []
    for column, name in enumerate(REAL_DATA):
        data, options = (
            read_real(folder, name),
            {"family": "bernoulli", "link": "probit", "max_terms": 15},
        )
        priors = {"normal": pb.Normal(1), "horseshoe": pb.Horseshoe()}
        if name == "Crime":
            options = {"max_terms": STEPS}
            priors = {
                "normal": pb.Normal(1),
                "r2d2": pb.R2D2(mean_r2=0.2, precision=5, concentration=1),
            }
        for row, (label, prior) in enumerate(priors.items()):
            path = pb.forward_search(
                "y ~ .", data, prior=prior, validate=True, **options, **PUBLISHED
            )
            table = path.table.rename(columns={"elpd_validated": "held_out"})[list(CURVES)] / len(
                data
            )
            rows.append({"data": name, "prior": label, **summarise(table, path.size)})
            draw(axes[row, column], table, path.size, f"{name}, {label}")
    show(rows)
    finish(figure, "replication_real.png")


if __name__ == "__main__":
    folder = data_folder(__doc__)
    simulations()
    real_data(folder)
