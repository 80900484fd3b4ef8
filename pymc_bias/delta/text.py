"""Printed summaries of model bias."""

from pymc_bias.common.errors import listing
from pymc_bias.common.presentable import describe
from pymc_bias.common.summary import Summary, counted, figure, left_out_notes, significant
from pymc_bias.delta.draw_check import MIN_EFFECTIVE_DRAWS, DrawCheck
from pymc_bias.delta.model_bias import ModelBias, ModelBiases
from pymc_bias.delta.posterior import DeltaPosterior

_CLOSE_CALL = 0.75


@describe.register
def _(bias: ModelBias) -> Summary:
    q, posteriors = bias.threshold, {"flat": bias.flat}
    if q > 1:
        posteriors = {"calibrated": bias.calibrated, "flat (the paper's)": bias.flat}
    unbiased = "undefined" if bias.fujikoshi_satoh is None else significant(bias.fujikoshi_satoh)
    prob = bias.calibrated.prob_reduced_better
    prob = max(prob, 1 - prob)
    verdict = (
        f"The {bias.preferred} model is {'narrowly ' if prob < _CLOSE_CALL else ''}preferred: it "
        "is "
        f"the better one with probability {'over 0.999' if prob > 0.999 else f'{prob:.3f}'}."
    )
    cautions = _data_notes(bias)
    if (bias.flat.prob_reduced_better > 0.5) != (bias.preferred == "reduced"):
        cautions.append(
            "The flat prior disagrees. It pushes δ up when several columns are dropped, so the "
            "verdict uses the calibrated one."
        )
    return Summary(
        f"Model bias δ from dropping {counted(q, 'column')} of {bias.p_full} (n = {bias.n:,})",
        ["prior", "mean", "5%", "95%", f"P(δ < {q})"],
        [[name, *_cells(posterior)] for name, posterior in posteriors.items()],
        [
            f"The reduced model is the better one when δ < {q}.",
            f"Estimates of δ: Mallows {significant(bias.mallows)}, Fujikoshi–Satoh {unbiased}.",
        ],
        verdict,
        cautions,
    )


@describe.register
def _(biases: ModelBiases) -> Summary:
    first = next(iter(biases.values()))
    better = [name for name, bias in biases.items() if bias.preferred == "reduced"]
    verdict = "The full model is preferred to each reduced one."
    if better:
        verdict = f"Preferred to the full model: {listing(better)}."
    return Summary(
        f"Model bias δ of {counted(len(biases), 'reduced model')} (n = {first.n:,}, p = "
        f"{first.p_full})",
        ["model", "preferred", "p − p₀", "mean", "5%", "95%", "P(δ < p − p₀)"],
        [
            [str(name), b.preferred, str(b.threshold), *_cells(b.calibrated)]
            for name, b in biases.items()
        ],
        [
            "Posteriors are under the calibrated prior. Each row takes its model as fixed in "
            "advance."
        ],
        verdict,
        _data_notes(first),
        labels=2,
    )


@describe.register
def _(check: DrawCheck) -> Summary:
    verdict = f"Passed: the draws agree with {check.reference}."
    if check.p_value < check.level:
        verdict = f"Failed: the draws do not follow the posterior that {check.reference} gives."
    elif not check.passed:
        verdict = f"Failed: it takes {MIN_EFFECTIVE_DRAWS} effective draws to tell. Sample longer."
    return Summary(
        f"Draws of δ against {check.reference}",
        ["δ", "share expected below", "observed", "z"],
        [
            [significant(row.delta), figure(row.Index, 3), figure(row.observed, 3), figure(row.z)]
            for row in check.table.itertuples()
        ],
        [
            f"p = {check.p_value:.2g} (fails below {check.level:g}); {check.effective_draws:,.0f} "
            "effective draws."
        ],
        verdict,
        labels=0,
    )


def _cells(posterior: DeltaPosterior) -> list[str]:
    values = posterior.mean(), *posterior.interval(0.9)
    return [*map(significant, values), figure(posterior.prob_reduced_better, 3)]


def _data_notes(bias: ModelBias) -> list[str]:
    dependent = (
        f"Not counted, being constant or a combination of other columns: {listing(bias.dependent)}."
    )
    return left_out_notes(bias.left_out) + [dependent] * bool(bias.dependent)
