"""The printed summary of a comparison: its verdict, advice and cautions."""

from pymc_bias.common.convergence import is_doubtful
from pymc_bias.common.correction import FEWEST_MODELS, SMALL_DIFFERENCE
from pymc_bias.common.errors import listing
from pymc_bias.common.presentable import describe
from pymc_bias.common.summary import Summary, counted, excerpt, figure, left_out_notes
from pymc_bias.comparison.result import Comparison

LEVEL = 0.05
_FEW_ROWS = 100
_ROWS_SHOWN = 8


@describe.register
def _(result: Comparison) -> Summary:
    table = result.table
    columns = {
        "gain": table["gain"].map(figure),
        "corrected gain": table["corrected_gain"].map(figure),
        "corrected elpd": table["elpd_corrected"].map(figure),
    }
    if result.best_set is not None:
        columns["weight"] = table["weight"].map(lambda weight: figure(weight, 2))
        columns["best set"] = table["in_best_set"].map({True: "yes", False: ""})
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
        _facts(result) if len(table) > 1 else [],
        " ".join([_verdict(result), *_advice(result)])
        if len(table) > 1
        else "There is one model, so nothing was selected and nothing needs correcting.",
        _cautions(result),
    )


def _facts(result: Comparison) -> list[str]:
    se = "" if result.gain_se != result.gain_se else f" (se {result.gain_se:.1f})"
    outcome = "it is kept"
    if result.corrected_gain != result.gain:
        outcome = f"a bias of {result.bias:.1f} is taken off"
    elif result.guarded:
        outcome = "it is kept, being above S(K) of its own standard errors"
    return [
        f"Threshold {result.threshold:.2f} = S({result.candidates}) {result.expected_max:.2f} × "
        f"scale {result.scale:.2f}: the gain expected of the best of "
        f"{counted(result.candidates, 'equal model')}.",
        f"The best gain over {_rival(result)} is {result.gain:z.1f}{se}; {outcome}.",
    ]


def _rival(result: Comparison) -> str:
    return "the median model" if result.baseline is None else "the baseline"


def _verdict(result: Comparison) -> str:
    best = listing([result.best])
    if not result.table["gain"].abs().max() > 1e-9:
        return "The models score the same, so there is no winner."
    if result.baseline is not None and result.gain <= 0:
        return f"No candidate does better than the baseline, {listing([result.baseline])}."
    if result.p_chance is None or result.best_set is None:
        if result.corrected_gain < result.gain:
            return (
                f"The gain of {best} is no more than picking the best of equal models would give."
            )
        return (
            f"The gain of {best} stands after correction. That is not evidence that it is real: "
            f"noise often passes the threshold. For a test, give models= or use pb.compare."
        )
    chance = f"p_chance = {result.p_chance:.3f}" if result.p_chance >= 0.001 else "p_chance < 0.001"
    others = len(result.best_set) - 1
    tied = f"{counted(others, 'other model')} cannot be told from it."
    if result.p_chance < LEVEL:
        rival = "the other model" if len(result.table) == 2 else _rival(result)
        return f"{best} is ahead of {rival} by more than chance ({chance})" + (
            f", but {tied}" if others else ", and is alone in the best set."
        )
    verdict = f"The lead of {best} could be chance ({chance})" + (f": {tied}" if others else ".")
    if result.baseline is not None and result.baseline not in result.best_set:
        verdict += " The baseline is outside the best set."
    return verdict


def _advice(result: Comparison) -> list[str]:
    """McLatchie and Vehtari's recommendations, for the case at hand."""
    if result.best_set is not None and len(result.best_set) == 1:
        return []
    if len(result.table) > 2:
        return ["Rather than pick one, stack the models or keep the best as a set."]
    nested = "With reasonable priors, take the larger model, or keep both."
    apart = "Average or stack the two, or keep both."
    if len(result._fitted) < 2:
        return [
            "If the two are nested and the priors reasonable, take the larger; if not, average "
            "or stack them, or keep both."
        ]
    smaller, larger = sorted(
        (set(m.whole.regression.layout.names(m.terms)) for m in result._fitted.values()), key=len
    )
    return [f"The models are nested. {nested}" if smaller < larger else apart]


def _cautions(result: Comparison) -> list[str]:
    fitted, count = result._fitted, len(result.table)
    cautions = [
        *left_out_notes(next(iter(fitted.values())).whole.left_out if fitted else None),
        *result._notes,
    ]
    if result.high_pareto_k:
        cautions.append(
            f"Pareto k is high for {listing(result.high_pareto_k)}, so their elpd is unreliable. "
            f"Use K-fold cross-validation or exact refits."
        )
    if unsound := [name for name, model in fitted.items() if is_doubtful(model.fit.diagnostics)]:
        cautions.append(f"Sampling had divergences or a high R-hat for {listing(unsound)}.")
    if result.n is not None and result.n < _FEW_ROWS:
        cautions.append(
            f"With fewer than {_FEW_ROWS} rows, standard errors of elpd tend to be too small."
        )
    if count > 1 and abs(result.gain) < SMALL_DIFFERENCE:
        cautions.append(
            f"A difference below {SMALL_DIFFERENCE:g} elpd matters little for prediction."
        )
    if 1 < count < FEWEST_MODELS:
        cautions.append(
            f"With fewer than {FEWEST_MODELS} models, the scale and threshold are rough."
        )
    if result.heavy_tail:
        cautions.append(
            f"The candidates' upper tail is too heavy for a half-normal (Pareto shape "
            f"{result.tail_shape:.2f}), as is common among nested models, so the threshold is "
            "rough."
        )
    return cautions
