"""Sample and evaluate the user's own models for any set of terms: a function, or a Bambi model."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from pymc_bias.core.errors import InputError
from pymc_bias.hosts.adapter import (
    bambi_new_groups,
    bambi_parameters,
    make_container,
    read_group,
    with_groups,
)
from pymc_bias.hosts.manners import interruptible, quiet
from pymc_bias.hosts.nuts import Run
from pymc_bias.hosts.user_models import observed_variable
from pymc_bias.maths.posteriors import KeptDraws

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


@dataclass(frozen=True)
class FunctionSource:
    function: Callable[..., pm.Model]

    def build(self, names: Names, data: Any) -> pm.Model:
        model = self.function(list(names), *([] if data is None else [data.copy()]))
        if not isinstance(model, pm.Model):
            raise InputError(f"The function must return a pm.Model, not {type(model).__name__}.")
        observed_variable(model)
        return model

    pymc_model = build

    def count_rows(self) -> int:
        model = self.build((), None)
        return int(model.rvs_to_values[observed_variable(model)].size.eval(mode="FAST_COMPILE"))

    def signature(self, names: Names, data: Any) -> object:
        return _log_density_somewhere(self.build(names, data))

    def sample(self, names: Names, data: Any, run: Run, sampler: str) -> Any:
        model = self.build(names, data)
        with quiet(), interruptible():
            fit = pm.sample(model=model, nuts_sampler=sampler, **_sample_options(run))
            return with_groups(fit, log_likelihood=_log_likelihood(model, fit))

    def log_likelihood(self, names: Names, data: Any, kept: KeptDraws, new: Any) -> np.ndarray:
        return self._on_joined_rows(names, data, kept, new)[1][:, len(data) :]

    def simulate(self, names: Names, data: Any, kept: KeptDraws, new: Any) -> np.ndarray:
        absent = data.columns.difference(new.columns)
        found = []
        # The response must be filled in to build the model. A second filling shows a predictor.
        for rows in (data[absent].max(), data[absent].min())[: 1 + bool(len(absent))]:
            filled = new.assign(**rows.to_dict()).astype(data[absent].dtypes.to_dict())
            model = self._on_joined_rows(names, data, kept, filled)[0]
            with quiet():
                draws = pm.sample_posterior_predictive(
                    container_of(kept), model, random_seed=0, progressbar=False
                )
            found.append(only_variable(draws, "posterior_predictive")[:, len(data) :])
        if not np.array_equal(found[0], found[-1]):
            raise InputError(
                f"The new rows lack a column that the model uses, among {list(absent)}."
            )
        return found[0]

    def _on_joined_rows(
        self, names: Names, data: Any, kept: KeptDraws, new: Any
    ) -> tuple[pm.Model, np.ndarray]:
        """Joined to the fitted rows, new ones get the same codes for levels and groups."""
        remedy = (
            "Make the function treat each row on its own: standardise beforehand, and declare "
            "every "
            "level with a pandas category."
        )
        if data is None:
            raise InputError("Other rows need a function of (terms, data), and a table as data.")
        try:
            model = self.build(names, pd.concat([data, new], ignore_index=True))
            with quiet():
                values = _log_likelihood(model, container_of(kept))
        except Exception as error:
            raise InputError(f"The model cannot take the new rows ({error}). {remedy}") from error
        logs = only_variable(make_container({"log_likelihood": values}), "log_likelihood")
        if not np.allclose(logs[0, : len(data)], kept.signature, rtol=1e-8):
            raise InputError(f"Adding rows changed the model of the fitted rows. {remedy}")
        if not np.isfinite(logs).all():
            raise InputError(
                "Some new rows have no finite likelihood. Drop those with missing values."
            )
        return model, logs


class BambiSource:
    """Rebuilds a Bambi model with fewer terms, keeping its family, links and stated priors."""

    def __init__(self, model: Any) -> None:
        import formulae

        parts = dict(bambi_parameters(model))
        parent = parts.pop(model.family.likelihood.parent)
        self.terms = [name for name in parent.terms if not _is_fixed(name)]
        self._fixed = [name for name in parent.terms if name.startswith("offset(")]
        self._lead = f"{model.formula.main.split('~')[0]} ~ {int('Intercept' in parent.terms)}"
        self._additionals = model.formula.additionals
        formulas = [model.formula.main, *self._additionals]
        used = set().union(*(formulae.model_description(text).var_names for text in formulas))
        self.variables = [name for name in model.data.columns if name in used]
        self._term_priors = _stated_priors(parent.terms)
        self._other_priors = _stated_priors(parts) | {
            name: _stated_priors(part.terms)
            for name, part in parts.items()
            if hasattr(part, "terms")
        }
        known, words = parent.design.env.namespace, set(re.findall(r"\w+", " ".join(formulas)))
        options = ("family", "potentials", "auto_scale", "noncentered", "center_predictors")
        self._options = {name: getattr(model, name) for name in options} | {
            "extra_namespace": {w: known[w] for w in words - {"np", *self.variables} if w in known}
        }

    def build(self, names: Names, data: Any) -> Any:
        import bambi

        written = [_bambi_term(name, names) for name in names]
        formula = bambi.Formula(
            " + ".join([self._lead, *self._fixed, *written]), *self._additionals
        )
        priors = {k: v for k, v in self._term_priors.items() if k in names or _is_fixed(k)}
        with quiet():
            return bambi.Model(formula, data, priors=priors | self._other_priors, **self._options)

    def pymc_model(self, names: Names, data: Any) -> pm.Model:
        model = self.build(names, data)
        model.build()
        return model.backend.model

    def signature(self, names: Names, data: Any) -> object:
        return _log_density_somewhere(self.pymc_model(names, data))

    def sample(self, names: Names, data: Any, run: Run, sampler: str) -> Any:
        with quiet(), interruptible():
            model = self.build(names, data)
            fit = model.fit(inference_method=sampler, **_sample_options(run))
            likelihood = model.compute_log_likelihood(fit, inplace=False)
        return with_groups(fit, log_likelihood=read_group(likelihood, "log_likelihood"))

    def log_likelihood(self, names: Names, data: Any, kept: KeptDraws, new: Any) -> np.ndarray:
        model, fit = self._predict(names, data, kept, new, "response_params")
        with quiet():
            values = model.family.log_likelihood(model=model, posterior=fit.posterior, data=new)
        return values.values.reshape(-1, len(new))

    def simulate(self, names: Names, data: Any, kept: KeptDraws, new: Any) -> np.ndarray:
        fit = self._predict(names, data, kept, new, "response")[1]
        group = "predictions" if read_group(fit, "predictions") else "posterior_predictive"
        return only_variable(fit, group)

    def _predict(self, names: Names, data: Any, kept: KeptDraws, new: Any, kind: str) -> Any:
        model, fit = self.build(names, data), container_of(kept)
        try:
            with quiet():
                model.predict(fit, kind, new, random_seed=0, **bambi_new_groups())
        except (KeyError, ValueError) as error:
            raise InputError(
                f"Bambi cannot use the new rows: {error}. Mend or drop them."
            ) from error
        return model, fit


def parents_among(name: str, names: Sequence[str]) -> list[int]:
    """`a:b` needs `a` and `b`; the group-level slope `a|g` needs `a` and `1|g`."""

    def parts(term: str) -> frozenset[str]:
        effect, _, group = term.partition("|")
        return frozenset({*effect.split(":"), *([f"|{group}"] if group else [])} - {"1"})

    return [place for place, other in enumerate(names) if parts(other) < parts(name)]


def _is_fixed(name: str) -> bool:
    return name == "Intercept" or name.startswith("offset(")


def _stated_priors(owners: dict[str, Any]) -> dict[str, Any]:
    priors = {name: getattr(owner, "prior", None) for name, owner in owners.items()}
    return {
        name: prior
        for name, prior in priors.items()
        if prior is not None
        and not name.startswith("offset(")
        and not getattr(prior, "auto_scale", False)
    }


def _bambi_term(name: str, names: Names) -> str:
    if "|" not in name:
        return name
    return f"({name})" if f"1|{name.partition('|')[2]}" in names else f"(0 + {name})"


def _sample_options(run: Run) -> dict[str, Any]:
    options = run._asdict()
    options["random_seed"] = options.pop("seed")
    return options | {"cores": 1, "progressbar": False, "compute_convergence_checks": False}


def _log_density_somewhere(model: pm.Model) -> str:
    """Away from the origin, so that the data and every prior have a say."""
    rng, start = np.random.default_rng(0), model.initial_point(random_seed=0)
    point = {
        name: x + rng.uniform(0, 0.1, x.shape) if x.dtype.kind == "f" else x
        for name, x in start.items()
    }
    return f"{model.compile_logp()(point):.10g}"


def _log_likelihood(model: pm.Model, fit: Any) -> xr.Dataset:
    return pm.compute_log_likelihood(
        fit, model=model, extend_inferencedata=False, progressbar=False
    )
