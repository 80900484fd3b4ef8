"""The user's own reference model for projection."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pymc_bias.common.errors import InputError
from pymc_bias.common.limits import MAX_DRAW_VALUES
from pymc_bias.design.design import Design
from pymc_bias.engines.protocol import EngineFactory

_FEWEST_DRAWS, _MOST_DRAWS = 50, 4000


@dataclass(frozen=True, eq=False, repr=False)
class Reference:
    """Posterior draws of a reference model, on the rows that the search is given.

    Attributes:
        linear_predictor: Draws × rows, or chains × draws × rows, with any offset included.
        sigma: Draws of σ, for a Gaussian model.
    """

    linear_predictor: Any
    sigma: Any = None
    _mean_of: str | None = field(default=None, kw_only=True)
    _response: np.ndarray | None = field(default=None, kw_only=True)

    @classmethod
    def from_fit(cls, fit: object, model: object) -> "Reference":
        """From a fit of a PyMC or Bambi model with a normal, binomial or Poisson likelihood.

        It uses the data that were fitted. Weights, censoring and truncation are refused.
        """
        from pymc_bias.hosts.user_models import fitted_response, likelihood_parameters

        family, mean, sigma = likelihood_parameters(fit, model)
        return cls(mean, sigma, _mean_of=family, _response=fitted_response(fit))


def read_reference(reference: Reference, design: Design) -> EngineFactory:
    """What makes projection engines from these draws."""
    from pymc_bias.engines.projection.divergence import Predictions
    from pymc_bias.engines.projection.engine import ReweightedReference

    if not isinstance(reference, Reference):
        raise InputError(
            "Give reference= as pb.Reference.from_fit(fit, model) or pb.Reference(eta, sigma)."
        )
    family, data = design.family, design.regression
    if reference._mean_of not in (None, family.name):
        raise InputError(f"The reference is a {reference._mean_of} model. Give that as family=.")
    if family.has_sigma == (reference.sigma is None):
        raise InputError(
            "A reference has draws of sigma exactly when family='gaussian'. Mend one of them."
        )
    eta = _draws_first(reference.linear_predictor)
    rows = _matching_rows(eta, design)
    eta = eta.reshape(-1, eta.shape[-1])
    sigma = None if reference.sigma is None else _draws_first(reference.sigma).ravel()
    is_valid = sigma is None or (len(sigma) == len(eta) and (sigma > 0).all())
    if len(eta) < _FEWEST_DRAWS or not is_valid or not np.isfinite(eta).all():
        raise InputError(
            f"A reference needs at least {_FEWEST_DRAWS} finite draws, and one positive σ for each."
        )
    if reference._response is not None and not np.allclose(reference._response[rows], data.rows.y):
        raise InputError(
            "The reference was fitted to another response, to rows in another order, or with the "
            "other label as the success. Give the search the same rows and coding."
        )
    most = min(_MOST_DRAWS, max(MAX_DRAW_VALUES // (10 * data.n), 400))
    predictions = Predictions(eta, sigma).take(slice(None, None, -(-len(eta) // most)), rows)
    if reference._mean_of:
        predictions = Predictions(family.linear_predictor(predictions.eta), predictions.sigma)
    return ReweightedReference(family, predictions, predictions.log_likelihood(family, data.rows))


def _draws_first(draws: Any) -> np.ndarray:
    leading = [dim for dim in ("chain", "draw", "sample") if dim in getattr(draws, "dims", ())]
    return np.asarray(draws.transpose(*leading, ...) if leading else draws, dtype=float)


def _matching_rows(eta: np.ndarray, design: Design) -> np.ndarray | slice:
    used, total = len(design.positions), len(design.positions) + design.left_out.rows
    if eta.ndim not in (2, 3) or eta.shape[-1] not in (used, total):
        raise InputError(f"The reference has shape {eta.shape}; give draws × {used} rows.")
    return slice(None) if eta.shape[-1] == used else design.positions
