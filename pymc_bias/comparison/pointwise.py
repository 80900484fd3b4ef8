"""Read fits, LOO results or a matrix as pointwise values that pair up row by row."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pymc_bias.common.errors import InputError, listing
from pymc_bias.common.limits import check_model_count
from pymc_bias.design.table import Table, is_frame
from pymc_bias.engines.fitted import FITTED, FittedRegression


@dataclass(frozen=True, eq=False)
class Scored:
    """One model.

    Attributes:
        values: Pointwise elpd, as a DataArray where the rows have labels.
        high_k: Rows whose Pareto k is too high.
        response: What the model was fitted to, laid out like `values`, if the input shows it.
    """

    values: Any
    p: float = np.nan
    high_k: int = 0
    response: np.ndarray | None = None
    fitted: FittedRegression | None = None


def read_pointwise(models: Any, var_name: str | None) -> tuple[dict[Any, Scored], np.ndarray]:
    """The models by name, and their values as models × rows."""
    named = _by_name(models)
    if not named:
        raise InputError("There are no models. Give at least one.")
    check_model_count(len(named))
    scored = {name: _read(name, model, var_name) for name, model in named.items()}
    check_model_count(len(named), next(iter(scored.values())).values.size)
    # The others are held against a model that shows its response, if any does.
    anchor = max(scored, key=lambda name: scored[name].response is not None)
    matrix = np.array([_aligned(name, one, anchor, scored[anchor]) for name, one in scored.items()])
    if not (is_finite := np.isfinite(matrix)).all():
        model, row = np.argwhere(~is_finite)[0]
        raise InputError(
            f"Model {list(scored)[model]!r} has a pointwise elpd of {matrix[model, row]} at "
            "position "
            f"{row}, so it cannot be ranked. Mend that model or leave it out."
        )
    if matrix.shape[1] < 2:
        raise InputError("Each model needs pointwise values for at least 2 rows, not a total.")
    return scored, matrix


def _by_name(models: Any) -> dict[Any, Any]:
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


def _read(name: Any, model: Any, var_name: str | None) -> Scored:
    if isinstance(model, np.ndarray | list) or type(model) is pd.Series:
        try:
            return Scored(np.asarray(model, dtype=float))
        except (TypeError, ValueError):
            raise InputError(f"Model {name!r} must hold numbers. Convert or drop it.") from None
    from pymc_bias.hosts.adapter.elpd import quiet_loo, read_elpd
    from pymc_bias.hosts.adapter.fits import read_group

    if hasattr(model, "dims") and hasattr(model, "dtype"):
        return Scored(model)
    fitted = getattr(model, FITTED, None)
    response, elpd = fitted and fitted.whole.regression.y, read_elpd(model)
    if elpd is None:
        variable = _observed_name(name, model, var_name)
        if not np.isfinite(read_group(model, "log_likelihood")[variable].values).all():
            raise InputError(
                f"Model {name!r} has a NaN or infinite log-likelihood. Mend it or leave it out."
            )
        elpd, observed = quiet_loo(model, variable), read_group(model, "observed_data")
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
    high_k = 0 if elpd.pareto_k is None else int(np.sum(elpd.pareto_k > elpd.good_k))
    return Scored(elpd.pointwise, elpd.p, high_k, response, fitted)


def _observed_name(name: Any, fit: Any, var_name: str | None) -> str:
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


def _aligned(name: Any, model: Scored, anchor_name: Any, anchor: Scored) -> np.ndarray:
    pair = f"Models {name!r} and {anchor_name!r}"
    if model.values.size != anchor.values.size:
        raise InputError(
            f"{pair} have {model.values.size} and {anchor.values.size} rows. Fit all models to the "
            f"same rows; one call of candidate_loo does that."
        )
    orders = _possible_orders(model.values, anchor.values)
    if not orders:
        raise InputError(f"{pair} have different row labels or shapes. Fit them to the same rows.")
    for order in orders:
        if (
            model.response is None
            or anchor.response is None
            or _agree(model.response.ravel()[order], anchor.response)
        ):
            return np.asarray(model.values, dtype=float).ravel()[order]
    raise InputError(
        f"{pair} were fitted to different responses, or to rows in a different order. Use one "
        f"response, on one scale, in one order."
    )


def _agree(first: np.ndarray, second: np.ndarray) -> bool:
    second = second.ravel()
    if np.array_equal(first, second) or np.allclose(first, second, 0, 1e-5 * np.ptp(second * 1.0)):
        return True
    # Which of two labels counts as the success makes no difference to a row's density.
    return bool(
        np.isin(first, (0, 1)).all() and (first != second).all() and np.isin(second, (0, 1)).all()
    )


def _possible_orders(values: Any, anchor: Any) -> list[np.ndarray | slice]:
    """Ways to put the flattened `values` in the anchor's order, the likeliest first."""
    as_given: list[np.ndarray | slice] = [slice(None)] if values.shape == anchor.shape else []
    if not (hasattr(values, "dims") and hasattr(anchor, "dims")):
        return as_given
    share_dims = set(values.dims) == set(anchor.dims)
    if not (share_dims or as_given):
        return []
    dims = anchor.dims if share_dims else values.dims
    pairs = [
        (values.get_index(own), anchor.get_index(dim))
        for own, dim in zip(dims, anchor.dims, strict=True)
    ]
    if dims == values.dims and all(own.equals(other) for own, other in pairs):
        return as_given
    is_numbered = all(
        any(i.equals(pd.RangeIndex(len(i))) for i in pair) or pair[0].equals(pair[1])
        for pair in pairs
    )
    by_position = as_given if is_numbered and dims == values.dims else []
    if not all(
        own.is_unique and len(own) == len(other) and other.isin(own).all() for own, other in pairs
    ):
        # Default numbers say nothing against labels, unless both claim to name one dimension.
        return (
            []
            if share_dims and all(i.dtype.kind in "iu" for pair in pairs for i in pair)
            else by_position
        )
    places = (
        np.arange(values.size).reshape(values.shape).transpose([values.dims.index(d) for d in dims])
    )
    by_label = [places[np.ix_(*(own.get_indexer(other) for own, other in pairs))].ravel()]
    return [*by_label, *by_position] if share_dims else [*by_position, *by_label]
