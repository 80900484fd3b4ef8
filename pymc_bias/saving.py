"""Save and load results.

A file names the classes below and their fields. Renaming or removing either needs a new format
version and a migration; tests/stored holds files that every release must still open.
"""

import os
from dataclasses import replace
from typing import Any

from pymc_bias.common import correction, priors, regression, scales
from pymc_bias.common.errors import InputError
from pymc_bias.common.left_out import LeftOut
from pymc_bias.comparison.result import Comparison
from pymc_bias.delta import posterior as delta_posterior
from pymc_bias.delta.draw_check import DrawCheck
from pymc_bias.delta.model_bias import ModelBias, ModelBiases
from pymc_bias.design import design, encoder, factors, formula, response
from pymc_bias.engines import fitted, posteriors, protocol
from pymc_bias.engines.own.space import CustomSpace
from pymc_bias.families import base as families
from pymc_bias.search import path, policies, spaces
from pymc_bias.search.result import SearchPath

FORMAT_VERSION = 1

File = str | os.PathLike[str]

_RESULTS = (SearchPath, Comparison, ModelBias, ModelBiases, DrawCheck)
_PARTS = (
    *(families.Family, priors.Flat, priors.Normal, priors.R2D2, priors.Horseshoe),
    *(regression.Term, regression.Layout, regression.Regression, design.Design, LeftOut),
    *(encoder.Encoder, encoder.Part, factors.Factor, formula.Expression, response.Response),
    *(correction.Correction, correction.CorrectionRule, delta_posterior.DeltaPosterior),
    *(posteriors.Draws, posteriors.Conjugate, posteriors.NormalApproximation, scales.ScaleDraws),
    *(posteriors.KeptDraws, protocol.Fit, protocol.Diagnostics, fitted.FittedRegression),
    *(path.Step, path.Path, path.FoldResult, path.Validation, path.Checkpoint),
    *(policies.CorrectedLoo, policies.CloseToReference, spaces.RegressionSpace, CustomSpace),
)


def save(result: Any, file: File) -> None:
    """Write any of our results to netCDF, atomically. The file holds the columns that it uses."""
    if not isinstance(result, _RESULTS):
        raise InputError(
            f"save takes a pymc_bias result and then a file name, not a {type(result).__name__}."
        )
    write(result, file)


def load(file: File, *, model: Any = None, data: Any = None) -> Any:
    """Read a result that `save` wrote.

    Loading runs nothing from the file. Predicting evaluates its formula, which is Python code, so
    predict only from files that you trust.

    Args:
        file: The file.
        model, data: For a search of your own model, what it was given; needed only to predict.
    """
    result = read(file)
    if not isinstance(result, _RESULTS):
        raise InputError(
            "This file is a checkpoint. Repeat the search with checkpoint= to finish it."
        )
    if model is None:
        return result
    if not (isinstance(result, SearchPath) and isinstance(result._space, CustomSpace)):
        raise InputError("model= is only for a search of your own PyMC or Bambi model. Remove it.")
    return replace(result, _space=result._space.reattached(model, data, result._names))


def write(tree: object, file: File) -> None:
    from pymc_bias.storage.netcdf import write_tree

    write_tree(tree, file, FORMAT_VERSION)


def read(file: File) -> Any:
    from pymc_bias.storage.netcdf import read_tree

    return read_tree(file, {kind.__name__: kind for kind in (*_RESULTS, *_PARTS)}, FORMAT_VERSION)
