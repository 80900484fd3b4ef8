"""The documented limits, and large requests in a fresh process whose memory is capped."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pymc_bias as pb

DOCS = (Path(__file__).parents[2] / "docs" / "inputs.md").read_text(encoding="utf-8")

PREAMBLE = """
import resource
resource.setrlimit(resource.RLIMIT_DATA, (4 * 2**30, 4 * 2**30))
import numpy as np, pytest
import pymc_bias as pb
"""

REFUSALS = """
tall, wide = pb.simulate_one_effect(10**7, 1), pb.simulate_one_effect(50, 400)
with pytest.raises(pb.LimitError, match="Leave draws= out"):
    pb.candidate_loo(["y ~ x1"], tall, draws=4000)
with pytest.raises(pb.LimitError, match="fewer rows"):
    pb.forward_search("y ~ x1", tall, inference="mcmc")
with pytest.raises(pb.LimitError, match="Name the interactions"):
    pb.forward_search("y ~ .**3", wide)
with pytest.raises(pb.LimitError, match="Compare fewer"):
    pb.compare(np.zeros((5, 30_000)))
table = tall.head(200_000).assign(who=np.arange(200_000), town=np.arange(200_000) % 50_000)
with pytest.raises(pb.InputError, match="identifier"):
    pb.model_bias("y ~ C(who)", "y ~ 1", table)
with pytest.raises(pb.LimitError, match="fewer rows, terms or factor levels"):
    pb.forward_search("y ~ C(town)", table)
table = tall.head(300_000).assign(town=np.arange(300_000) % 50_000)
for terms in [
    "bs(x1, df=3000)", "bs(x1, 3000)", "bs(x1, degree=3000)", "cr(x1, df=3000)",
    "cc(x1, df=3000)", "cs(x1, knots=np.linspace(-1, 1, 3000))", "poly(x1, 3000)",
    "poly(x1, degree=3000, raw=True)", "scale(poly(x1, 3000))", "C(town, Sum)",
    "C(town, spans_intercept=False)", "bs(x1, df=1500) + cr(x1, df=1500)",
]:
    with pytest.raises(pb.LimitError, match="Values in a design"):
        pb.model_bias(f"y ~ {terms}", "y ~ 1", table)
with pytest.raises(pb.LimitError, match="fewer knots"):
    pb.model_bias("y ~ cr(x1, df=50000)", "y ~ 1", wide)
path = pb.forward_search("y ~ bs(x1, df=60)", table.head(1000), validate=False)
with pytest.raises(pb.LimitError, match="Values in a design"):
    path.predict(tall, 1)
"""

A_MILLION_ROWS = """
table = pb.simulate_one_effect(10**6, 4, effect=0.01, random_seed=0)
bias, model = pb.model_bias("y ~ .", "y ~ x2", table), pb.bias_model("y ~ .", "y ~ x2", table)
delta = pb.sample_exact(model, random_seed=0).posterior["delta"]
assert delta.mean().item() == pytest.approx(bias.flat.mean(), rel=0.02)
with pytest.raises(pb.LimitError, match="log_likelihood=False"):
    pb.sample_exact(model, log_likelihood=True)
assert pb.compare(pb.candidate_loo(["y ~ x1", "y ~ x2"], table)).best == "y ~ x1"
assert pb.forward_search("y ~ .", table).selected[0] == "x1"
"""


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory with RLIMIT_DATA")
@pytest.mark.parametrize("script", [REFUSALS, A_MILLION_ROWS], ids=["refusals", "a million rows"])
def test_under_a_memory_cap(script):
    run = subprocess.run([sys.executable, "-c", PREAMBLE + script], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


def noise(rows, columns):
    values = np.random.default_rng(0).normal(size=(rows, columns + 1))
    return pd.DataFrame(values, columns=["y", *(f"x{j}" for j in range(columns))])


def interaction(factors):
    return "y ~ " + ":".join(f"x{j}" for j in range(factors))


# By each row of the documented table, a request of a given size.
REQUESTS = {
    "Values in a design, rows × columns": lambda size: pb.forward_search(
        np.broadcast_to(0.0, (size, 1)), np.broadcast_to(0.0, size)
    ),
    "Terms or columns in a formula": lambda size: pb.forward_search(
        f"y ~ poly(x0, {size})", noise(5, 1)
    ),
    "Factors in an interaction": lambda size: pb.forward_search(interaction(size), noise(5, size)),
    "Columns in one fitted model": lambda size: pb.model_bias("y ~ .", "y ~ 1", noise(5, size - 1)),
    "Columns under a shrinkage prior, less the intercept": lambda size: pb.candidate_loo(
        ["y ~ ."], noise(size + 9, size), prior="r2d2"
    ),
    "Draws × rows, or models × rows": lambda size: pb.candidate_loo(
        ["y ~ x0"], noise(9, 1), draws=-(-size // 9)
    ),
    "Models in one comparison": lambda size: pb.compare(np.zeros((5, size))),
    "Draws × rows in Algorithm A": lambda size: pb.algorithm_a(
        "y ~ x0", "y ~ 1", noise(100, 1), draws=-(-size // 100)
    ),
}


def test_each_documented_limit_is_the_one_enforced():
    rows = re.findall(r"^\| (.+) \| ([\d,]+) \|$", DOCS, re.MULTILINE)
    assert [what for what, _ in rows] == list(REQUESTS)
    for what, limit in rows:
        with pytest.raises(pb.LimitError, match=f"past the limit of {limit}\\."):
            REQUESTS[what](int(limit.replace(",", "")) + 1)


@pytest.mark.parametrize(
    ("sentence", "options"),
    [
        (r"MCMC with default settings takes up to ([\d,]+\d)", {"inference": "mcmc"}),
        (r"Gaussian shrinkage ([\d,]+\d)", {"prior": "r2d2"}),
    ],
)
def test_the_documented_rows_are_the_most_that_fit(sentence, options):
    most = int(re.search(sentence, DOCS)[1].replace(",", ""))
    with pytest.raises(pb.LimitError) as refusal:
        pb.forward_search("y ~ x0", noise(most + 1, 1), **options)
    found = re.search(r"in ([\d,]+) draws .* limit of ([\d,]+)", str(refusal.value))
    draws, limit = (int(number.replace(",", "")) for number in found.groups())
    assert limit // draws == most


def test_a_projection_takes_the_documented_rows(monkeypatch):
    monkeypatch.setattr("pymc_bias.common.limits.MAX_DRAW_VALUES", 250_000)  # a thousandth
    table = pb.simulate_one_effect(626, 2, effect=0.5, random_seed=0)
    assert pb.forward_search("y ~ .", table[:625], method="projection").selected == ("x1",)
    with pytest.raises(pb.LimitError, match="method='loo'"):
        pb.forward_search("y ~ .", table, method="projection")
