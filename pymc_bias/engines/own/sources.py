"""What a search needs from the user's own models, and what the two kinds of them share."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import pymc as pm

from pymc_bias.engines.posteriors import KeptDraws
from pymc_bias.hosts.adapter.fits import make_container, read_group
from pymc_bias.hosts.nuts import Run

Names = tuple[str, ...]


class Source(Protocol):
    """`data` is the rows that were fitted, and `new` other rows; results are draws × new rows."""

    def build(self, names: Names, data: Any) -> Any: ...

    def pymc_model(self, names: Names, data: Any) -> pm.Model: ...

    def signature(self, names: Names, data: Any) -> object:
        """Something that changes when the model does."""

    def sample(self, names: Names, data: Any, run: Run, sampler: str) -> Any:
        """A container with the log-likelihood."""

    def log_likelihood(self, names: Names, data: Any, kept: KeptDraws, new: Any) -> np.ndarray: ...

    def simulate(self, names: Names, data: Any, kept: KeptDraws, new: Any) -> np.ndarray: ...


def container_of(kept: KeptDraws) -> Any:
    return make_container({"posterior": kept.posterior.copy(deep=True)})


def only_variable(fit: Any, group: str) -> np.ndarray:
    """Draws × values."""
    (values,) = read_group(fit, group).data_vars.values()
    return values.values.reshape(values.shape[0] * values.shape[1], -1)


def parents_among(name: str, names: Sequence[str]) -> list[int]:
    """`a:b` needs `a` and `b`; the group-level slope `a|g` needs `a` and `1|g`."""

    def parts(term: str) -> frozenset[str]:
        effect, _, group = term.partition("|")
        return frozenset({*effect.split(":"), *([f"|{group}"] if group else [])} - {"1"})

    return [place for place, other in enumerate(names) if parts(other) < parts(name)]


def sample_options(run: Run) -> dict[str, Any]:
    options = run._asdict()
    options["random_seed"] = options.pop("seed")
    return options | {"cores": 1, "progressbar": False, "compute_convergence_checks": False}


def log_density_somewhere(model: pm.Model) -> str:
    """Away from the origin, so that the data and every prior have a say."""
    rng, start = np.random.default_rng(0), model.initial_point(random_seed=0)
    point = {
        name: x + rng.uniform(0, 0.1, x.shape) if x.dtype.kind == "f" else x
        for name, x in start.items()
    }
    return f"{model.compile_logp()(point):.10g}"
