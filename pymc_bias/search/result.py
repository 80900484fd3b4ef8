"""What `forward_search` returns."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pymc_bias.common.checks import RandomSeed, check_choice, check_count
from pymc_bias.common.correction import sum_se
from pymc_bias.common.errors import InputError
from pymc_bias.common.left_out import LeftOut
from pymc_bias.common.presentable import Presentable, draw
from pymc_bias.engines.own.space import CustomSpace
from pymc_bias.engines.protocol import Diagnostics
from pymc_bias.search import tables
from pymc_bias.search.path import FAILED, INTERRUPTED, Path, Validation
from pymc_bias.search.policies import CloseToReference, Policy, other_stopping_rules
from pymc_bias.search.spaces import RegressionSpace

if TYPE_CHECKING:
    import pymc as pm
    from matplotlib.axes import Axes


@dataclass(frozen=True, repr=False, eq=False)
class SearchPath(Presentable):
    """A forward search. Size counts searched terms; `size=None` means the suggested one.

    Where the search was given arrays, pass new rows as an array too, with `y`, `offset` and
    `trials` as needed.
    """

    _space: RegressionSpace | CustomSpace
    _names: tuple[str, ...]
    _path: Path
    _policy: Policy
    _validation: Validation | None = None
    _not_validated: str | None = None
    _test: np.ndarray | None = None

    @property
    def method(self) -> str:
        """How candidates were ranked: "loo" or "projection"."""
        return "projection" if isinstance(self._policy, CloseToReference) else "loo"

    @property
    def n(self) -> int:
        """Rows used."""
        return len(self._path.start.pointwise)

    @property
    def left_out(self) -> LeftOut:
        """Rows that no model used."""
        return self._space.left_out

    @property
    def size(self) -> int:
        """The suggested size."""
        return self._conclusion[0]

    @property
    def order(self) -> tuple[str, ...]:
        """Every searched term on the path, in the order that they entered."""
        return tuple(self._names[step.term] for step in self._path.steps)

    @property
    def forced(self) -> tuple[str, ...]:
        """Terms present at every size, apart from the intercept."""
        return tuple(filter(None, (self._names[term] for term in self._path.forced)))

    @property
    def selected(self) -> tuple[str, ...]:
        """The suggested model's terms: the forced ones, then the first `size` of `order`."""
        return self.forced + self.order[: self.size]

    @property
    def validated_elpd(self) -> float | None:
        """Held-out elpd of the whole procedure, summed over the n rows; None without validation."""
        return None if self._conclusion[1] is None else float(self._conclusion[1].sum())

    @property
    def validated_se(self) -> float | None:
        """The standard error of `validated_elpd`."""
        pointwise = self._conclusion[1]
        return (
            self._validation.se(pointwise) if self._validation and pointwise is not None else None
        )

    @property
    def test_elpd(self) -> float | None:
        """The suggested model's elpd, summed over the test rows; None without `test=`."""
        return None if self._test is None else float(self._test[self.size].sum())

    @property
    def test_se(self) -> float | None:
        """The standard error of `test_elpd`."""
        return None if self._test is None else sum_se(self._test[self.size])

    @property
    def reference_elpd(self) -> float | None:
        """For a projection, the reference model's elpd: validated if possible, else by PSIS-LOO."""
        if self._path.start.reference is None:
            return None
        if self._validation is None:
            return float(self._path.start.reference.sum())
        return float(self._validation.gather("benchmark").sum())

    @property
    def table(self) -> pd.DataFrame:
        """One row a size. The columns are explained in docs/search.md."""
        return tables.path_table(self._path, self._names, self._validation, self._test)

    @property
    def sizes(self) -> dict[str, int]:
        """The size under each stopping rule that this search can offer."""
        sizes = {"suggested": self.size}
        if self.method == "loo":
            sizes |= other_stopping_rules(self._path)
        if self._validation:
            sizes["validated_peak"] = int(self._validation.gather("held_out").sum(axis=1).argmax())
        return sizes

    @property
    def stability(self) -> pd.DataFrame:
        """For each term, the share of folds that `selected` it, and that had it by each size."""
        if self._validation is None:
            raise InputError("Stability comes from the folds. Search with validate=True.")
        common_size = self.size if self.method == "projection" else None
        return tables.stability_table(self._path, self._names, self._validation, common_size)

    @property
    def stop_reason(self) -> str:
        """Why the search went no further."""
        return tables.STOP_REASONS[str(self._path.stop)]

    @property
    def complete(self) -> bool:
        """False after Ctrl-C, or if every candidate of a step failed."""
        return self._path.stop not in (INTERRUPTED, FAILED)

    @property
    def set_aside(self) -> dict[str, str]:
        """Terms that could not enter, with the reason."""
        return {self._names[term]: why for term, why in self._path.set_aside.items()}

    @property
    def failures(self) -> pd.DataFrame:
        """The size, term and error of each candidate whose fit failed."""
        rows = [(size, self._names[term], error) for size, term, error in self._path.failures]
        return pd.DataFrame(rows, columns=["size", "term", "error"])

    def candidates(self, size: int) -> pd.DataFrame:
        """The candidates for the step to `size`, best first, with any sampler diagnostics.

        Their score is `elpd`, or for a projection the `divergence` beyond the winner's.
        """
        step = self._path.steps[self._check_size(size, least=1) - 1]
        is_loo = self.method == "loo"
        columns = (
            {"elpd": step.scores} if is_loo else {"divergence": step.scores.max() - step.scores}
        )
        if step.diagnostics is not None:
            columns.update(zip(Diagnostics._fields, step.diagnostics.T, strict=True))
        names = pd.Index([self._names[term] for term in step.candidates], name="term")
        return pd.DataFrame(columns, index=names).iloc[np.argsort(-step.scores, kind="stable")]

    def coefficients(self, size: int | None = None, *, prob: float = 0.9) -> pd.DataFrame:
        """Posterior mean, sd and interval on the data's own scale, taking the model as given."""
        return self._model(size).coefficients(prob)

    def predict(
        self,
        new_data: Any,
        size: int | None = None,
        *,
        prob: float = 0.9,
        offset: Any = None,
        trials: Any = None,
    ) -> pd.DataFrame:
        """The `mean` with its interval, and `lower` and `upper` for a new observation."""
        return self._model(size).predict(new_data, prob, offset=offset, trials=trials)

    def log_predictive(
        self,
        new_data: Any,
        size: int | None = None,
        *,
        y: Any = None,
        offset: Any = None,
        trials: Any = None,
    ) -> np.ndarray:
        """The log predictive density of each new row."""
        return self._model(size).log_predictive(new_data, y=y, offset=offset, trials=trials)

    def loo(self, size: int | None = None) -> Any:
        """An ArviZ LOO result. It takes the model as given, so it is optimistic."""
        return self._model(size).loo()

    def draws(
        self,
        size: int | None = None,
        *,
        draws: int | None = None,
        chains: int = 4,
        log_likelihood: bool | None = None,
        random_seed: RandomSeed = None,
    ) -> Any:
        """Posterior draws, or projected ones, in the container that `pm.sample` returns.

        They are exact for a conjugate model. The options are those of `sample_exact`; a sampled
        or projected model gives the draws that it has.
        """
        return self._model(size).draws(draws, chains, log_likelihood, random_seed)

    def to_pymc(
        self,
        size: int | None = None,
        *,
        new_data: Any = None,
        offset: Any = None,
        trials: Any = None,
    ) -> "pm.Model":
        """The model in PyMC, with `beta` and `sigma`; on `new_data`, for posterior prediction.

        A projected submodel gets the default normal prior.
        """
        return self._model(size).to_pymc(new_data, offset=offset, trials=trials)

    def plot(self, ax: "Axes | None" = None, *, kind: str = "path", size: int = 1) -> "Axes":
        """Plot the "path", the "stability" of its terms, or the "candidates" for one `size`."""
        check_choice("kind", kind, ("path", "stability", "candidates"))
        return draw(self, ax, kind=kind, size=size)

    @cached_property
    def _conclusion(self) -> tuple[int, np.ndarray | None]:
        if self._validation is None:
            return self._policy.suggest(self._path), None
        return self._policy.conclude(self._path, self._validation)

    @cached_property
    def _suggested_model(self) -> Any:
        return self._fitted(self.size)

    def _model(self, size: int | None) -> Any:
        return self._suggested_model if size is None else self._fitted(self._check_size(size))

    def _fitted(self, size: int) -> Any:
        return self._space.model(len(self._path.forced) + size, self._path.fits[size])

    def _check_size(self, size: int, least: int = 0) -> int:
        if (size := check_count("size", size, least=least)) > len(self._path.steps):
            raise InputError(
                f"The search reached size {len(self._path.steps)}, not {size}. Raise max_terms."
            )
        return size
