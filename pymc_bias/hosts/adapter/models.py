"""PyMC's samplers and Bambi's models."""

from typing import Any

import numpy as np

from pymc_bias.hosts.adapter.fits import is_arviz_1


def start_chain(step: Any, rng: np.random.Generator, tune: int, draws: int) -> None:
    if hasattr(step, "setup_chain"):
        step.setup_chain(rng, tune, draws)
    else:
        step.set_rng(rng)


def bambi_parameters(model: Any) -> dict[str, Any]:
    """The likelihood's parameters, which the Bambi for PyMC 5 calls components."""
    return model.parameters if hasattr(model, "parameters") else model.components


def bambi_new_groups() -> dict[str, bool]:
    """The options of `predict` that allow unseen groups."""
    return {} if is_arviz_1() else {"sample_new_groups": True}


def is_bambi(model: object) -> bool:
    return any(base.__module__.startswith("bambi.") for base in type(model).__mro__)
