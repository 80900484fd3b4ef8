"""The terms and rows of a search of the user's own model, and one model fitted to them."""

from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from pymc_bias.common.errors import InputError, listing
from pymc_bias.common.left_out import LeftOut
from pymc_bias.common.pareto import log_mean_exp
from pymc_bias.common.regression import Layout, Term
from pymc_bias.design.screening import complete_rows
from pymc_bias.design.table import Table
from pymc_bias.engines.fitted import interval_ends
from pymc_bias.engines.protocol import Fit, Terms


@dataclass(frozen=True, eq=False)
class CustomSpace:
    """The terms and rows of a search of the user's own model.

    Attributes:
        source, table: What builds the models. They are not stored in files, so may be None.
        positions: Where each row of `table` stands in the user's data.
    """

    layout: Layout
    positions: np.ndarray
    left_out: LeftOut
    source: Any = field(default=None, metadata={"stored": False})
    table: pd.DataFrame | None = field(default=None, metadata={"stored": False})

    description = "your own model"

    @classmethod
    def read(cls, model: Any, data: Any, terms: Any) -> "CustomSpace":
        from pymc_bias.engines.own.bambi_source import BambiSource
        from pymc_bias.engines.own.function_source import FunctionSource
        from pymc_bias.engines.own.sources import parents_among
        from pymc_bias.hosts.adapter.models import is_bambi

        source: Any
        if is_bambi(model):
            if data is not None or terms is not None:
                raise InputError(
                    "A Bambi model brings its own data and terms. Remove those arguments."
                )
            source = BambiSource(model)
            data, names, columns = model.data, source.terms, source.variables
        else:
            source, names = FunctionSource(model), _term_names(terms)
            columns = [name for term in names for name in term.split(":")]
        layout = Layout(tuple(Term(name, (), tuple(parents_among(name, names))) for name in names))
        if data is None:
            return cls(layout, np.arange(source.count_rows()), LeftOut(0, {}), source)
        table = Table.of(data)
        used = {name: True for name in columns if name in table}
        positions, left_out = (
            complete_rows(table, used) if used else (np.arange(len(table)), LeftOut(0, {}))
        )
        return cls(layout, positions, left_out, source, as_pandas(data).iloc[positions].copy())

    def reattached(self, model: Any, data: Any, names: tuple[str, ...]) -> "CustomSpace":
        """After loading; `names` are all the terms that were searched."""
        fresh = self.read(model, data, names if callable(model) else None)
        if not np.array_equal(fresh.positions, self.positions):
            raise InputError("These are not the rows that were searched. Give the same data.")
        return replace(self, source=fresh.source, table=fresh.table)

    def keep_terms(self, terms: Terms) -> "CustomSpace":
        return replace(self, layout=self.layout.keep(terms))

    def model(self, count: int, fit: Fit) -> "FittedCustom":
        return FittedCustom(self, self.layout.names(range(count)), fit)


@dataclass(frozen=True, eq=False)
class FittedCustom:
    """The methods of `FittedRegression`, for a user's model."""

    space: CustomSpace
    names: tuple[str, ...]
    fit: Fit

    def coefficients(self, prob: float) -> pd.DataFrame:
        variables = self.fit.posterior.posterior.data_vars
        values = np.hstack(
            [v.values.reshape(v.shape[0] * v.shape[1], -1) for v in variables.values()]
        )
        labels = [
            f"{name}[{', '.join(map(str, place))}]" if place else name
            for name, variable in variables.items()
            for place in product(*map(variable.get_index, variable.dims[2:]))
        ]
        lower, upper = np.quantile(values, interval_ends(prob), axis=0)
        columns = {"mean": values.mean(axis=0), "sd": values.std(axis=0)}
        return pd.DataFrame(columns | {"lower": lower, "upper": upper}, index=labels)

    def predict(self, new_data: Any, prob: float, **columns: Any) -> pd.DataFrame:
        new = _new_rows(new_data, columns)
        outcomes = self._source.simulate(self.names, self.space.table, self.fit.posterior, new)
        lower, upper = np.quantile(outcomes, interval_ends(prob), axis=0, method="inverted_cdf")
        return pd.DataFrame(
            {"mean": outcomes.mean(axis=0), "lower": lower, "upper": upper}, new.index
        )

    def log_predictive(self, new_data: Any, **columns: Any) -> np.ndarray:
        new = _new_rows(new_data, columns)
        return log_mean_exp(
            self._source.log_likelihood(self.names, self.space.table, self.fit.posterior, new)
        )

    def loo(self) -> Any:
        from pymc_bias.hosts.adapter.elpd import labelled_rows, make_loo

        kept = self.fit.posterior
        draws = kept.posterior.sizes["chain"] * kept.posterior.sizes["draw"]
        return make_loo(
            self.fit.pointwise,
            labelled_rows(self.space.positions),
            kept.p_loo,
            self.fit.pareto_k,
            draws,
        )

    def draws(self, draws: int | None, *_: Any) -> Any:
        if draws is not None:
            raise InputError(
                "Your own model keeps the draws it was fitted with. For more, sample to_pymc()."
            )
        from pymc_bias.engines.own.sources import container_of

        return container_of(self.fit.posterior)

    def to_pymc(self, new_data: Any, **columns: Any) -> Any:
        table = self.space.table if new_data is None else _new_rows(new_data, columns)
        return self._source.pymc_model(self.names, table)

    @property
    def _source(self) -> Any:
        if self.space.source is None:
            raise InputError(
                "A file does not hold your model. Give it to pb.load as model= and data=."
            )
        return self.space.source


def as_pandas(data: Any) -> pd.DataFrame:
    if isinstance(data, pd.DataFrame):
        return data
    table = Table.of(data)
    return pd.DataFrame({name: table.raw(name) for name in table.names}).infer_objects()


def _new_rows(new_data: Any, columns: dict[str, Any]) -> pd.DataFrame:
    if given := [name for name, values in columns.items() if values is not None]:
        raise InputError(f"For your own model, put {listing(given)} in the table of new rows.")
    return as_pandas(new_data)


def _term_names(terms: Any) -> list[str]:
    names = [] if terms is None or isinstance(terms, str) else list(terms)
    if (
        not names
        or not all(isinstance(name, str) for name in names)
        or len(set(names)) < len(names)
    ):
        raise InputError(
            "With a function that builds models, give terms= as a list of distinct names."
        )
    return sorted(names) if isinstance(terms, set | frozenset) else names
