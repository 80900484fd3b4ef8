"""Submodels of the user's Bambi model."""

from collections.abc import Callable

import bambi
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from bambi.families.multivariate import MultivariateFamily
from bambi.families.univariate import Bernoulli

from pymc_bias.common.errors import InputError
from pymc_bias.engines.own.submodels import (
    Joined,
    Names,
    Sampled,
    check_columns,
    joined_rows,
    log_density_somewhere,
    run_sampler,
)
from pymc_bias.hosts.adapter.models import bambi_parameters, bambi_response
from pymc_bias.hosts.bambi_formulas import factors_of
from pymc_bias.hosts.bambi_models import (
    aliased_name,
    columns_of,
    make_model,
    on_rows,
    parent_of,
    terms_of,
    write_response,
    writer_for,
)
from pymc_bias.hosts.conditioned import Conditioned
from pymc_bias.hosts.nuts import Run
from pymc_bias.hosts.sampler_guards import quiet
from pymc_bias.hosts.types import BambiPart, FitContainer


class BambiSubmodels:
    """Rebuilds a Bambi model with fewer terms, and all else that the user stated.

    It keeps text and plain values, not the model, so that it can be sent to workers.

    Attributes:
        factors: For each term that can be searched, what it multiplies together.
        columns: The columns of the data that the model of all terms uses.
        event: For a Bernoulli response with labels, what Bambi counts as 1, such as "y = no".
    """

    def __init__(self, model: bambi.Model) -> None:
        writer, parts, response = writer_for(model), bambi_parameters(model), bambi_response(model)
        self.factors = {
            name: factors_of(term.term)
            for name, term in parent_of(model).terms.items()
            if term.term.kind != "offset" and name != "Intercept"
        }
        self.columns = columns_of(model)
        self.predicts_observed = not (response.is_censored or response.is_truncated)
        has_labels = isinstance(model.family, Bernoulli) and response.categorical
        self.event = f"{response.name} = {response.success}" if has_labels else None
        # Coded once, so that `scale(y)` is in the same units in every fold.
        self._response = write_response(model, writer, latent=False)
        self._response_alias = aliased_name(response)
        self._texts = {(of, name): writer.term(term.term) for of, name, term in terms_of(model)}
        self._namespace, self._family = writer.namespace, model.family
        self._priors = {
            (of, name): term.prior for of, name, term in terms_of(model) if _has_stated_prior(term)
        }
        self._attributes = {(of, name): _attributes(term) for of, name, term in terms_of(model)}
        constants = {name: part for name, part in parts.items() if not hasattr(part, "terms")}
        self._constant_priors = {n: p.prior for n, p in constants.items() if _has_stated_prior(p)}
        self._aliases = {name: part.alias for name, part in parts.items()}
        options = ("auto_scale", "noncentered", "center_predictors")
        self._options = {name: getattr(model, name) for name in options}
        self._potentials: list[tuple[list[str], Callable[..., object]]] = [
            ([names] if isinstance(names, str) else list(names), rule)
            for names, rule in model.potentials or ()
        ]
        self._shapes = self._potential_shapes(model.data) if self._potentials else {}

    def check(self, names: Names, data: pd.DataFrame | None) -> None:
        """Bambi has already read the formula, and the potentials have been tried."""

    def pymc_model(self, names: Names, data: pd.DataFrame | None) -> pm.Model:
        return self._build(names, data).backend.model

    def prediction_model(self, names: Names, new: pd.DataFrame) -> pm.Model:
        raise InputError(
            "Bambi would centre and code the new rows afresh, so the draws would not fit that "
            "model. Use predict or log_predictive."
        )

    def signature(self, names: Names, data: pd.DataFrame | None) -> object:
        return log_density_somewhere(self.pymc_model(names, data))

    def sample(self, names: Names, data: pd.DataFrame | None, run: Run, sampler: str) -> Sampled:
        model = self._build(names, data)
        graph = model.backend.model
        # Bambi keeps no draws of row-wise parameters, except by mistake when they have an alias.
        for name, alias in self._aliases.items():
            if (
                alias not in (None, name)
                and alias in graph
                and graph[alias] in graph.deterministics
            ):
                graph.deterministics.remove(graph[alias])

        def sample(name: str, **options: object) -> FitContainer:
            return model.fit(inference_method=name, **options)

        return run_sampler(graph, sample, run, sampler)

    def condition(
        self, names: Names, data: pd.DataFrame | None, posterior: xr.Dataset
    ) -> Conditioned:
        model = self._build(names, data)
        return on_rows(model, posterior, model.data)

    def join(
        self,
        names: Names,
        data: pd.DataFrame,
        posterior: xr.Dataset,
        new: pd.DataFrame,
        need_response: bool,
    ) -> list[Joined]:
        model = self._build(names, data)
        data, response = data[columns_of(model)], bambi_response(model)
        stand_ins = {} if need_response else _stand_in_response(model)
        check_columns(new, [name for name in data if name not in stand_ins])
        rows = joined_rows(data, new.assign(**stand_ins))
        scored = predicted = on_rows(model, posterior, rows)
        if not need_response and (response.is_weighted or not self.predicts_observed):
            predicted = on_rows(model, posterior, rows, latent=True)
        return [Joined(rows, scored, predicted, response.levels)]

    def _build(self, names: Names, data: pd.DataFrame | None) -> bambi.Model:
        model = self._without_potentials(names, data)
        graph = model.backend.model
        with graph:
            for place, (used, rule) in enumerate(self._potentials):
                if any(name in graph for name in used):  # a term left out has coefficients of zero
                    values = [graph[n] if n in graph else pt.zeros(self._shapes[n]) for n in used]
                    pm.Potential(f"pot_{place}", rule(*values))
        return model

    def _without_potentials(self, names: Names, data: pd.DataFrame | None) -> bambi.Model:
        """The terms keep the user's order, on which the coding of factors can depend."""
        parent, left_out = self._family.likelihood.parent, set(self.factors) - set(names)
        terms: dict[str, list[str]] = {parent: []}
        priors = dict(self._constant_priors)
        for (of, name), text in self._texts.items():
            if of != parent or name not in left_out:
                terms.setdefault(of, []).append(text)
                if (of, name) in self._priors:
                    priors.setdefault(of, {})[name] = self._priors[of, name]
        with quiet():
            model = make_model(
                self._response, terms, data, self._family, priors, self._namespace, **self._options
            )
            bambi_response(model).alias = self._response_alias
            for name, alias in self._aliases.items():
                bambi_parameters(model)[name].alias = alias
            for of, name, term in terms_of(model):
                for attribute, value in self._attributes.get((of, name), {}).items():
                    setattr(term, attribute, value)
            model.build()
        return model

    def _potential_shapes(self, data: pd.DataFrame) -> dict[str, list[int]]:
        rows, shapes = data.dropna(subset=self.columns), {}
        graph = self._without_potentials(tuple(self.factors), rows).backend.model
        for used, rule in self._potentials:
            for name in used:
                if name not in graph:
                    raise InputError(f"A potential names {name!r}, which the model does not have.")
                dims = graph.named_vars_to_dims.get(name, ())
                shapes[name] = [len(graph.coords[dim]) for dim in dims]
            with graph:
                rule(*(graph[name] for name in used))
        return shapes


def _has_stated_prior(owner: BambiPart) -> bool:
    """Bambi scales its default priors to the terms and rows at hand, so those are made anew."""
    is_default = getattr(owner.prior, "auto_scale", getattr(owner, "automatic_priors", False))
    return not is_default and getattr(owner, "kind", None) != "offset"


def _attributes(term: BambiPart) -> dict[str, object]:
    """What Bambi lets users set only once a model is made."""
    names = ["alias", "hyperprior_alias", *["prior"] * hasattr(term, "automatic_priors")]
    return {name: value for name in names if (value := getattr(term, name, None))}


def _stand_in_response(model: bambi.Model) -> dict[str, object]:
    """Valid values for the response's columns, except those on which a prediction depends."""
    response, writer = bambi_response(model).term, writer_for(model)
    if isinstance(model.family, MultivariateFamily):
        return {}  # the counts give the number of trials
    for *_, term in terms_of(model):
        writer.term(term.term)
    if response.kind == "proportion":
        return {response.components[0].call.args[0].name: np.int64(0)}
    only_in_response = [name for name in columns_of(model) if name not in writer.columns]
    return {name: model.data[name].iloc[0] for name in only_in_response}
