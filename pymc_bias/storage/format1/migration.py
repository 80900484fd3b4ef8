"""Turn a file of format 1 into the groups that reading one of format 2 gives."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from pymc_bias.storage.format1 import comparison_wording
from pymc_bias.storage.format1.checkpoint import migrate_checkpoint
from pymc_bias.storage.format1.parts import design_groups, fit_record
from pymc_bias.storage.format1.search import migrate_search
from pymc_bias.storage.format1.tree import Old, fields_of, read_tree
from pymc_bias.storage.groups import Group, Record

if TYPE_CHECKING:
    import h5py


def migrate(root: "h5py.Group") -> Group:
    old = read_tree(root)
    kind, convert = {
        "SearchPath": ("search", migrate_search),
        "Checkpoint": ("checkpoint", migrate_checkpoint),
        "Comparison": ("comparison", _comparison),
        "ModelBias": ("model_bias", _bias),
        "ModelBiases": ("model_biases", _biases),
        "DrawCheck": ("draw_check", _check),
    }[old.kind]
    return Group({"kind": kind} | convert(old))


def _comparison(old: Old) -> Record:
    designs = {id(model.whole): model.whole for model in old._fitted.values()}
    places = {key: place for place, key in enumerate(designs)}
    fits = [
        {
            "model": name,
            "design": places[id(model.whole)],
            "terms": np.array(model.terms, dtype=int),
        }
        | fit_record(model.fit)
        for name, model in old._fitted.items()
    ]
    groups = {"table": old._table, "fits": fits} | design_groups(list(designs.values()))
    return fields_of(old, "_table", "_notes", "_fitted") | comparison_wording.conclude(old) | groups


def _bias(old: Old) -> Record:
    left_out = old.left_out and fields_of(old.left_out)
    return fields_of(old, "flat", "calibrated") | {"ratio": old.flat.ratio, "left_out": left_out}


def _biases(old: Old) -> Record:
    return {"models": [{"model": name} | _bias(bias) for name, bias in old._results.items()]}


def _check(old: Old) -> Record:
    return fields_of(old, "_columns") | {"table": pd.DataFrame(old._columns)}
