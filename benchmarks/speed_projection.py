"""Projection beside kulprit, from the same reference draws. Needs `pip install kulprit`."""

import logging
import warnings

import bambi
import kulprit
import numpy as np
from common import best_time, data_folder, read_real, report, show, timed
from scipy import special, stats

import pymc_bias as pb


def split(table, n):
    """Standardised, so that Bambi's centring leaves the intercept alone."""
    table = table.sample(frac=1, random_state=0)
    X = table.drop(columns="y")
    table = table.assign(**(X - X[:n].mean()) / X[:n].std())
    return table[:n].reset_index(drop=True), table[n:]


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


def side_by_side(name, table, n, family):
    training, test = split(table, n)
    terms = training.columns.drop("y")
    priors = {
        "common": bambi.Prior(
            "Normal", mu=0, sigma=0.5 * training["y"].std() if family == "gaussian" else 0.7
        )
    }
    model = bambi.Model(f"y ~ {' + '.join(terms)}", training, family=family, priors=priors)
    fit = model.fit(chains=4, random_seed=0, progressbar=False)
    model.compute_log_likelihood(fit)
    reference = pb.Reference.from_fit(fit, model)

    def ours():
        return pb.forward_search(
            "y ~ .",
            training,
            family=family,
            reference=reference,
            max_terms=len(terms),
            validate=False,
        )

    peer = kulprit.ProjectionPredictive(model, fit)
    report(
        f"{name}, n = {n}, {len(terms)} terms", best_time(ours), timed(peer.project)[0], "kulprit"
    )
    print(f"Reference.from_fit: {best_time(lambda: pb.Reference.from_fit(fit, model)):.3g} s")
    path, rows = ours(), []
    for size, submodel in enumerate(peer):
        gap = path.log_predictive(test, size) - kulprit_log_predictive(submodel, test)
        rows.append(
            {
                "size": size,
                "held-out elpd less kulprit's": gap.sum(),
                "se": gap.std() * len(gap) ** 0.5,
            }
        )
    show(rows, 1)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    folder = data_folder(__doc__)
    side_by_side("Blocks", pb.simulate_blocks(2200, 20, rho=0.5, random_seed=0), 200, "gaussian")
    side_by_side(
        "Diabetes", pb.load_diabetes().rename(columns={"progression": "y"}), 269, "gaussian"
    )
    side_by_side("Sonar", read_real(folder, "Sonar").iloc[:, ::-3], 140, "bernoulli")
