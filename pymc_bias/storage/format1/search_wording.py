"""What release 0.1 said of a search. `root` holds its size and table."""

import numpy as np
import pandas as pd

from pymc_bias.common.errors import listing
from pymc_bias.common.summary import counted
from pymc_bias.storage.format1.tree import Old
from pymc_bias.storage.groups import Record


def is_close(table: pd.DataFrame) -> np.ndarray:
    """To the reference, for each size."""
    return (table["reference_gap"] >= -np.maximum(table["reference_gap_se"], 4)).to_numpy()


def conclude(root: Record, old: Old, held_out: list[str]) -> Record:
    cautions = *_doubts(root, old), *held_out, *_sampling_doubts(root, old), *_omissions(root)
    return {"verdict": _verdict(root, old), "remarks": _remarks(root, old), "cautions": cautions}


def _remarks(root: Record, old: Old) -> tuple[str, ...]:
    remarks = [
        f"Method: {'; '.join(root['table']['method'].unique())}.",
        f"The search stopped at size {len(root['order'])} because {root['stop_reason']}.",
    ]
    if root["forced"]:
        remarks.append(f"In every model: {listing(root['forced'])}.")
    if root["method"] == "projection":
        remarks.append(
            f"The reference model's elpd is {root['reference_elpd']:,.1f}. The order-statistic "
            f"correction is for LOO rankings, and is not applied."
        )
    elif root["order"] and len(old._path.steps[0].candidates) >= 50:
        remarks.append(
            "With this many terms, McLatchie and Vehtari advise trying projection too "
            "(method='projection')."
        )
    return tuple(remarks)


def _verdict(root: Record, old: Old) -> str:
    size, terms = root["size"], listing(root["order"][: root["size"]], at_most=12)
    verdict = f"Suggested size {size}: {terms or 'no searched term'}."
    if old._validation:
        verdict += (
            f" Validated elpd {root['validated_elpd']:,.1f} (se {root['validated_se']:,.1f}), from "
            f"repeating the whole search in {len(old._validation.folds)} folds."
        )
    else:
        is_loo = root["method"] == "loo"
        name, column = ("corrected elpd", "elpd_corrected") if is_loo else ("elpd", "elpd")
        value = root["table"][column][size]
        verdict += f" Its {name}, {value:,.1f}, is not validated and may be optimistic."
    if "test_elpd" in root:
        verdict += f" Test elpd {root['test_elpd']:,.1f} (se {root['test_se']:,.1f})."
    return verdict


def _doubts(root: Record, old: Old) -> list[str]:
    is_loo = root["method"] == "loo"
    is_short = not is_loo and not is_close(root["table"])[root["size"]]
    wants_more = is_short or (is_loo and root["size"] == len(root["order"]))
    doubts = {
        f"Incomplete: {root['stop_reason']}. The finished steps are kept.": not root["complete"],
        "The search was cut short by max_terms, and more terms may help. Raise it.": (
            wants_more and old._path.stop == "max_terms"
        ),
        "No size comes close to the reference model, so the closest is suggested.": is_short,
        f"Not validated, because {old._not_validated}.": old._not_validated,
    }
    return [doubt for doubt, applies in doubts.items() if applies]


def held_out_doubts(
    root: Record, validation: Old, gain: tuple[float, float], lead: tuple[float, float]
) -> list[str]:
    """The `gain` over size 0 and the `lead` of the held-out peak come with standard errors."""
    size, peak, doubts = root["size"], root["sizes"]["validated_peak"], []
    if size and gain[0] < gain[1]:
        doubts.append(
            f"On held-out rows the search gains {gain[0]:z.1f} (se {gain[1]:.1f}) over size 0, so "
            f"the suggested terms may be noise."
        )
    if root["method"] == "loo" and peak > size and lead[0] > max(4, 2 * lead[1]):
        doubts.append(
            f"On held-out rows size {peak} does better, by {lead[0]:.1f} (se {lead[1]:.1f}). The "
            f"correction can stop early when many terms help."
        )
    if high := sum(fold.pareto_k > 0.7 for fold in validation.folds):
        doubts.append(
            f"Reweighting the reference was unreliable in {high} of {len(validation.folds)} folds "
            "(high Pareto k), which makes validation optimistic. Use more folds, or prior= to "
            "refit."
        )
    return doubts


def _sampling_doubts(root: Record, old: Old) -> list[str]:
    table, doubts = root["table"], []
    if "pareto_k" not in table:
        return []
    sampled = [step.diagnostics for step in old._path.steps if step.diagnostics is not None]
    candidates = np.vstack([np.empty((0, 3)), *sampled])
    checks = [
        ("pareto_k", 0.7, "Pareto k is above 0.7", "LOO is rough there"),
        ("divergences", 0, "Sampling diverged", "try pb.MCMC(target_accept=0.99)"),
        ("r_hat", 1.05, "R-hat is above 1.05", "try pb.MCMC(draws=4000)"),
    ]
    for (column, limit, problem, remedy), losers in zip(checks, candidates.T, strict=True):
        sizes, others = table.index[table[column] > limit], int(np.sum(losers > limit))
        places = [f"at size {listing(sizes)}"] * bool(len(sizes))
        if places := places + [f"in {counted(others, 'candidate')}"] * bool(others):
            where = " and ".join(places) if root["method"] == "loo" else "in the reference model"
            doubts.append(f"{problem} {where}; {remedy}.")
    return doubts


def _omissions(root: Record) -> list[str]:
    notes, failures = left_out_notes(Old(**root["left_out"])), root["failures"]
    if aside := [f"{name!r} ({reason})" for name, reason in root["set_aside"].items()]:
        more = f" and {len(aside) - 5:,} more in .set_aside" if len(aside) > 5 else ""
        notes.append(f"Set aside: {', '.join(aside[:5])}{more}.")
    if failures:
        terms = listing(dict.fromkeys(term for _, term, _ in failures))
        notes.append(
            f"{counted(len(failures), 'fit')} failed, of {terms}; see .failures. The first error: "
            f"{failures[0][2]}"
        )
    return notes


def left_out_notes(left_out: Old) -> list[str]:
    worst = sorted(left_out.missing.items(), key=lambda item: -item[1])
    shown = ", ".join(f"{name!r} ({count:,})" for name, count in worst[:5])
    more = f" and {counted(len(worst) - 5, 'more column')}" if len(worst) > 5 else ""
    rows = counted(left_out.rows, "row")
    note = f"Left out of every model: {rows}, for missing values in {shown}{more}."
    return [note] if left_out.rows else []
