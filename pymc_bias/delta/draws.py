"""Read draws of δ from a fit or an array."""

from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from pymc_bias.common.errors import InputError
from pymc_bias.hosts.types import FitContainer

DeltaDraws: TypeAlias = ArrayLike | FitContainer
"""An array of δ, or a fit that holds `delta`."""


def read_delta(draws: DeltaDraws) -> np.ndarray:
    """Chains × draws."""
    if hasattr(draws, "posterior"):
        if "delta" not in draws.posterior:
            raise InputError("The posterior has no 'delta'. Sample a bias_model, or use add_delta.")
        draws = draws.posterior["delta"].transpose("chain", "draw")
    delta = np.atleast_2d(np.asarray(draws, dtype=float))
    if delta.ndim != 2 or delta.shape[1] < 4 or not np.isfinite(delta).all():
        raise InputError("Give finite draws of δ, at least 4, as a vector or as chains × draws.")
    return delta
