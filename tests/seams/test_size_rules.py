"""What every size rule must do."""

from typing import get_args

import numpy as np
import pytest

import pymc_bias as pb
from pymc_bias.search.rules import RuleName


@pytest.mark.parametrize("rule", get_args(RuleName))
def test_contract(rule):
    options = {"method": "projection"} if rule == "reference" else {"rule": rule}
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 30))
    y = X[:, :3] @ [3, 2, 1] + rng.normal(size=300)
    path = pb.forward_search(X, y, folds=5, **options)
    assert (path.rule, path.selected[:3], path.sizes["suggested"]) == (
        rule,
        ("x0", "x1", "x2"),
        path.size,
    )
    assert path.size < 6
    assert path.size < len(path.order) < 25
    assert "brought no improvement" in path.stop_reason
    assert path.stability["selected"][:3].tolist() == [1, 1, 1]
    assert f"{path.size} *" in str(path)

    short = pb.forward_search(X, y, folds=5, max_terms=2, **options)
    assert (short.size, short.stop_reason) == (2, "it reached max_terms")
    assert "cut short" in short.cautions[0]
