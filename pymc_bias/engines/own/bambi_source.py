"""Submodels of the user's Bambi model."""

import re
from typing import Any

import numpy as np
import pymc as pm

from pymc_bias.common.errors import InputError
from pymc_bias.engines.own.sources import (
    Names,
    container_of,
    log_density_somewhere,
    only_variable,
    sample_options,
)
from pymc_bias.engines.posteriors import KeptDraws
from pymc_bias.hosts.adapter.fits import read_group, with_groups
from pymc_bias.hosts.adapter.models import bambi_new_groups, bambi_parameters
from pymc_bias.hosts.nuts import Run
from pymc_bias.hosts.sampler_guards import interruptible, quiet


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
        return log_density_somewhere(self.pymc_model(names, data))

    def sample(self, names: Names, data: Any, run: Run, sampler: str) -> Any:
        with quiet(), interruptible():
            model = self.build(names, data)
            fit = model.fit(inference_method=sampler, **sample_options(run))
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
