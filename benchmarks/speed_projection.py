"""Projection beside kulprit, from the same reference draws. Needs `pip install kulprit`."""

import logging
import warnings

import bambi
import kulprit
import numpy as np
from common import best_time, data_folder, read_real, report, show, timed
from scipy import special, stats

import pymc_bias as pb

FOLDS = 4


def splits(table):
    """Standardised on the training rows, so that Bambi's centring leaves the intercept alone."""
    folds = np.random.default_rng(0).permutation(len(table)) % FOLDS
    for fold in range(FOLDS):
        X = table.drop(columns="y")
        scaled = table.assign(**(X - X[folds != fold].mean()) / X[folds != fold].std())
        yield scaled[folds != fold].reset_index(drop=True), scaled[folds == fold]


def kulprit_log_predictive(submodel, test):
    draws = {
        name: values.values.reshape(-1, 1) for name, values in submodel.idata.posterior.items()
    }
    eta = draws["Intercept"] + sum(
        draws[term] * test[term].to_numpy() for term in submodel.term_names
    )
    y = test["y"].to_numpy()
    logs = (
        stats.norm.logpdf(y, eta, draws["sigma"])
        if "sigma" in draws
        else special.log_expit((2 * y - 1) * eta)
    )
    return special.logsumexp(logs, axis=0) - np.log(len(logs))


def one_split(training, test, family):
    """Our seconds and kulprit's, then each one's sizes × rows of held-out log density."""
    terms = training.columns.drop("y")
    scale = 0.5 * training["y"].std() if family == "gaussian" else 0.7
    priors = {"common": bambi.Prior("Normal", mu=0, sigma=scale)}
    model = bambi.Model(f"y ~ {' + '.join(terms)}", training, family=family, priors=priors)
    fit = model.fit(chains=4, random_seed=0, progressbar=False)
    model.compute_log_likelihood(fit)
    options = {"family": family, "reference": pb.Reference.from_fit(fit, model), "validate": False}

    def ours():
        return pb.forward_search("y ~ .", training, max_terms=len(terms), **options)

    path, peer = ours(), kulprit.ProjectionPredictive(model, fit)
    return (
        best_time(ours),
        timed(peer.project)[0],
        np.array([path.log_predictive(test, size) for size in range(len(terms) + 1)]),
        np.array([kulprit_log_predictive(submodel, test) for submodel in peer]),
    )


def side_by_side(name, table, family):
    results = [one_split(*split, family) for split in splits(table)]
    our_time, their_time, ours, theirs = zip(*results, strict=True)
    work = f"{name}, {FOLDS} folds of n = {len(table)}, {table.shape[1] - 1} terms"
    report(work, np.mean(our_time), np.mean(their_time), "kulprit")
    ours, theirs, root_n = np.hstack(ours), np.hstack(theirs), len(table) ** 0.5
    columns = {
        "size": range(len(ours)),
        "held-out elpd": ours.sum(axis=1),
        "se": ours.std(axis=1) * root_n,
        "less kulprit's": (ours - theirs).sum(axis=1),
        "paired se": (ours - theirs).std(axis=1) * root_n,
    }
    show(columns, 1)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    folder = data_folder(__doc__)
    side_by_side("Blocks", pb.simulate_blocks(400, 20, rho=0.5, random_seed=0), "gaussian")
    side_by_side("Diabetes", pb.load_diabetes().rename(columns={"progression": "y"}), "gaussian")
    side_by_side("Sonar", read_real(folder, "Sonar").iloc[:, ::-3], "bernoulli")
