"""Large requests, in a fresh process whose memory is capped."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="caps memory with RLIMIT_DATA")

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


@pytest.mark.parametrize("script", [REFUSALS, A_MILLION_ROWS], ids=["refusals", "a million rows"])
def test_under_a_memory_cap(script):
    run = subprocess.run([sys.executable, "-c", PREAMBLE + script], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
