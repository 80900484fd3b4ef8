"""A search's size and tables, by the rules of release 0.1."""

import math

import numpy as np
import pandas as pd

from pymc_bias.common.correction import sum_se
from pymc_bias.storage.format1 import search_wording
from pymc_bias.storage.format1.parts import design_groups, step_records
from pymc_bias.storage.format1.tree import Old, fields_of
from pymc_bias.storage.groups import Group, Record

_STOP_REASONS = {
    "enough": "at least 10 further terms brought no improvement",
    "max_terms": "it reached max_terms",
    "exhausted": "no eligible term was left",
    "saturated": "it reached half as many terms as rows",
    "failed": "every candidate of the next step failed",
    "interrupted": "it was interrupted",
}


def migrate_search(old: Old) -> Record:
    path, validation, names, test = old._path, old._validation, old._names, old._test
    is_loo, table = old._policy.kind == "CorrectedLoo", _table(old)
    sizes = _loo_sizes(path, table) if is_loo else {"suggested": _first_close(table)}
    size, reference = sizes["suggested"], path.start.reference
    if validation and not is_loo:
        reference = _gather(validation, "benchmark")
    root = _source(old._space) | {
        "method": "loo" if is_loo else "projection",
        "rule": "corrected" if is_loo else "reference",
        "estimates": "refit" if is_loo else "projected",
        "n": len(path.start.pointwise),
        "size": size,
        "sizes": sizes,
        "order": tuple(names[step.term] for step in path.steps),
        "forced": tuple(names[term] for term in path.forced if names[term]),
        "stop_reason": _STOP_REASONS[path.stop],
        "complete": path.stop not in ("interrupted", "failed"),
        "reference_elpd": None if reference is None else float(reference.sum()),
        "set_aside": {names[term]: why for term, why in path.set_aside.items()},
        "failures": tuple((at, names[term], error) for at, term, error in path.failures),
        "terms": tuple(name or "Intercept" for name in names),
        "table": table,
        "fits": step_records(path),
    }
    if test is not None:
        root |= {"test_elpd": float(test[size].sum()), "test_se": sum_se(test[size])}
        root["test_rows"] = test.shape[1]
    doubts = []
    if validation:
        curve = _gather(validation, "held_out")
        pointwise = _gather(validation, "at_suggestion") if is_loo else curve[size]
        peak = sizes["validated_peak"] = int(curve.sum(axis=1).argmax())
        root["validated_elpd"], root["validated_se"] = _total(pointwise, validation)
        root["stability"] = _stability(old, None if is_loo else size)
        gain, lead = (
            _total(d, validation) for d in (pointwise - curve[0], curve[peak] - curve[size])
        )
        doubts = search_wording.held_out_doubts(root, validation, gain, lead)
    return root | search_wording.conclude(root, old, doubts)


def _source(space: Old) -> Record:
    if space.kind == "CustomSpace":
        own = {
            "terms": tuple(map(fields_of, space.layout.terms)),
            "table_positions": space.positions,
        }
        left_out = fields_of(space.left_out)
        return {"description": "your own model", "left_out": left_out, "own_model": Group(own)}
    design, response = space.design, space.design.encoder.response
    family, modelled = response.family, response.factor.expression.text
    if family.name == "binomial" and design.encoder.trials is None:
        modelled = f"P({modelled} = {response.success or 1})"
    link = "" if family.name == "gaussian" else f" with {family.link} link"
    about = {"description": f"{modelled}, {family.name}{link}"}
    return about | {"left_out": fields_of(design.left_out)} | design_groups([design])


def _gather(validation: Old, name: str) -> np.ndarray:
    joined = np.concatenate([getattr(fold, name) for fold in validation.folds], axis=-1)
    return joined[..., np.argsort(np.argsort(validation.fold_of_row, kind="stable"))]


def _total(pointwise: np.ndarray, validation: Old | None) -> tuple[float, float]:
    """The sum and its standard error."""
    se = sum_se(pointwise)
    if validation and validation.group_of_row is not None:
        sums = np.bincount(validation.group_of_row, pointwise - pointwise.mean())
        se = max(sum_se(sums) * math.sqrt(len(sums) / (len(sums) - 1)), se)
    return float(pointwise.sum()), se


def _table(old: Old) -> pd.DataFrame:
    path, validation, reference = old._path, old._validation, old._path.start.reference
    steps, fits = path.steps, [path.start, *(step.fit for step in path.steps)]
    elpd, se = np.transpose([_total(fit.pointwise, None) for fit in fits])
    columns: Record = {"term": ["", *(old._names[step.term] for step in steps)], "elpd": elpd}
    if reference is None:
        columns["elpd_corrected"] = np.cumsum(
            [elpd[0], *(s.correction.corrected_gain for s in steps)]
        )
    if validation:
        curve = _gather(validation, "held_out")
        columns["elpd_validated"] = curve.sum(axis=1)
        columns["validated_se"] = [_total(row, validation)[1] for row in curve]
    if old._test is not None:
        columns["elpd_test"] = old._test.sum(axis=1)
    if reference is not None:
        gaps = [fit.pointwise - reference for fit in fits]
        gaps = curve - _gather(validation, "benchmark") if validation else gaps
        totals = np.transpose([_total(gap, validation) for gap in gaps])
        columns["reference_gap"], columns["reference_gap_se"] = totals
    columns["se"] = se
    columns |= {name: [0.0, *(getattr(s, name) for s in steps)] for name in ("gain", "gain_se")}
    columns["candidates"] = [0, *(len(step.candidates) for step in steps)]
    if reference is None:
        for name in ("scale", "expected_max", "threshold", "bias", "corrected_gain"):
            columns[name] = [0.0, *(getattr(step.correction, name) for step in steps)]
        columns["guarded"] = [False, *(step.correction.guarded for step in steps)]
    if any(fit.diagnostics for fit in fits):
        for name in ("pareto_k", "divergences", "r_hat"):
            columns[name] = [float(getattr(fit.diagnostics, name, np.nan)) for fit in fits]
    columns["method"] = [fit.method for fit in fits]
    return pd.DataFrame(columns, index=pd.RangeIndex(len(fits), name="size"))


def _first_close(table: pd.DataFrame) -> int:
    is_close = search_wording.is_close(table)
    return int((is_close if is_close.any() else table["reference_gap"].to_numpy()).argmax())


def _loo_sizes(path: Old, table: pd.DataFrame) -> dict[str, int]:
    pointwise = [path.start.pointwise, *(step.fit.pointwise for step in path.steps)]
    peak = int(table["elpd"].to_numpy().argmax())
    gaps = enumerate(pointwise[peak] - own for own in pointwise)
    sizes = {
        "suggested": int(table["elpd_corrected"].to_numpy()[: peak + 1].argmax()),
        "raw_peak": peak,
        "within_2se": next(size for size, gap in gaps if gap.sum() <= 2 * sum_se(gap)),
    }
    for multiple in (2, 3):
        weak = (size for size, s in enumerate(path.steps) if s.gain <= multiple * s.gain_se)
        sizes[f"gain_{multiple}se"] = next(weak, len(path.steps))
    return sizes


def _stability(old: Old, common_size: int | None) -> Group:
    folds, steps = old._validation.folds, old._path.steps
    orders = [[step.term for step in steps], *(fold.order for fold in folds)]
    rows = {term: row for row, term in enumerate(dict.fromkeys(t for o in orders for t in o))}
    entry = np.full((len(rows), len(folds)), np.inf)
    for column, fold in enumerate(folds):
        entry[[rows[term] for term in fold.order], column] = np.arange(len(fold.order)) + 1
    chosen = [fold.size for fold in folds] if common_size is None else common_size
    return Group(
        {
            "term": [old._names[term] for term in rows],
            "selected": np.mean(entry <= chosen, axis=1),
            "entered": np.mean(entry[..., None] <= np.arange(1, len(steps) + 1), axis=1),
        }
    )
