"""Is the best of many models really better?"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pymc_bias.common.checks import RandomSeed, check_between
from pymc_bias.common.correction import CorrectionRule, sum_se
from pymc_bias.common.errors import InputError, listing
from pymc_bias.comparison.chance import Bootstrap
from pymc_bias.comparison.pointwise import read_pointwise
from pymc_bias.comparison.result import Comparison

ROUNDED = "The table is rounded, which may have moved the threshold by up to 10%."
NO_PAIRED_SE = (
    "The table lacks the gain's paired standard error, so the guard used an upper bound or was "
    "off. Pass models= for the exact value."
)


def compare(
    models: Any,
    baseline: Any = None,
    *,
    var_name: str | None = None,
    set_prob: float = 0.9,
    guard: bool = True,
    bias_factor: float = 1.5,
    expected_max: str = "exact",
    random_seed: RandomSeed = 0,
) -> Comparison:
    """Compare models, correct the winner's gain, and test it against chance.

    Args:
        models: A dict of PyMC or Bambi fits, LOO or K-fold results, or a mix; or a rows × models
            matrix or frame of pointwise elpd.
        baseline: The name of the model to beat. Without one, gains are over the median model.
        var_name: The observed variable, where fits have several.
        set_prob: How sure `best_set` should be to hold the truly best model.
        guard, bias_factor, expected_max: As in `correct_comparison`.
        random_seed: Seeds the bootstrap. It is fixed so that a verdict repeats.
    """
    from pymc_bias.comparison.weights import pseudo_bma_weights, stacking_weights
    from pymc_bias.hosts.adapter.elpd import comparison_table

    rule, rng = CorrectionRule(bias_factor, guard, expected_max), np.random.default_rng(random_seed)
    check_between("set_prob", set_prob, 0, 1)
    by_name, matrix = read_pointwise(models, var_name)
    order = np.argsort(-(matrix - matrix[0]).sum(axis=1), kind="stable")
    given = list(by_name)
    names, matrix = [given[place] for place in order], matrix[order]
    scored, base = [by_name[name] for name in names], _place_of(baseline, names)

    bootstrap = Bootstrap(matrix, rng)
    in_best_set = bootstrap.best_set(set_prob)
    columns = {
        "rank": range(len(names)),
        "elpd": matrix.sum(axis=1),
        "p": [model.p for model in scored],
        "elpd_diff": bootstrap.totals,
        "weight": stacking_weights(matrix),
        "se": matrix.std(axis=1) * np.sqrt(matrix.shape[1]),
        "dse": bootstrap.se_from_best,
        "warning": [model.high_k > 0 for model in scored],
        "weight_bma": pseudo_bma_weights(matrix, bootstrap.noise, rng),
        "in_best_set": in_best_set,
    }
    result = _corrected(
        rule,
        comparison_table(columns, names),
        matrix.sum(axis=1),
        bootstrap.totals,
        np.array(columns["warning"]),
        base,
        lambda first, second: sum_se(matrix[first] - matrix[second]),
    )
    return replace(
        result,
        n=matrix.shape[1],
        p_chance=bootstrap.p_chance(base),
        best_set=tuple(names[place] for place in np.flatnonzero(in_best_set)),
        set_prob=set_prob,
        _fitted={name: model.fitted for name, model in by_name.items() if model.fitted},
    )


def correct_comparison(
    table: pd.DataFrame,
    baseline: Any = None,
    *,
    models: Mapping[Any, Any] | None = None,
    var_name: str | None = None,
    guard: bool = True,
    bias_factor: float = 1.5,
    expected_max: str = "exact",
    random_seed: RandomSeed = 0,
) -> Comparison:
    """Apply McLatchie and Vehtari's order-statistic correction to the output of `az.compare`.

    Args:
        table: From `az.compare`. With ArviZ 1.x, make it with `round_to="none"` or give `models`.
        baseline: The name of the model to beat. Without one, gains are over the median model.
        models: What the table was made from. The result is then that of `compare`.
        var_name, random_seed: As in `compare`; used with `models`.
        guard: Keep a gain that exceeds S(K) of its own standard errors. False is the paper's rule.
        bias_factor: The bias as a multiple of the threshold.
        expected_max: "exact", or "blom" for the approximation to S(K) that loo and ArviZ use.
    """
    from pymc_bias.comparison.tables import read_table, with_model_names

    if models is not None:
        options: dict[str, Any] = {
            "guard": guard,
            "bias_factor": bias_factor,
            "expected_max": expected_max,
        }
        chosen = _models_of(with_model_names(table), models)
        return compare(chosen, baseline, var_name=var_name, random_seed=random_seed, **options)
    rule, read = CorrectionRule(bias_factor, guard, expected_max), read_table(table)
    base, dse = _place_of(baseline, list(read.table.index)), read.dse
    read.check_rounding(np.arange(len(dse)) != base)
    is_bound = []

    def paired_se(first: int, second: int) -> float:
        # Exact where one of the two is the table's own reference, and an upper bound otherwise.
        is_bound.append(first != second and min(dse[first], dse[second]) != 0)
        return 0.0 if first == second else dse[first] + dse[second]

    result = _corrected(rule, read.table, read.elpd, read.scores, read.has_high_k, base, paired_se)
    may_be_guarded = (
        guard and any(is_bound) and 0 < result.gain < result.threshold and not result.guarded
    )
    return replace(
        result, _notes=(ROUNDED,) * bool(read.error.any()) + (NO_PAIRED_SE,) * bool(may_be_guarded)
    )


def _corrected(
    rule: CorrectionRule,
    table: pd.DataFrame,
    elpd: np.ndarray,
    scores: np.ndarray,
    has_high_k: np.ndarray,
    base: int | None,
    paired_se: Callable[[int, int], float],
) -> Comparison:
    """The rows are best first, and `scores` is elpd up to a constant."""
    names, is_candidate = table.index.tolist(), np.arange(len(table)) != base
    if not is_candidate.any():
        raise InputError("The baseline is the only model. Add a candidate, or give no baseline.")
    winner = int(is_candidate.argmax())
    rivals = [(len(names) - 1) // 2, len(names) // 2] if base is None else [base]
    gains = scores - scores[rivals].mean()
    gain_se = float(np.mean([paired_se(winner, rival) for rival in rivals]))
    correction = rule.apply(scores[is_candidate], float(gains[winner]), gain_se)
    shift = is_candidate * (correction.corrected_gain - correction.gain)
    return Comparison(
        **vars(correction),
        gain_se=gain_se,
        best=names[0],
        best_candidate=names[winner],
        baseline=None if base is None else names[base],
        high_pareto_k=tuple(table.index[has_high_k]),
        _table=table.assign(gain=gains, corrected_gain=gains + shift, elpd_corrected=elpd + shift),
    )


def _place_of(baseline: Any, names: list[Any]) -> int | None:
    if baseline is not None and baseline not in names:
        raise InputError(f"No model {baseline!r} to be the baseline; there are {listing(names)}.")
    return None if baseline is None else names.index(baseline)


def _models_of(table: pd.DataFrame, models: Mapping[Any, Any]) -> dict[Any, Any]:
    if not isinstance(models, Mapping):
        raise InputError("Give models= as the dict that az.compare was given.")
    listed = set(map(str, table.index))
    if missing := listed - set(map(str, models)):
        raise InputError(
            f"models= lacks {listing(sorted(missing))}. Give the dict that made the table."
        )
    return {name: model for name, model in models.items() if str(name) in listed}
