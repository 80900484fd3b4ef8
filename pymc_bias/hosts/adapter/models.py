"""PyMC's samplers and Bambi's models."""

from typing import Any

import numpy as np


def start_chain(step: Any, rng: np.random.Generator, tune: int, draws: int) -> None:
    if hasattr(step, "setup_chain"):
        step.setup_chain(rng, tune, draws)
    else:
        step.set_rng(rng)


def bambi_parameters(model: Any) -> dict[str, Any]:
    """The likelihood's parameters, which the Bambi for PyMC 5 calls components."""
    return model.parameters if hasattr(model, "parameters") else model.components


def bambi_response(model: Any) -> Any:
    return model.response_term if hasattr(model, "response_term") else model.response_component.term


def is_bambi(model: object) -> bool:
    return any(base.__module__.startswith("bambi.") for base in type(model).__mro__)
