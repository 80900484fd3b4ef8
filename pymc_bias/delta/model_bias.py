"""Is the smaller regression the better one? The closed-form posterior of δ."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Literal, cast, overload

import pandas as pd

from pymc_bias.common.checks import check_between, check_count
from pymc_bias.common.errors import InputError, listing
from pymc_bias.common.left_out import LeftOut
from pymc_bias.common.summary import Summary
from pymc_bias.delta import plots, text
from pymc_bias.delta.draws import DeltaDraws
from pymc_bias.delta.nested import Compressed, Nested
from pymc_bias.delta.posterior import DeltaPosterior
from pymc_bias.delta.verdicts import Conclusion, Judged, judge_bias, judge_biases
from pymc_bias.design.design import Design
from pymc_bias.design.inputs import named_models, read_models
from pymc_bias.design.types import DataLike, ModelLike, ModelsLike

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Two fits with the same residuals can differ by this share of their sum of squares.
_ROUNDING = 1e-12


@dataclass(frozen=True, repr=False)
class ModelBias(Judged):
    """Estimates and posteriors of δ, the error from dropping terms, in units of σ².

    Attributes:
        p_full: Rank of the full model.
        p_reduced: Rank of the reduced model.
        flat: The posterior under the paper's prior.
        calibrated: The posterior behind the verdict; the same as `flat` when one column is dropped.
        left_out: Rows that neither model used.
        dependent: Columns of the full model that add nothing to its rank.
    """

    n: int
    p_full: int
    p_reduced: int
    rss_full: float
    rss_reduced: float
    flat: DeltaPosterior
    calibrated: DeltaPosterior
    left_out: LeftOut | None = None
    dependent: tuple[str, ...] = ()

    @property
    def threshold(self) -> int:
        """p − p₀. The reduced model is the better one exactly when δ is below it."""
        return self.p_full - self.p_reduced

    @property
    def mallows(self) -> float:
        """Mallows' estimate of δ."""
        return self.flat.dof * self.flat.ratio - self.threshold

    @property
    def fujikoshi_satoh(self) -> float | None:
        """Fujikoshi and Satoh's unbiased estimate of δ; None where n − p ≤ 2."""
        return self.mallows - 2 * self.flat.ratio if self.flat.dof > 2 else None

    @property
    def preferred(self) -> Literal["reduced", "full"]:
        """The likelier better model, "reduced" or "full"."""
        return "reduced" if self.calibrated.prob_reduced_better > 0.5 else "full"

    def plot(
        self,
        ax: "Axes | None" = None,
        *,
        draws: DeltaDraws | None = None,
        estimates: bool = False,
        both_priors: bool = False,
    ) -> "Axes":
        """Plot the posterior of δ with P(δ < p − p₀) shaded.

        Args:
            ax: Axes to draw on.
            draws: An array of δ, or a fit that holds `delta`, shown as a histogram.
            estimates: Mark the two classical estimates.
            both_priors: Add the flat prior's posterior.
        """
        return plots.density(self, ax, draws=draws, estimates=estimates, both_priors=both_priors)

    def _summary(self) -> Summary:
        return text.summarise_bias(self)

    def _judge(self) -> Conclusion:
        return judge_bias(self)


@dataclass(frozen=True, repr=False, eq=False)
class ModelBiases(Judged, Mapping[Hashable, ModelBias]):
    """A `ModelBias` for each of several reduced models, by name."""

    _results: dict[Hashable, ModelBias]

    def __getitem__(self, name: Hashable) -> ModelBias:
        if name not in self._results:
            raise KeyError(f"No model {name!r}; there are {listing(self._results)}.")
        return self._results[name]

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    @property
    def table(self) -> pd.DataFrame:
        """One row a model, from the calibrated posterior, with its 90% interval."""
        return pd.DataFrame(self._rows, index=list(self))

    @cached_property
    def _rows(self) -> list[dict[str, float | str]]:
        return [
            {
                "threshold": bias.threshold,
                "mallows": bias.mallows,
                "mean": bias.calibrated.mean(),
                **dict(zip(("lower", "upper"), bias.calibrated.interval(), strict=True)),
                "prob_reduced_better": bias.calibrated.prob_reduced_better,
                "preferred": bias.preferred,
            }
            for bias in self.values()
        ]

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Plot each model's interval for δ against its threshold."""
        return plots.intervals(self, ax)

    def _summary(self) -> Summary:
        return text.summarise_biases(self)

    def _judge(self) -> Conclusion:
        return judge_biases(self)


# A string is also a sequence of strings, so the order of the overloads tells them apart.
@overload
def model_bias(full: ModelLike, reduced: ModelLike, data: DataLike) -> ModelBias: ...  # type: ignore[overload-overlap]
@overload
def model_bias(full: ModelLike, reduced: ModelsLike, data: DataLike) -> ModelBiases: ...
def model_bias(
    full: ModelLike, reduced: ModelLike | ModelsLike, data: DataLike
) -> ModelBias | ModelBiases:
    """The posterior of the error δ from dropping terms of a Gaussian regression.

    Args:
        full: A formula, or a design matrix used as given (include a column of ones).
        reduced: The same for a model whose columns the full one spans. A list or dict of them
            assesses several at once, all on the same rows.
        data: The table for formulas, or the response for matrices.

    Returns:
        A `ModelBias`; for several reduced models, `ModelBiases`.
    """
    several = named_models(reduced)
    models = several.values() if several else [cast(ModelLike, reduced)]
    design = read_models([full, *models], data)
    compressed = Compressed(design.regression)
    full_fit = compressed.fit(design.models[0])
    dependent = full_fit.names(sorted(set(full_fit.columns) - set(full_fit.kept)))
    results = {}
    for name, terms in zip(several or [None], design.models[1:], strict=True):
        try:
            nested = Nested(full_fit, compressed.fit(terms))
        except InputError as error:
            raise InputError(f"Model {name!r}: {error}" if several else str(error)) from None
        bias = _from_ratio(nested.n, full_fit.rank, nested.reduced.rank, full_fit.rss, nested.ratio)
        results[name] = replace(bias, left_out=design.left_out, dependent=tuple(dependent))
    return ModelBiases(results) if several else results[None]


def model_bias_from_rss(
    *, rss_full: float, rss_reduced: float, n: int, p_full: int, p_reduced: int
) -> ModelBias:
    """`model_bias` from the residual sums of squares; each p counts the intercept."""
    n, p_full = check_count("n", n), check_count("p_full", p_full)
    p_reduced = check_count("p_reduced", p_reduced, least=0)
    rss_full = check_between("rss_full", rss_full)
    rss_reduced = check_between("rss_reduced", rss_reduced)
    if not p_reduced < p_full < n:
        raise InputError(f"δ needs p_reduced < p_full < n; got {p_reduced}, {p_full} and {n}.")
    if rss_reduced < rss_full * (1 - _ROUNDING):
        raise InputError(
            f"rss_reduced ({rss_reduced:g}) is below rss_full ({rss_full:g}), which nested models "
            f"cannot give. Check that they are not swapped."
        )
    return _from_ratio(n, p_full, p_reduced, rss_full, max(rss_reduced - rss_full, 0) / rss_full)


def read_nested(full: ModelLike, reduced: ModelLike, data: DataLike) -> tuple[Design, Nested]:
    if named_models(reduced):
        raise InputError("Give one reduced model here; only model_bias takes several.")
    design = read_models([full, reduced], data)
    compressed = Compressed(design.regression)
    return design, Nested(*map(compressed.fit, design.models))


def _from_ratio(n: int, p_full: int, p_reduced: int, rss: float, ratio: float) -> ModelBias:
    flat = DeltaPosterior("flat", p_full - p_reduced, n - p_full, ratio)
    calibrated = replace(flat, prior="calibrated")
    return ModelBias(n, p_full, p_reduced, rss, rss * (1 + ratio), flat, calibrated)
