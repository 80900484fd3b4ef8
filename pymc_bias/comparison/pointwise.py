"""Read fits, LOO results or a matrix as each model's pointwise elpd."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias, cast

import numpy as np
import pandas as pd

from pymc_bias.common.errors import InputError, listing
from pymc_bias.common.limits import check_model_count
from pymc_bias.comparison import monte_carlo
from pymc_bias.design.table import Table, is_frame
from pymc_bias.engines.fitted import FITTED, FittedRegression

if TYPE_CHECKING:
    import xarray as xr

Pointwise: TypeAlias = "np.ndarray | pd.Series | xr.DataArray"

UNTRANSFORMED = "_pymc_bias_untransformed"
"""The attribute that holds y itself, on a LOO result that includes a transform's Jacobian."""


@dataclass(frozen=True, eq=False)
class Scored:
    """One model.

    Attributes:
        values: Pointwise elpd, as a DataArray or Series where the rows have labels.
        kind: How ArviZ names the method, if the input shows it.
        warning: Whether a Pareto k, or for WAIC a pointwise variance, is too high.
        monte_carlo: The Monte Carlo variance of the total.
        response: What the values are densities of, laid out like them, if the input shows it.
        has_jacobian: The model is of a transform of `response`.
    """

    values: Pointwise
    kind: str | None = None
    p: float = np.nan
    warning: bool = False
    monte_carlo: float = 0.0
    response: np.ndarray | None = None
    fitted: FittedRegression | None = None
    has_jacobian: bool = False


def read_scores(models: object, var_name: str | None, is_waic: bool) -> dict[Hashable, Scored]:
    """As in ArviZ, fits are scored by WAIC where the results beside them were, and else by LOO."""
    from pymc_bias.hosts.adapter.elpd import K_FOLD, LOO, WAIC, read_elpd

    named = _by_name(models)
    if not named:
        raise InputError("There are no models. Give at least one.")
    check_model_count(len(named))
    kinds = {elpd.kind: f"{name!r}" for name, m in named.items() if (elpd := read_elpd(m))}
    if is_waic:
        kinds.setdefault(WAIC, "the table")
    _refuse_mixed(kinds, {LOO, K_FOLD})
    scored = {name: _read(name, model, var_name, WAIC in kinds) for name, model in named.items()}
    _refuse_mixed({m.kind: f"{name!r}" for name, m in scored.items() if m.kind}, {LOO, K_FOLD})
    check_model_count(len(named), next(iter(scored.values())).values.size)
    return scored


def _refuse_mixed(examples: Mapping[str, str], compatible: set[str]) -> None:
    if len(examples) > 1 and set(examples) != compatible:
        found = " and ".join(f"{kind} ({example})" for kind, example in examples.items())
        raise InputError(f"Cannot compare {found}. Score every model by the same method.")


def _by_name(models: object) -> dict[Hashable, object]:
    if isinstance(models, pd.DataFrame):
        if "elpd_diff" in models:
            raise InputError("This is a table from az.compare. Pass it to correct_comparison.")
        if not models.columns.is_unique:
            raise InputError("Several columns have the same name. Give each model its own.")
        return {name: column.to_numpy() for name, column in models.items()}
    if isinstance(models, Mapping) and not hasattr(models, "posterior"):
        return dict(models)
    if is_frame(models) and not isinstance(models, Mapping):
        table = Table.of(models)
        return {name: table.raw(name) for name in table.names}
    if getattr(models, "ndim", 0) == 2:
        return dict(enumerate(np.asarray(models).T))
    raise InputError("Give a dict of fits or LOO results by name, or a rows × models matrix.")


def _read(name: Hashable, model: object, var_name: str | None, is_waic: bool) -> Scored:
    from pymc_bias.hosts.adapter.elpd import quiet_loo, quiet_waic, read_elpd
    from pymc_bias.hosts.adapter.fits import read_group

    elpd = read_elpd(model)
    if elpd is None and isinstance(model, np.ndarray | list | pd.Series):
        try:
            is_series = isinstance(model, pd.Series)
            return Scored(pd.Series(model).astype(float) if is_series else np.asarray(model, float))
        except (TypeError, ValueError):
            raise InputError(f"Model {name!r} must hold numbers. Convert or drop it.") from None
    if hasattr(model, "dims") and hasattr(model, "dtype"):
        return Scored(cast("xr.DataArray", model))
    fitted, untransformed = getattr(model, FITTED, None), getattr(model, UNTRANSFORMED, None)
    response = fitted and fitted.whole.regression.rows.y if untransformed is None else untransformed
    log_likelihood = None
    if elpd is None:
        variable = _observed_name(name, model, var_name)
        log_likelihood = read_group(model, "log_likelihood")[variable]
        if not np.isfinite(log_likelihood.values).all():
            raise InputError(
                f"Model {name!r} has a NaN or infinite log-likelihood. Mend it or leave it out."
            )
        elpd = (quiet_waic if is_waic else quiet_loo)(model, variable)
        observed = read_group(model, "observed_data")
        if (
            observed is not None
            and variable in observed
            and observed[variable].shape == np.shape(elpd.pointwise)
        ):
            response = observed[variable].values
    if elpd.pointwise is None:
        raise InputError(
            f"Model {name!r} has no pointwise values. Use az.loo(fit, pointwise=True)."
        )
    if elpd.is_subsampled:
        raise InputError(f"Model {name!r} is subsampled, so its rows do not pair up. Use az.loo.")
    return Scored(
        elpd.pointwise,
        elpd.kind,
        elpd.p,
        elpd.warning if elpd.pareto_k is None else bool(np.any(elpd.pareto_k > elpd.good_k)),
        monte_carlo.variance_of_total(elpd, log_likelihood, fitted),
        response,
        fitted,
        untransformed is not None,
    )


def _observed_name(name: Hashable, fit: object, var_name: str | None) -> str:
    from pymc_bias.hosts.adapter.fits import read_group

    if not hasattr(fit, "posterior"):
        raise InputError(
            f"Model {name!r} is a {type(fit).__name__}. Give a fit, an az.loo result or pointwise "
            f"values; for formulas, call candidate_loo first."
        )
    if (group := read_group(fit, "log_likelihood")) is None:
        raise InputError(
            f"Model {name!r} has no log-likelihood. Call pm.compute_log_likelihood(idata, "
            f"model=model), or Bambi's model.compute_log_likelihood(idata)."
        )
    names = [str(variable) for variable in group.data_vars]
    if var_name not in names and (var_name is not None or len(names) != 1):
        raise InputError(f"Model {name!r} observes {listing(names)}. Choose one with var_name=.")
    return var_name or names[0]
