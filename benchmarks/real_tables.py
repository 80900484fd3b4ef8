"""Held-out error on real tables, against cross-validated lasso, ridge and abess.

The error is the mean squared error for a regression and the log loss for a binary table. The peers
need abess, and R with glmnet. Their results are kept in a file, so that they run only once.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import PUBLISHED, show
from scipy.special import expit
from tables import HALVES, NOISE_COLUMNS, dummy_coded, real_tables

import pymc_bias as pb

OUTER_FOLDS, INNER_FOLDS = 5, 10
REPEAT_BELOW = 200  # Smaller tables are split twice.
SMALLEST_PROBABILITY = 1e-5  # As in cv.glmnet: one sure mistake must not cost infinitely much.

# Each column of the splits gives a training row's inner fold, and 0 for a test row. Each line of
# output is one fit's slopes and then its test predictions. glmnet's own grid for ridge ends at
# penalties that are often too large, so it is extended.
GLMNET = """
suppressMessages(library(glmnet))
arguments <- commandArgs(TRUE)
data <- as.matrix(read.table(arguments[1]))
y <- data[, 1]
x <- data[, -1]
for (fold in read.table(arguments[2])) for (alpha in c(1, 0)) {
  train <- fold > 0
  fit <- cv.glmnet(x[train, ], y[train], family = arguments[3], alpha = alpha, nlambda = 50,
                   foldid = fold[train], lambda.min.ratio = if (alpha == 1) 1e-3 else 1e-6)
  mean <- predict(fit, x[!train, ], s = "lambda.min", type = "response")
  cat(as.vector(coef(fit, s = "lambda.min"))[-1], mean, "\\n")
}
"""


def splits(table):
    """For each outer fold, every training row's inner fold from 1 up, and 0 for the test rows."""
    rng, y = np.random.default_rng([table.seed, 2]), table.data["y"].to_numpy()
    classes = y if table.kind == "binary" else np.zeros(len(y))

    def deal(rows, count):
        order = np.lexsort((rng.random(len(y))[rows], classes[rows]))
        return np.argsort(order) % count

    found = []
    for _ in range(2 if len(y) < REPEAT_BELOW else 1):
        outer = deal(slice(None), OUTER_FOLDS)
        for fold in range(OUTER_FOLDS):
            inner = np.zeros(len(y), int)
            inner[outer != fold] = 1 + deal(outer != fold, INNER_FOLDS)
            found.append(inner)
    return found


def our_fits(train, test, family):
    """Each method's predictions for the test rows, and its number of terms."""
    options = {"family": family, "validate": False, "progressbar": False}
    path = pb.forward_search("y ~ .", train, **options)
    published = pb.forward_search("y ~ .", train, **PUBLISHED, **options)
    return {
        "suggested": (path.predict(test)["mean"], path.size),
        "average": (path.average.predict(test)["mean"], np.nan),
        "published": (published.predict(test)["mean"], published.size),
    }


def score_ours(table, noise, fits=our_fits):
    """One row for each method in `fits`, with its held-out error and mean number of terms."""
    data = table.with_noise(noise)
    folds = [fits(data[fold > 0], data[fold == 0], table.family) for fold in splits(table)]
    return _score(table, noise, folds).assign(kind=table.kind, half=table.half)


def score_peers(table, noise, rscript="Rscript"):
    """The error and the number of terms of lasso, ridge and abess."""
    import abess

    x, terms = dummy_coded(table.with_noise(noise))
    y, binary, folds = table.data["y"].to_numpy(), table.kind == "binary", []
    lines = iter(_run_glmnet(x, y, splits(table), "binomial" if binary else "gaussian", rscript))
    for fold in splits(table):
        train, fits = fold > 0, {}
        for method in ("lasso", "ridge"):
            slopes, mean = np.split(next(lines), [len(terms)])
            fits[method] = mean, len(set(terms[slopes != 0]))
        z = (x - x[train].mean(axis=0)) / x[train].std(axis=0)
        model = (abess.LogisticRegression if binary else abess.LinearRegression)(cv=INNER_FOLDS)
        model.fit(z[train], y[train], cv_fold_id=fold[train] - 1)
        linear = model.intercept_ + z[~train] @ model.coef_
        mean = expit(linear) if binary else linear  # predict_proba overflows on separated classes.
        fits["abess"] = mean, len(set(terms[model.coef_ != 0]))
        folds.append(fits)
    return _score(table, noise, folds)


def cached_peers(tables, file, rscript="Rscript"):
    """The peers' rows from the file, to which those that it lacks are first added."""
    file = Path(file)
    done = set(pd.read_csv(file).groupby(["table", "noise"]).groups) if file.exists() else set()
    for table in tables:
        for noise in NOISE_COLUMNS:
            if (table.name, noise) not in done:
                rows = score_peers(table, noise, rscript)
                rows.to_csv(file, mode="a", header=not file.exists(), index=False)
    return pd.read_csv(file)


def summarise(ours, peers):
    """Each method's error over that of the better of lasso and ridge ("best"), and of abess."""
    keys, rows = ["table", "noise"], []
    errors, terms = (
        peers.pivot(index=keys, columns="method", values=v) for v in ("error", "terms")
    )
    bars = {"best": errors[["lasso", "ridge"]].min(axis=1), "abess": errors["abess"]}
    labels = ours[[*keys, "kind", "half"]].drop_duplicates()
    scores = pd.concat([ours, peers.merge(labels)], ignore_index=True)
    scores = scores.join(pd.DataFrame(bars | {"lasso terms": terms["lasso"]}), on=keys)
    cells = ["kind", "noise", "half", "method"]
    for cell, group in scores.set_index("table").groupby(cells):
        row = dict(zip(cells, cell, strict=True)) | {"tables": len(group)}
        ratios = {bar: group["error"] / group[bar] for bar in bars}
        for bar, ratio in ratios.items():
            row[f"over {bar}"] = np.exp(np.log(ratio).mean(skipna=False))
            row[f"ahead of {bar}"] = (ratio < 1).sum()
        row["terms, total"] = group["terms"].sum(skipna=False) / group["lasso terms"].sum()
        row["terms, median"] = (group["terms"] / group["lasso terms"]).median()
        rows.append(row | {"worst": ratios["best"].idxmax(), "its ratio": ratios["best"].max()})
    return pd.DataFrame(rows)


def _run_glmnet(x, y, folds, family, rscript):
    with tempfile.TemporaryDirectory() as folder:
        script, data, split = (Path(folder, name) for name in ("fit.R", "data", "splits"))
        script.write_text(GLMNET)
        np.savetxt(data, np.column_stack([y, x]))
        np.savetxt(split, np.transpose(folds), fmt="%d")
        output = subprocess.check_output([rscript, script, data, split, family], text=True)
    return [np.array(line.split(), float) for line in output.splitlines()]


def _score(table, noise, folds):
    y = np.concatenate([table.data["y"][fold == 0] for fold in splits(table)])
    rows = []
    for method in folds[0]:
        means, terms = zip(*(fits[method] for fits in folds), strict=True)
        mean = np.concatenate(means)
        if table.kind == "binary":
            losses = -np.log(np.maximum(np.where(y == 1, mean, 1 - mean), SMALLEST_PROBABILITY))
        else:
            losses = (y - mean) ** 2
        rows.append({"method": method, "error": losses.mean(), "terms": np.mean(terms)})
    return pd.DataFrame([{"table": table.name, "noise": noise} | row for row in rows])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", type=Path, help="CSV file that keeps the peers' results")
    parser.add_argument("--half", choices=HALVES, help="use only this half of the tables")
    parser.add_argument("--rscript", default="Rscript", help="the program that runs R")
    arguments = parser.parse_args()
    tables = [table for table in real_tables() if arguments.half in (None, table.half)]
    peers = cached_peers(tables, arguments.peers, arguments.rscript)
    ours = pd.concat(score_ours(table, noise) for table in tables for noise in NOISE_COLUMNS)
    show(summarise(ours, peers))
