"""Every public function that reads a formula and a table, reduced to a few numbers."""

import numpy as np
from oracles import pointwise_of

import pymc_bias as pb


def reduced(formula):
    return formula.split("~")[0] + "~ 1"


def model_bias(formula, table):
    bias = pb.model_bias(formula, reduced(formula), table)
    return [bias.n, bias.threshold, bias.mallows]


def bias_model(formula, table):
    model = pb.bias_model(formula, reduced(formula), table)
    return pb.sample_exact(model, 5, chains=1, random_seed=0).posterior["delta"].values


def algorithm_a(formula, table):
    # Its draws depend on the basis that an SVD happens to pick, so only their level is comparable.
    return [pb.algorithm_a(formula, reduced(formula), table, draws=40_000, random_seed=0).mean()]


def candidate_loo(formula, table):
    loos = pb.candidate_loo([formula, reduced(formula)], table)
    return [pointwise_of(loo).sum() for loo in loos.values()]


def forward_search(formula, table):
    path = pb.forward_search(formula, table)
    return [*path.table["elpd_corrected"], path.validated_elpd]


def flat_search(formula, table):
    return pb.forward_search(formula, table, prior="flat", validate=False).table["elpd"]


ENTRY_POINTS = [model_bias, bias_model, algorithm_a, candidate_loo, forward_search, flat_search]


def assert_same(entry, found, expected, rtol=1e-7):
    np.testing.assert_allclose(
        entry(*found), entry(*expected), rtol=0.02 if entry is algorithm_a else rtol
    )
