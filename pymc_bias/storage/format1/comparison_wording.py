"""What release 0.1 said of a comparison."""

import numpy as np

from pymc_bias.common.errors import listing
from pymc_bias.common.pareto import fit_pareto
from pymc_bias.common.summary import counted
from pymc_bias.storage.format1.search_wording import left_out_notes
from pymc_bias.storage.format1.tree import Old
from pymc_bias.storage.groups import Record


def conclude(old: Old) -> Record:
    if len(old._table) == 1:
        verdict = "There is one model, so nothing was selected and nothing needs correcting."
        return {"verdict": verdict, "remarks": (), "cautions": _cautions(old)}
    rival = "the median model" if old.baseline is None else "the baseline"
    verdict = " ".join([_verdict(old, rival), *_advice(old)])
    return {"verdict": verdict, "remarks": _remarks(old, rival), "cautions": _cautions(old)}


def _remarks(old: Old, rival: str) -> tuple[str, ...]:
    se, outcome = "" if np.isnan(old.gain_se) else f" (se {old.gain_se:.1f})", "it is kept"
    if old.corrected_gain != old.gain:
        outcome = f"a bias of {old.bias:.1f} is taken off"
    elif old.guarded:
        outcome = "it is kept, being above S(K) of its own standard errors"
    return (
        f"Threshold {old.threshold:.2f} = S({old.candidates}) {old.expected_max:.2f} × scale "
        f"{old.scale:.2f}: the gain expected of the best of "
        f"{counted(old.candidates, 'equal model')}.",
        f"The best gain over {rival} is {old.gain:z.1f}{se}; {outcome}.",
    )


def _verdict(old: Old, rival: str) -> str:
    best = listing([old.best])
    if not old._table["gain"].abs().max() > 1e-9:
        return "The models score the same, so there is no winner."
    if old.baseline is not None and old.gain <= 0:
        return f"No candidate does better than the baseline, {listing([old.baseline])}."
    if old.p_chance is None or old.best_set is None:
        if old.corrected_gain < old.gain:
            return (
                f"The gain of {best} is no more than picking the best of equal models would give."
            )
        return (
            f"The gain of {best} stands after correction. That is not evidence that it is real: "
            f"noise often passes the threshold. For a test, give models= or use pb.compare."
        )
    chance = f"p_chance = {old.p_chance:.3f}" if old.p_chance >= 0.001 else "p_chance < 0.001"
    others = len(old.best_set) - 1
    tied = f"{counted(others, 'other model')} cannot be told from it."
    if old.p_chance < 0.05:
        rival = "the other model" if len(old._table) == 2 else rival
        ending = f", but {tied}" if others else ", and is alone in the best set."
        return f"{best} is ahead of {rival} by more than chance ({chance}){ending}"
    verdict = f"The lead of {best} could be chance ({chance})" + (f": {tied}" if others else ".")
    if old.baseline is not None and old.baseline not in old.best_set:
        verdict += " The baseline is outside the best set."
    return verdict


def _advice(old: Old) -> list[str]:
    if old.best_set is not None and len(old.best_set) == 1:
        return []
    if len(old._table) > 2:
        return ["Rather than pick one, stack the models or keep the best as a set."]
    if len(old._fitted) < 2:
        return [
            "If the two are nested and the priors reasonable, take the larger; if not, average "
            "or stack them, or keep both."
        ]
    terms = ([m.whole.regression.layout.terms[j] for j in m.terms] for m in old._fitted.values())
    first, second = ({term.name for term in own if not term.is_intercept} for own in terms)
    if first < second or second < first:
        return [
            "The models are nested. With reasonable priors, take the larger model, or keep both."
        ]
    return ["Average or stack the two, or keep both."]


def _cautions(old: Old) -> tuple[str, ...]:
    fitted, count, (shape, cut_off) = old._fitted, len(old._table), _tail_shape(old)
    notes = left_out_notes(next(iter(fitted.values())).whole.left_out) if fitted else []
    checks = {name: model.fit.diagnostics for name, model in fitted.items()}
    unsound = [name for name, c in checks.items() if c and (c.divergences > 0 or c.r_hat > 1.05)]
    cautions = {
        f"Pareto k is high for {listing(old.high_pareto_k)}, so their elpd is unreliable. Use "
        f"K-fold cross-validation or exact refits.": old.high_pareto_k,
        f"Sampling had divergences or a high R-hat for {listing(unsound)}.": unsound,
        "With fewer than 100 rows, standard errors of elpd tend to be too small.": (
            old.n is not None and old.n < 100
        ),
        "A difference below 4 elpd matters little for prediction.": count > 1 and abs(old.gain) < 4,
        "With fewer than 12 models, the scale and threshold are rough.": 1 < count < 12,
        f"The candidates' upper tail is too heavy for a half-normal (Pareto shape {shape:.2f}), as "
        f"is common among nested models, so the threshold is rough.": shape > cut_off,
    }
    return (*notes, *old._notes, *(caution for caution, applies in cautions.items() if applies))


def _tail_shape(old: Old) -> tuple[float, float]:
    gains = np.sort([gain for name, gain in old._table["gain"].items() if name != old.baseline])
    excess = gains - np.median(gains) if len(gains) else gains
    if len(excess := excess[excess > 0]) < 6:
        return np.nan, np.nan
    return float(fit_pareto(excess[None])[0][0]), 4.3 * len(excess) ** -0.84 - 0.22
