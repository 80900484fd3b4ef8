"""Lay out a comparison for printing."""

import math
from typing import TYPE_CHECKING

from pymc_bias.common.summary import Summary, counted, excerpt, figure

if TYPE_CHECKING:
    from pymc_bias.comparison.result import Comparison

_ROWS_SHOWN = 8


def summarise(result: "Comparison") -> Summary:
    table = result.table
    if result.difference:
        lead, se = result.difference
        # ArviZ's generations differ in the sign, so follow the table.
        sign = table["elpd_diff"].sum() if "elpd_diff" in table else -1
        numbers = {
            "elpd": table["elpd_corrected"],
            "elpd_diff": [0, math.copysign(lead, sign)],
            "dse": [0, se],
        }
    else:
        numbers = {
            "gain": table["gain"],
            "corrected gain": table["corrected_gain"],
            "corrected elpd": table["elpd_corrected"],
        }
    columns = {title: list(map(figure, values)) for title, values in numbers.items()}
    if result.best_set is not None:
        columns["weight"] = [figure(weight, 2) for weight in table["weight"]]
        columns["best set"] = ["yes" if inside else "" for inside in table["in_best_set"]]
    names = [f"{name} (baseline)" if name == result.baseline else str(name) for name in table.index]
    shown = {
        *range(_ROWS_SHOWN),
        *(j for j, name in enumerate(table.index) if name == result.baseline),
    }
    return Summary(
        f"Comparison of {counted(len(table), 'model')}"
        + (f" (n = {result.n:,})" if result.n else ""),
        ["model", *columns],
        excerpt(list(zip(names, *columns.values(), strict=True)), shown),
        result.remarks,
        result.verdict,
        result.cautions,
    )
