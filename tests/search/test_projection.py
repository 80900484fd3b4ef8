import bambi
import numpy as np
import pymc as pm
import pytest
from oracles import pointwise_of
from scipy import optimize, special, stats

import pymc_bias as pb

FORMULA = "y ~ a + b + c + d"
FAMILIES = {
    "gaussian": ("data", {}),
    "logit": ("binary", {"family": "bernoulli"}),
    "probit": ("binary", {"family": "bernoulli", "link": "probit"}),
    "poisson": ("counts", {"family": "poisson"}),
}


def design(table, terms):
    return np.column_stack([np.ones(len(table)), table[list(terms)]])


def reference_draws(table, **options):
    path = pb.forward_search(FORMULA, table, force=list("abcd"), validate=False, **options)
    posterior = path.draws(draws=100, random_seed=0).posterior
    beta = posterior["beta"].values.reshape(400, -1)
    return beta @ design(table, "abcd").T, posterior[
        "sigma"
    ].values.ravel() if "sigma" in posterior else None


def divergence(kind, eta, sigma, own_eta, own_sigma):
    if kind == "gaussian":
        return np.sum(
            np.log(own_sigma / sigma) + (sigma**2 + (eta - own_eta) ** 2) / (2 * own_sigma**2) - 0.5
        )
    if kind == "poisson":
        return special.kl_div(np.exp(eta), np.exp(own_eta)).sum()
    cdf = special.expit if kind == "logit" else stats.norm.cdf
    return np.sum(
        special.rel_entr(cdf(eta), cdf(own_eta)) + special.rel_entr(cdf(-eta), cdf(-own_eta))
    )


@pytest.mark.parametrize("kind", FAMILIES)
def test_projections_minimise_the_divergence_and_reach_the_reference(request, kind):
    fixture, options = FAMILIES[kind]
    table = request.getfixturevalue(fixture)
    eta, sigma = reference_draws(table, **options)
    path = pb.forward_search(
        FORMULA, table, reference=pb.Reference(eta, sigma), validate=False, **options
    )

    def closest(terms, draw):
        X, own = design(table, terms), 1 if sigma is None else sigma[draw]
        return optimize.minimize(
            lambda p: divergence(kind, eta[draw], own, X @ p[1:], np.exp(p[0])),
            np.zeros(len(terms) + 2),
            tol=1e-9,
        )

    projected = path.draws(2, chains=1).posterior
    for draw in (0, 150, 399):
        best = closest(path.order[:2], draw).x
        np.testing.assert_allclose(projected["beta"][0, draw], best[1:], atol=1e-4)
        assert sigma is None or projected["sigma"][0, draw].item() == pytest.approx(
            np.exp(best[0]), abs=1e-4
        )
    totals = {term: sum(closest([term], draw).fun for draw in range(0, 400, 20)) for term in "abcd"}
    assert path.order[0] == min(totals, key=totals.get)
    np.testing.assert_allclose(
        path.draws(4, chains=1).posterior["beta"][0].values @ design(table, path.order).T,
        eta,
        atol=1e-5,
    )
    assert path.table["elpd"][4] == pytest.approx(path.reference_elpd, abs=1e-4)


def test_the_result_claims_no_correction_and_follows_its_rule():
    path = pb.forward_search(
        "y ~ .", pb.simulate_blocks(150, 20, random_seed=0), method="projection", prior="normal"
    )
    table = path.table
    assert not {"elpd_corrected", "threshold"} & set(table)
    assert "not applied" in " ".join(str(path).split())
    assert (
        path.size == (table["reference_gap"] >= -np.maximum(table["reference_gap_se"], 4)).idxmax()
    )
    assert path.validated_elpd == pytest.approx(table["elpd_validated"][path.size])


def test_reweighting_the_reference_approximates_refitting_it(data):
    reference = pb.sample_exact(model := pb.bias_model(FORMULA, "y ~ a", data), random_seed=0)
    folds = np.arange(80) % 20
    reweighted = pb.forward_search(
        FORMULA, data, reference=pb.Reference.from_fit(reference, model), folds=folds
    )
    refitted = pb.forward_search(FORMULA, data, method="projection", prior="flat", folds=folds)
    np.testing.assert_allclose(
        reweighted.table["elpd_validated"], refitted.table["elpd_validated"], atol=1.5
    )
    exact = pointwise_of(pb.candidate_loo([FORMULA], data, prior="flat")[FORMULA]).sum()
    assert reweighted.reference_elpd == pytest.approx(exact, abs=1.5)


def test_factors_hierarchy_and_forced_terms(data):
    path = pb.forward_search(
        "y ~ a * g + d", data, method="projection", prior="normal", force="d", validate=False
    )
    assert (path.forced, path.order) == (("d",), ("a", "g", "a:g"))


def test_bambi_and_pymc_references(binary):
    options = {
        "draws": 300,
        "tune": 300,
        "chains": 2,
        "cores": 1,
        "random_seed": 0,
        "progressbar": False,
    }
    model = bambi.Model("y ~ a + b + (1|g)", binary, family="bernoulli")
    with pm.Model() as own:
        pm.Bernoulli(
            "y", logit_p=design(binary, "abcd") @ pm.Normal("beta", shape=5), observed=binary.y
        )
        fit = pm.sample(**options)
    for reference in (
        pb.Reference.from_fit(model.fit(**options), model),
        pb.Reference.from_fit(fit, own),
    ):
        path = pb.forward_search("y ~ .", binary, family="bernoulli", reference=reference)
        assert path.selected[0] == "a"
        assert path.table["reference_gap"].iloc[-1] == pytest.approx(0, abs=0.5)
        with pytest.raises(pb.InputError, match="another order"):
            pb.forward_search("y ~ .", binary.iloc[::-1], family="bernoulli", reference=reference)
        with pytest.raises(pb.InputError, match="family="):
            pb.forward_search("y ~ .", binary, reference=reference)


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        (pb.Reference(np.zeros((100, 79)), np.ones(100)), "80 rows"),
        (pb.Reference(np.zeros((100, 80))), "sigma"),
        (pb.Reference(np.zeros((10, 80)), np.ones(10)), "at least 50"),
        (np.zeros((100, 80)), "pb.Reference"),
    ],
)
def test_unusable_references_are_refused(data, reference, message):
    with pytest.raises(pb.InputError, match=message):
        pb.forward_search(FORMULA, data, reference=reference)
