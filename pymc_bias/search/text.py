"""The printed summary of a search: its verdict, advice and cautions."""

import numpy as np

from pymc_bias.common.convergence import HIGH_R_HAT
from pymc_bias.common.correction import SMALL_DIFFERENCE
from pymc_bias.common.errors import listing
from pymc_bias.common.pareto import HIGH_PARETO_K
from pymc_bias.common.presentable import describe
from pymc_bias.common.summary import Summary, counted, excerpt, figure, left_out_notes
from pymc_bias.search.path import MAX_TERMS
from pymc_bias.search.policies import is_close
from pymc_bias.search.result import SearchPath

_COLUMNS = {
    "elpd": "elpd",
    "elpd_corrected": "corrected",
    "elpd_validated": "validated",
    "reference_gap": "vs reference",
    "elpd_test": "test",
    "gain": "gain",
    "gain_se": "se",
    "threshold": "threshold",
}
_MANY_TERMS = 50


@describe.register
def _(path: SearchPath) -> Summary:
    table, size = path.table, path.size
    shown = [name for name in _COLUMNS if name in table]
    rows = [
        [f"{step}{' *' * (step == size)}", term, *map(figure, values)]
        for step, term, *values in table[["term", *shown]].itertuples()
    ]
    rows[0] = [
        cell if name not in ("gain", "gain_se", "threshold") else ""
        for cell, name in zip(rows[0], ["", "", *shown], strict=True)
    ]
    ranking = "LOO" if path.method == "loo" else "projection"
    return Summary(
        f"Forward search by {ranking} for {path._space.description} (n = {path.n:,})",
        ["size", "term", *(_COLUMNS[name] for name in shown)],
        excerpt(rows, {*range(8), *range(size - 3, size + 4), len(rows) - 1}),
        _facts(path),
        _verdict(path),
        [*_doubts(path), *_sampling_doubts(path), *_omissions(path)],
        labels=2,
    )


def _facts(path: SearchPath) -> list[str]:
    methods = "; ".join(dict.fromkeys(fit.method for fit in path._path.fits))
    facts = [
        f"Method: {methods}.",
        f"The search stopped at size {len(path.order)} because {path.stop_reason}.",
    ]
    if path.forced:
        facts.append(f"In every model: {listing(path.forced)}.")
    if path.method == "projection":
        facts.append(
            f"The reference model's elpd is {path.reference_elpd:,.1f}. The order-statistic "
            "correction "
            f"is for LOO rankings, and is not applied."
        )
    elif path.order and len(path._path.steps[0].candidates) >= _MANY_TERMS:
        facts.append(
            "With this many terms, McLatchie and Vehtari advise trying projection too "
            "(method='projection')."
        )
    return facts


def _verdict(path: SearchPath) -> str:
    size, terms = path.size, listing(path.order[: path.size], at_most=12)
    verdict = f"Suggested size {size}: {terms or 'no searched term'}."
    if path._validation is not None:
        folds = len(path._validation.folds)
        verdict += (
            f" Validated elpd {path.validated_elpd:,.1f} (se {path.validated_se:,.1f}), from "
            f"repeating the whole search in {folds} folds."
        )
    else:
        column = "elpd_corrected" if path.method == "loo" else "elpd"
        name, value = "corrected elpd" if path.method == "loo" else "elpd", path.table[column][size]
        verdict += f" Its {name}, {value:,.1f}, is not validated and may be optimistic."
    if path.test_elpd is not None:
        verdict += f" Test elpd {path.test_elpd:,.1f} (se {path.test_se:,.1f})."
    return verdict


def _doubts(path: SearchPath) -> list[str]:
    doubts, validation, row = [], path._validation, path.table.iloc[path.size]
    if not path.complete:
        doubts.append(f"Incomplete: {path.stop_reason}. The finished steps are kept.")
    is_short = path.method == "projection" and not is_close(
        row["reference_gap"], row["reference_gap_se"]
    )
    if path._path.stop == MAX_TERMS and (
        is_short or (path.method == "loo" and path.size == len(path.order))
    ):
        doubts.append("The search was cut short by max_terms, and more terms may help. Raise it.")
    if is_short:
        doubts.append("No size comes close to the reference model, so the closest is suggested.")
    if path._not_validated:
        doubts.append(f"Not validated, because {path._not_validated}.")
    if validation and path.size:
        gain = path._conclusion[1] - validation.gather("held_out")[0]
        if gain.sum() < validation.se(gain):
            doubts.append(
                f"On held-out rows the search gains {gain.sum():z.1f} (se "
                f"{validation.se(gain):.1f}) "
                f"over size 0, so the suggested terms may be noise."
            )
    if validation and path.method == "loo":
        curve, peak = validation.gather("held_out"), path.sizes["validated_peak"]
        lead = curve[peak] - curve[path.size]
        if peak > path.size and lead.sum() > max(SMALL_DIFFERENCE, 2 * validation.se(lead)):
            doubts.append(
                f"On held-out rows size {peak} does better, by {lead.sum():.1f} (se "
                f"{validation.se(lead):.1f}). The correction can stop early when many terms help."
            )
    if validation and (high := sum(fold.pareto_k > HIGH_PARETO_K for fold in validation.folds)):
        doubts.append(
            f"Reweighting the reference was unreliable in {high} of {len(validation.folds)} folds "
            "(high Pareto k), which makes validation optimistic. Use more folds, or prior= to "
            "refit."
        )
    return doubts


def _sampling_doubts(path: SearchPath) -> list[str]:
    table, doubts = path.table, []
    if "pareto_k" not in table:
        return []
    sampled = [step.diagnostics for step in path._path.steps if step.diagnostics is not None]
    candidates = np.vstack([np.empty((0, 3)), *sampled])
    checks = [
        ("pareto_k", HIGH_PARETO_K, f"Pareto k is above {HIGH_PARETO_K}", "LOO is rough there"),
        ("divergences", 0, "Sampling diverged", "try pb.MCMC(target_accept=0.99)"),
        ("r_hat", HIGH_R_HAT, f"R-hat is above {HIGH_R_HAT}", "try pb.MCMC(draws=4000)"),
    ]
    for (column, limit, problem, remedy), losers in zip(checks, candidates.T, strict=True):
        sizes, others = table.index[table[column] > limit], int(np.sum(losers > limit))
        places = [f"at size {listing(sizes)}"] * bool(len(sizes)) + [
            f"in {counted(others, 'candidate')}"
        ] * bool(others)
        if places:
            where = (
                "in the reference model" if path.method == "projection" else " and ".join(places)
            )
            doubts.append(f"{problem} {where}; {remedy}.")
    return doubts


def _omissions(path: SearchPath) -> list[str]:
    notes, failures = left_out_notes(path.left_out), path.failures
    if aside := [f"{name!r} ({reason})" for name, reason in path.set_aside.items()]:
        more = f" and {len(aside) - 5:,} more in .set_aside" if len(aside) > 5 else ""
        notes.append(f"Set aside: {', '.join(aside[:5])}{more}.")
    if len(failures):
        notes.append(
            f"{counted(len(failures), 'fit')} failed, of {listing(failures['term'].unique())}; see "
            f".failures. The first error: {failures['error'][0]}"
        )
    return notes
