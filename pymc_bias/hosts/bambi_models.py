"""A fitted Bambi model on other rows, as a PyMC model with draws of its coefficients.

Bambi's own `predict` and `compute_log_likelihood` code the response afresh, and know nothing of
censoring or weights. The PyMC model that Bambi builds has neither fault.
"""

from collections.abc import Iterator, Sequence

import bambi
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from bambi.terms import GroupSpecificTerm, HSGPTerm
from formulae.terms import Intercept, Term
from pytensor.tensor import TensorVariable

from pymc_bias.common.errors import InputError, listing
from pymc_bias.hosts.adapter.fits import make_container, read_group
from pymc_bias.hosts.adapter.models import bambi_parameters, bambi_response
from pymc_bias.hosts.bambi_formulas import FormulaWriter
from pymc_bias.hosts.conditioned import Conditioned, draw_count, stacked
from pymc_bias.hosts.types import BambiPart

_NO_TERMS = "no_terms()"


def parent_of(model: bambi.Model) -> BambiPart:
    """The parameter that the main formula describes."""
    return bambi_parameters(model)[model.family.likelihood.parent]


def terms_of(model: bambi.Model) -> Iterator[tuple[str, str, BambiPart]]:
    """Each term, after the name of its parameter and its own name."""
    for parameter, part in bambi_parameters(model).items():
        for name, term in getattr(part, "terms", {}).items():
            if name != _NO_TERMS:
                yield parameter, name, term


def aliased_name(term: BambiPart) -> str:
    return term.alias or term.name


def writer_for(model: bambi.Model) -> FormulaWriter:
    return FormulaWriter(model.data.columns, parent_of(model).design.env.namespace)


def columns_of(model: bambi.Model) -> list[str]:
    writer = writer_for(model)
    for term in (bambi_response(model), *(term for *_, term in terms_of(model))):
        writer.term(term.term)
    return [name for name in model.data.columns if name in writer.columns]


def make_model(
    response: str,
    terms: dict[str, list[str]],
    data: pd.DataFrame,
    family: bambi.Family,
    priors: dict[str, object],
    namespace: dict[str, object],
    **options: object,
) -> bambi.Model:
    """`terms` holds the text of each parameter's terms, in which "1" is the intercept."""
    parent = family.likelihood.parent
    if all(text.startswith("offset(") for text in terms[parent]):
        # Bambi needs a coefficient, so give it one that is fixed at zero.
        terms = terms | {parent: [*terms[parent], _NO_TERMS]}
        priors = priors | {parent: {_NO_TERMS: bambi.Prior("Zero", dist=_zeros)}}
        namespace = namespace | {"no_terms": lambda: np.arange(len(data))}
    sides = {
        name: " + ".join([str(int("1" in texts)), *(text for text in texts if text != "1")])
        for name, texts in terms.items()
    }
    main = f"{response} ~ {sides.pop(parent)}"
    formula = bambi.Formula(main, *(f"{name} ~ {side}" for name, side in sides.items()))
    return bambi.Model(formula, data, family, priors, extra_namespace=namespace, **options)


def on_rows(
    fitted: bambi.Model, posterior: xr.Dataset, rows: pd.DataFrame, *, latent: bool = False
) -> Conditioned:
    """`rows` must include the fitted ones, so that every level is present.

    With `latent`, the response is taken before any censoring, truncation or weighting.
    """
    if not fitted.built:
        fitted.build()
    model = _recoded(fitted, rows, latent)
    _check_levels(bambi_response(fitted).term, bambi_response(model).term)
    bambi_response(model).alias = aliased_name(bambi_response(fitted))
    draws = {}
    for (*_, old), (*_, new) in zip(terms_of(fitted), terms_of(model), strict=True):
        if old.alias:
            new.alias = old.alias
        if isinstance(old, HSGPTerm):
            draws[aliased_name(new)] = _gaussian_process(fitted, posterior, old, rows)
        elif isinstance(old, GroupSpecificTerm):
            _check_levels(old.term.expr, new.term.expr)
            draws[aliased_name(new)] = _group_effects(fitted, posterior, old, new.groups)
        elif old.kind != "offset":
            _check_levels(old.term, new.term)
            draws[aliased_name(new)] = _draws_of(fitted, posterior, old)
    for name, part in bambi_parameters(fitted).items():
        bambi_parameters(model)[name].alias = part.alias
        if isinstance(getattr(part, "prior", None), bambi.Prior):
            draws[aliased_name(part)] = _draws_of(fitted, posterior, part)
    model.build()
    return Conditioned(model.backend.model, draws, draw_count(posterior))


def write_response(model: bambi.Model, writer: FormulaWriter, latent: bool) -> str:
    response = bambi_response(model)
    if latent and (response.is_censored or response.is_truncated or response.is_weighted):
        return writer.node(response.term.components[0].call.args[0], as_fitted=True)
    return writer.term(response.term, as_fitted=True)


def _recoded(fitted: bambi.Model, rows: pd.DataFrame, latent: bool) -> bambi.Model:
    """Uncentred, as Bambi reports the intercept. The terms' priors play no part."""
    writer, parts = writer_for(fitted), bambi_parameters(fitted)
    terms: dict[str, list[str]] = {name: [] for name in parts if hasattr(parts[name], "terms")}
    for parameter, _, term in terms_of(fitted):
        terms[parameter].append(writer.term(term.term, as_fitted=not isinstance(term, HSGPTerm)))
    priors = {name: part.prior for name, part in parts.items() if name not in terms}
    response = write_response(fitted, writer, latent)
    options = {"center_predictors": False, "auto_scale": False}
    return make_model(response, terms, rows, fitted.family, priors, writer.namespace, **options)


def _check_levels(old: Term | Intercept, new: Term | Intercept) -> None:
    for before, after in zip(
        *(getattr(term, "components", ()) for term in (old, new)), strict=True
    ):
        known = list(before.levels or ())
        if unseen := [level for level in after.levels or () if level not in known]:
            raise InputError(
                f"The new rows have levels of {before.name!r} that the fit has not seen: "
                f"{listing(unseen)}. Mend or drop those rows."
            )


def _draws_of(fitted: bambi.Model, posterior: xr.Dataset, term: BambiPart) -> np.ndarray:
    """In the order of the PyMC model's dimensions, which Bambi changes after sampling."""
    name = aliased_name(term)
    if name not in posterior:
        raise InputError(f"The fit has no draws of {name!r}. Give this model's fit.")
    dims = fitted.backend.model.named_vars_to_dims.get(name, ())
    return stacked(posterior[name].transpose("chain", "draw", *dims, ...))


def _group_effects(
    fitted: bambi.Model, posterior: xr.Dataset, term: GroupSpecificTerm, groups: Sequence[str]
) -> np.ndarray:
    """A new group's effect is drawn from the population of groups.

    Rows are scored one by one, so all new groups can share these draws.
    """
    effects, places = _draws_of(fitted, posterior, term), pd.Index(term.groups).get_indexer(groups)
    if (places < 0).any():
        name, model = aliased_name(term), fitted.backend.model
        others = posterior.drop_vars([name, f"{name}_offset"], errors="ignore")
        population = Conditioned.on_posterior(model, others)
        fresh = [
            values[:1] for (values,) in population.evaluate(population.substitute([model[name]]))
        ]
        effects = np.concatenate([effects, fresh], axis=1)
    return effects[:, places]


def _gaussian_process(
    fitted: bambi.Model, posterior: xr.Dataset, term: HSGPTerm, rows: pd.DataFrame
) -> np.ndarray:
    """From Bambi's `predict`, which alone keeps the basis of the fitted rows."""
    fit = make_container({"posterior": posterior.copy()})
    fitted.predict(fit, data=rows, include_group_specific=False)
    return stacked(read_group(fit, "posterior")[aliased_name(term)])


def _zeros(name: str, dims: Sequence[str] = ()) -> TensorVariable:
    return pt.zeros([len(pm.modelcontext(None).coords[dim]) for dim in dims])
