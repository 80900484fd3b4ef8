"""Tiny searches of users' models that spend no time in a compiler."""

import pytensor
import pytest
from pytensor.compile.mode import Mode

import pymc_bias as pb

TINY = pb.MCMC(draws=80, tune=25, chains=1, sampler="pymc")


def without_compilers():
    return pytensor.config.change_flags(mode=Mode("py", "fast_compile"), cxx="")


@pytest.fixture(autouse=True)
def uncompiled():
    with without_compilers():
        yield


def fit_all(model, forced, *args, **options):
    """The model of these terms, in one fit."""
    return pb.forward_search(model, *args, force=forced, max_terms=0, inference=TINY, **options)


def draws_of(path):
    """Each variable's draws, with a last axis that broadcasts over rows if it is a scalar."""
    variables = path.draws().posterior.data_vars
    return {name: v.values.reshape(v.shape[0] * v.shape[1], -1) for name, v in variables.items()}
