"""Designs, fits and steps, as the records of format 2."""

from collections.abc import Sequence

import numpy as np

from pymc_bias.storage.format1.tree import Old, fields_of
from pymc_bias.storage.groups import Group, Record

_POSTERIORS = {
    "Conjugate": "conjugate",
    "NormalApproximation": "normal",
    "Draws": "draws",
    "KeptDraws": "own",
}


def design_groups(designs: Sequence[Old]) -> Record:
    records, start = [], 0
    for design in designs:
        data, encoder, response = design.regression, design.encoder, design.encoder.response
        model = {
            "terms": tuple(map(fields_of, encoder.layout.terms)),
            "parts": tuple(
                tuple(_factor(part.factor) | fields_of(part, "factor") for part in parts)
                for parts in encoder.parts
            ),
            "family": response.family.name,
            "link": response.family.link,
            "response": _factor(response.factor),
            "success": response.success,
            "offsets": tuple(map(_factor, encoder.offsets)),
            "trials": encoder.trials and _factor(encoder.trials),
            "matrix_columns": encoder.matrix_columns,
            "models": design.models,
            "left_out": fields_of(design.left_out),
        }
        rows = {"y": data.y, "offset": data.offset, "trials": data.trials, "positions": data.rows}
        columns = np.arange(start, start := start + len(data.X))
        labels = {"table_positions": design.positions, "labels": design.labels}
        records.append(rows | labels | {"model": model, "columns": columns})
    X = np.vstack([design.regression.X for design in designs] or [np.empty((0, 0))])
    return {"designs": records, "columns": Group({"X": X})}


def fit_record(fit: Old) -> Record:
    posterior, prior = fit.posterior, fit.prior
    record = fields_of(fit) | fields_of(posterior, "family", "scales")
    record |= {
        "posterior": _POSTERIORS[posterior.kind],
        "prior": prior and {"name": prior.kind.lower()} | fields_of(prior),
        "diagnostics": fit.diagnostics and tuple(fields_of(fit.diagnostics).values()),
    }
    if scales := getattr(posterior, "scales", None):
        record |= {f"prior_{name}": values for name, values in fields_of(scales).items()}
    if posterior.kind == "KeptDraws":
        variables = posterior.posterior.variables
        record |= {
            "draws": np.concatenate([[], *(values.ravel() for _, values in variables.values())]),
            "variables": {k: (dims, v.shape, v.dtype.name) for k, (dims, v) in variables.items()},
            "coordinates": posterior.posterior.coords,
        }
    return record


def step_records(path: Old) -> list[Record]:
    steps = (
        fit_record(step.fit)
        | fields_of(step, "fit", "correction", "diagnostics")
        | {"candidate_diagnostics": step.diagnostics}
        for step in path.steps
    )
    return [fit_record(path.start), *steps]


def _factor(factor: Old) -> Record:
    return fields_of(factor.expression) | fields_of(factor, "expression")
