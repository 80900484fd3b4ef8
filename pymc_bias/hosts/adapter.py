"""Every difference between the two generations of PyMC, ArviZ and Bambi. None loads on import."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from typing import Any, cast

import numpy as np
import pandas as pd
import xarray as xr

from pymc_bias.maths.correction import sum_se
from pymc_bias.maths.pareto import HIGH_PARETO_K

SCALES = {"log": 1.0, "negative_log": -1.0, "deviance": -2.0}
ELPD_COLUMNS = ("elpd", "elpd_loo", "elpd_waic", "elpd_kfold")


@cache
def is_arviz_1() -> bool:
    return not version("arviz").startswith("0.")


def make_container(groups: Mapping[str, xr.Dataset]) -> Any:
    """What `pm.sample` returns."""
    if is_arviz_1():
        return xr.DataTree.from_dict(groups)  # type: ignore[arg-type]
    import arviz as az

    return az.InferenceData(**groups)


def read_group(fit: Any, name: str) -> Any:
    """A dataset, or None."""
    group = getattr(fit, name, None)
    return group.to_dataset() if isinstance(group, xr.DataTree) else group


def with_groups(fit: Any, **groups: xr.Dataset) -> Any:
    """A new container; `fit` is left as it is."""
    names = fit.children if isinstance(fit, xr.DataTree) else fit.groups()
    return make_container({name: read_group(fit, name) for name in names} | groups)


@dataclass(frozen=True, eq=False)
class Elpd:
    """An ArviZ LOO, WAIC or K-fold result, on the log scale."""

    pointwise: Any
    p: float
    pareto_k: Any
    good_k: float
    is_subsampled: bool


def read_elpd(result: Any) -> Elpd | None:
    """None if this is not an ArviZ elpd result."""
    if not any(base.__name__ == "ELPDData" for base in type(result).__mro__):
        return None
    if isinstance(result, pd.Series):
        fields = result.to_dict()
        pointwise, p = fields.get("loo_i", fields.get("waic_i")), result.iloc[2]
    else:
        fields = vars(result)
        pointwise, p = fields.get("elpd_i"), result.p
    scale, pareto_k = SCALES[fields.get("scale", "log")], fields.get("pareto_k")
    return Elpd(
        pointwise if pointwise is None or scale == 1 else pointwise / scale,
        np.nan if p is None else float(p),
        None if pareto_k is None else np.asarray(pareto_k),
        fields.get("good_k") or HIGH_PARETO_K,
        bool(fields.get("subsample_size")),
    )


def labelled_rows(labels: np.ndarray) -> xr.DataArray:
    """A template for `make_loo`; building its index costs more than an exact LOO."""
    return xr.DataArray(np.zeros(len(labels)), {"obs": labels}, "obs", "elpd_i")


def make_loo(
    values: np.ndarray, rows: xr.DataArray, p: float, pareto_k: np.ndarray | None, draws: int
) -> Any:
    """A result like that of `az.loo`. Without importance sampling, every Pareto k is 0."""
    pointwise = rows.copy(deep=False, data=values.copy())
    shapes = np.zeros(len(values)) if pareto_k is None else pareto_k.copy()
    shared = {
        "n_samples": draws,
        "n_data_points": len(values),
        "warning": bool((shapes > HIGH_PARETO_K).any()),
    }
    last = {"pareto_k": pointwise.copy(deep=False, data=shapes), "scale": "log"}
    elpd, se = float(values.sum()), sum_se(values)
    if is_arviz_1():
        from arviz_stats import utils

        se *= np.sqrt(len(values) / (len(values) - 1))
        fields = {"elpd": elpd, "se": se, "p": p, "elpd_i": pointwise, "good_k": HIGH_PARETO_K}
        if hasattr(utils, "ELPDDataLOO"):
            return utils.ELPDDataLOO(**fields, **shared, **last)
        return utils.ELPDData(kind="loo", **fields, **shared, **last)
    import arviz as az

    # ArviZ 0.23 reads the first three entries by position.
    entries = {"elpd_loo": elpd, "se": se, "p_loo": p, **shared, "loo_i": pointwise, **last}
    entries["good_k"] = HIGH_PARETO_K
    cells = np.fromiter(entries.values(), dtype=object)
    return az.ELPDData(data=cells, index=list(entries))


def attach(result: Any, name: str, value: object) -> None:
    """Keep something of ours on an ArviZ result without changing its fields."""
    object.__setattr__(result, name, value)


def quiet_loo(fit: Any, var_name: str | None = None) -> Elpd:
    """`az.loo` without its warning on Pareto k, which our results report model by model."""
    import arviz as az

    with warnings.catch_warnings(action="ignore"):
        return cast(Elpd, read_elpd(az.loo(fit, pointwise=True, var_name=var_name)))


def effective_sizes(series: np.ndarray) -> np.ndarray:
    """Effective sample sizes for the means of a chains × draws × series array."""
    import arviz as az

    dataset = xr.Dataset({"series": (("chain", "draw", "which"), series)})
    return az.ess(dataset, method="mean")["series"].values


def comparison_table(columns: dict[str, Any], names: list[Any]) -> pd.DataFrame:
    """Rename ArviZ 1.x's columns as needed for the installed `plot_compare`."""
    index = pd.Index(names, tupleize_cols=False)
    table = pd.DataFrame(columns, index=index)
    if is_arviz_1():
        return table
    table = table.assign(elpd_diff=table["elpd_diff"].abs(), scale="log")
    return table.rename(columns={"elpd": "elpd_loo", "p": "p_loo"})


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
