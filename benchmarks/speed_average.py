"""`model_average` beside R's BMS, at equal Monte Carlo error. It needs Rscript with BMS."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
from common import report, timed

import pymc_bias as pb

N, P, RUNS = 2000, 50, 10
SHAPES = {
    "8 clear effects": (0.0, np.linspace(1, 0.2, 8)),
    "15 fading effects, ρ = 0.7": (0.7, np.geomspace(0.3, 0.02, 15)),
}
# Each line of output is one run's seconds, then its inclusion probabilities.
BMS = """
a <- commandArgs(TRUE); d <- read.table(a[1])
for (seed in seq_len(a[2])) {
  set.seed(seed)
  time <- system.time(fit <- BMS::bms(d, burn = 1000, iter = 50000, nmodel = 0, user.int = FALSE))
  cat(time[["elapsed"]], coef(fit, order.by.pip = FALSE)[, "PIP"], "\\n")
}
"""


def relative_variance(inclusion):
    """Between runs, over that of one independent draw, since the two priors are not the same."""
    mean = inclusion.mean(axis=0)
    return inclusion.var(axis=0, ddof=1).sum() / np.sum(mean * (1 - mean))


def run_bms(X, y):
    with tempfile.TemporaryDirectory() as folder:
        script, data = Path(folder, "run.R"), Path(folder, "data")
        script.write_text(BMS)
        np.savetxt(data, np.column_stack([y, X]))
        output = subprocess.check_output(["Rscript", script, data, str(RUNS)], text=True)
    return np.array([line.split() for line in output.splitlines()], float)


def run_ours(X, y):
    runs = [timed(lambda s=s: pb.model_average(X, y, random_seed=s)) for s in range(RUNS + 1)]
    return np.array([[seconds, *found.inclusion.sort_index()] for seconds, found in runs[1:]])


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    for name, (rho, effects) in SHAPES.items():
        shared = rng.standard_normal((N, P // 5)).repeat(5, axis=1)
        X = np.sqrt(rho) * shared + np.sqrt(1 - rho) * rng.standard_normal((N, P))
        y = X[:, : len(effects)] @ effects + rng.standard_normal(N)
        ours, theirs = run_ours(X, y), run_bms(X, y)
        longer = relative_variance(theirs[:, 1:]) / relative_variance(ours[:, 1:])
        seconds = np.median(theirs[:, 0])
        print(f"BMS takes {seconds:.2f} s for 50,000 draws, and needs {longer:.1f} times as many.")
        report(name, np.median(ours[:, 0]), seconds * longer, "BMS")
