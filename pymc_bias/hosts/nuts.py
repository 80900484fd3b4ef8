"""NUTS on a model that is compiled once and then given new data for each fit."""

from collections.abc import Mapping
from importlib.util import find_spec
from threading import Lock
from typing import NamedTuple

import numpy as np
import pymc as pm
from numpy.typing import ArrayLike

from pymc_bias.common.errors import InputError
from pymc_bias.hosts.adapter.models import start_chain
from pymc_bias.hosts.sampler_guards import interruptible, quiet


class Run(NamedTuple):
    draws: int
    tune: int
    chains: int
    target_accept: float
    seed: int


class Chains(NamedTuple):
    """`values` is chains × draws × the length of the model's output."""

    values: np.ndarray
    divergences: int


def resolve_sampler(sampler: str) -> str:
    has_nutpie = find_spec("nutpie") is not None
    if sampler == "nutpie" and not has_nutpie:
        raise InputError("sampler='nutpie' needs nutpie. Install it, or use sampler='pymc'.")
    return "nutpie" if has_nutpie and sampler != "pymc" else "pymc"


class NutpieSampler:
    """`output` names a vector-valued Deterministic."""

    def __init__(self, model: pm.Model, output: str) -> None:
        import nutpie

        self._sample, self._output = nutpie.sample, output
        with quiet():
            self._compiled = nutpie.compile_pymc_model(model, var_names=[output])

    def sample(self, data: Mapping[str, ArrayLike], run: Run) -> Chains:
        with interruptible():
            trace = self._sample(
                self._compiled.with_data(**data),
                **run._asdict(),
                save_warmup=False,
                progress_bar=False,
            )
        return Chains(trace.posterior[self._output].values, int(trace.sample_stats.diverging.sum()))


class PymcSampler:
    """Drives one NUTS step itself, because `pm.sample` compiles functions on every call."""

    def __init__(self, model: pm.Model, output: str) -> None:
        self._model, self._lock = model, Lock()
        self._steps: dict[float, pm.NUTS] = {}  # by target, which a step takes only when made
        with quiet():
            self._start = model.initial_point()
            value = model.replace_rvs_by_values([model[output]])[0]
            self._output = model.compile_fn(
                value, inputs=model.value_vars, on_unused_input="ignore"
            )

    def sample(self, data: Mapping[str, ArrayLike], run: Run) -> Chains:
        rngs = np.random.default_rng(run.seed).spawn(run.chains)
        with quiet():
            if (target := run.target_accept) not in self._steps:
                self._steps[target] = pm.NUTS(model=self._model, target_accept=target)
        with self._lock:  # the data and the step are shared between threads
            for name, values in data.items():
                self._model[name].set_value(values)
            chains = [self._chain(run, rng) for rng in rngs]
        return Chains(np.array([c.values for c in chains]), sum(c.divergences for c in chains))

    def _chain(self, run: Run, rng: np.random.Generator) -> Chains:
        step, values, divergences = self._steps[run.target_accept], [], 0
        start_chain(step, rng, run.tune, run.draws)
        step.reset_tuning()
        point = {name: x + rng.uniform(-1, 1, x.shape) for name, x in self._start.items()}
        for draw in range(-run.tune, run.draws):
            if draw == 0:
                step.stop_tuning()
            point, stats = step.step(point)
            if draw >= 0:
                values.append(self._output(point))
                divergences += stats[0]["diverging"]
        return Chains(np.array(values), int(divergences))
