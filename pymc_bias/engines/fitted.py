"""One fitted model: a size along a search, or a candidate in a comparison."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pymc_bias.common.checks import RandomSeed, check_between, check_count
from pymc_bias.common.errors import InputError
from pymc_bias.common.limits import check_draw_matrix
from pymc_bias.common.priors import Flat, Normal
from pymc_bias.common.regression import Regression
from pymc_bias.common.standardise import Standardiser
from pymc_bias.design.design import Design
from pymc_bias.engines.choose import Specification
from pymc_bias.engines.posteriors import Draws, Prediction
from pymc_bias.engines.protocol import Context, Fit, Terms
from pymc_bias.families.base import Family

if TYPE_CHECKING:
    import pymc as pm

FITTED = "_pymc_bias_fitted"
"""The attribute by which one of our LOO results leads back to its model."""


@dataclass(frozen=True, eq=False, repr=False)
class FittedRegression:
    """Some `terms` of a design, fitted. `SearchPath` documents the methods."""

    whole: Design
    terms: Terms
    fit: Fit

    def __deepcopy__(self, memo: dict[int, Any]) -> "FittedRegression":
        return self  # `az.compare` copies its inputs, which would copy the design once a model

    @property
    def data(self) -> Regression:
        """Not kept, so that a thousand candidates can share one copy of the columns."""
        return self.whole.regression.keep_terms(self.terms)

    @property
    def family(self) -> Family:
        return self.whole.encoder.response.family

    def coefficients(self, prob: float) -> pd.DataFrame:
        mean, sd, (lower, upper) = self.fit.posterior.summarise(self._to_raw, interval_ends(prob))
        columns = {"mean": mean, "sd": sd, "lower": lower, "upper": upper}
        return pd.DataFrame(columns, index=self.whole.regression.layout.column_names(self.terms))

    def predict(self, new_data: Any, prob: float, **columns: Any) -> pd.DataFrame:
        Z, new, index = self.encode(new_data, need_response=False, **columns)
        return prediction_table(self.fit.posterior.predict(Z, new, interval_ends(prob)), index)

    def log_predictive(self, new_data: Any, **columns: Any) -> np.ndarray:
        return self.fit.posterior.log_predictive(*self.encode(new_data, True, **columns)[:2])

    def encode(
        self, new_data: Any, need_response: bool, **columns: Any
    ) -> tuple[np.ndarray, Regression, Any]:
        """Standardised columns, the regression and the index of new rows."""
        encoder = self.whole.encoder.keep_terms(self.terms)
        new, index = encoder.encode(new_data, need_response=need_response, **columns)
        return self._standardise(new), new, index

    def loo(self, rows: Any = None) -> Any:
        from pymc_bias.hosts.adapter.elpd import attach, labelled_rows, make_loo

        posterior, data = self.fit.posterior, self.data
        in_sample = posterior.log_predictive(self._standardise(data), data).sum()
        draws = len(posterior.beta) if isinstance(posterior, Draws) else 0
        p = float(in_sample - self.fit.elpd)
        rows = labelled_rows(self.whole.labels) if rows is None else rows
        result = make_loo(self.fit.pointwise, rows, p, self.fit.pareto_k, draws)
        attach(result, FITTED, self)
        attach(result, "method", self.fit.method)
        return result

    def draws(
        self, draws: int | None, chains: int, log_likelihood: bool | None, random_seed: RandomSeed
    ) -> Any:
        from pymc_bias.hosts.containers import draws_container

        posterior, data, chains = (
            self.fit.posterior,
            self.data,
            check_count("chains", chains),
        )
        stored = len(posterior.beta) // chains if isinstance(posterior, Draws) else None
        draws = (stored or 1000) if draws is None else check_count("draws", draws)
        if stored is not None and draws > stored:
            raise InputError(
                f"This model has {stored} draws for each of {chains} chains. For more, sample "
                "to_pymc()."
            )
        check_draw_matrix(draws * chains, len(data.X), "Ask for fewer draws.")
        rng, Z = np.random.default_rng(random_seed), self._standardise(data)
        sample = posterior.draw(draws * chains, rng)
        return draws_container(
            self._pymc.variables(sample, rng),
            {"obs": self.whole.labels, **self._pymc.coords},
            chains,
            data.y,
            lambda rows: sample.log_likelihood(Z, data, rows),
            log_likelihood,
        )

    def to_pymc(self, new_data: Any, **columns: Any) -> "pm.Model":
        if new_data is None:
            data = self.data
            return self._pymc.build(self._standardise(data), data, self.whole.labels)
        Z, new, _ = self.encode(new_data, need_response=False, **columns)
        return self._pymc.build(Z, new, range(new.n))

    def _standardise(self, data: Regression) -> np.ndarray:
        return self._standardiser.apply(data.X, range(len(self.terms)))

    @cached_property
    def _standardiser(self) -> Standardiser:
        return Standardiser(self.data)

    @cached_property
    def _to_raw(self) -> np.ndarray:
        return self._standardiser.to_raw(range(len(self.terms)))

    @cached_property
    def _pymc(self) -> Any:
        from pymc_bias.engines.pymc_model import RegressionModel

        data, terms, prior = self.data, tuple(range(len(self.terms))), self.fit.prior
        if prior is None:  # a projection has no prior of its own
            engine = Specification(self.family, Normal())(data, Context(0, is_fold=True))
            prior = engine.accept(terms).prior or Normal()
        is_free = ~data.layout.is_intercept
        if isinstance(prior, Flat):  # a dependent column would make the posterior improper
            is_free &= self.fit.posterior.summarise(np.eye(len(data.X)), np.empty(0))[1] > 0
        y, is_gaussian = data.y - data.offset, self.family.is_gaussian
        return RegressionModel(
            self.family,
            prior,
            data.layout.column_names(terms),
            self._to_raw,
            data.layout.is_intercept,
            np.flatnonzero(is_free),
            float(y.mean()) if is_gaussian else 0.0,
            float(y.std()) if is_gaussian else 1.0,
            data.n,
        )


def interval_ends(prob: float) -> np.ndarray:
    tail = (1 - check_between("prob", prob, 0, 1)) / 2
    return np.array([tail, 1 - tail])


def prediction_table(prediction: Prediction, index: Any) -> pd.DataFrame:
    mean, of_mean, of_outcome = prediction
    names = ["mean", "mean_lower", "mean_upper", "lower", "upper"]
    return pd.DataFrame(np.vstack([mean, of_mean, of_outcome]).T, index=index, columns=names)
