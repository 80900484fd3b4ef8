"""Encode several formulas at once, so that every model sees the same rows and columns."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from pymc_bias.common.errors import InputError, listing
from pymc_bias.common.left_out import LeftOut
from pymc_bias.common.limits import MAX_COLUMNS, check_design_size, check_size
from pymc_bias.common.regression import INTERCEPT, Layout, Regression, Term
from pymc_bias.design.encoder import Encoder, Part, Values, column_names
from pymc_bias.design.factors import Factor, basis_width, learn
from pymc_bias.design.formula import Expression, Formula, Product
from pymc_bias.design.response import Response
from pymc_bias.design.screening import complete_rows, is_padding, refuse_identifier
from pymc_bias.design.table import Table
from pymc_bias.families.base import Family

# Finding a term's parents visits every subset of its factors.
_MOST_FACTORS = 12
# A column whose mean is this many ranges from zero would cost a product that many in precision.
_FAR_FROM_ZERO = 1000


@dataclass(frozen=True, eq=False)
class Design:
    """Checked arrays for one or more models of one response.

    Attributes:
        models: The terms of each model, parents first.
        positions: Where each row stands in the user's data.
        labels: The rows' names for ArviZ: a unique index of numbers or text, else `positions`.
    """

    regression: Regression
    encoder: Encoder
    models: tuple[tuple[int, ...], ...]
    positions: np.ndarray
    labels: np.ndarray
    left_out: LeftOut

    @property
    def family(self) -> Family:
        return self.encoder.response.family

    @property
    def description(self) -> str:
        """The response and its family, in words."""
        response, family = self.encoder.response, self.family
        is_binary = family.has_trials and self.encoder.trials is None
        modelled = f"P({response.name} = {response.success or 1})" if is_binary else response.name
        link = "" if family.has_sigma else f" with {family.link} link"
        return f"{modelled}, {family.name}{link}"

    def keep_terms(self, terms: Sequence[int]) -> "Design":
        """One model, of these terms renumbered in this order."""
        return replace(
            self,
            regression=self.regression.keep_terms(terms),
            encoder=self.encoder.keep_terms(terms),
            models=(tuple(range(len(terms))),),
        )

    def find_term(self, name: str) -> int:
        """The position of a term, with its factors in any order."""
        wanted = _squeezed(name)
        names = [term.name for term in self.regression.layout.terms]
        if name in names:
            return names.index(name)
        for position, parts in enumerate(self.encoder.parts):
            texts = [_squeezed(part.factor.expression.text) for part in parts]
            if sorted(":".join(texts).split(":")) == sorted(wanted.split(":")):
                return position
        raise InputError(f"No term {name!r}; the formula has {listing(names, at_most=20)}.")


def build_design(
    formulas: Sequence[Formula], table: Table, family: Family, trials: Expression | None = None
) -> Design:
    outcome, offsets = _shared_parts(formulas)
    implied = frozenset().union(*(formula.implied for formula in formulas))
    padding = {Expression.of_column(name) for name in implied if is_padding(table, name)}
    products = [[p for p in formula.terms if padding.isdisjoint(p)] for formula in formulas]
    predictors = dict.fromkeys(e for terms in products for product in terms for e in product)
    expressions = [outcome, *offsets, *([trials] if trials else []), *predictors]
    # Declared factors come last, so that their flag wins where a column is used twice.
    in_order = sorted(expressions, key=lambda expression: expression.declares_labels)
    used = {name: e.declares_labels for e in in_order for name in e.variables}
    positions, left_out = complete_rows(table, used)
    rows = positions if left_out.rows else slice(None)

    width = sum(basis_width(e, table, rows) for e in dict.fromkeys(expressions))
    check_size("Columns of splines and polynomials", width, MAX_COLUMNS, "Lower df or the degree.")
    check_design_size(width, len(positions))
    factors, values = {}, {}
    for expression in expressions:
        factors[expression], values[expression] = learn(expression, table, rows)
    for expression in predictors:
        is_implied = expression.code is None and expression.text in implied
        refuse_identifier(factors[expression], values[expression], implied=is_implied)

    catalogue = _Catalogue(factors, values, len(positions))
    models = tuple(catalogue.add_model(terms) for terms in products)
    response = Response.learn(factors[outcome], values[outcome], family)
    encoder = Encoder(
        Layout(tuple(catalogue.terms)),
        tuple(catalogue.parts),
        response,
        tuple(factors[offset] for offset in offsets),
        factors[trials] if trials else None,
    )
    regression = encoder.assemble(values, len(positions))
    response.check_varies(regression.rows)
    return Design(regression, encoder, models, positions, _labels(table, positions), left_out)


def _shared_parts(formulas: Sequence[Formula]) -> tuple[Expression, tuple[Expression, ...]]:
    responses = list(dict.fromkeys(f.response for f in formulas if f.response is not None))
    if not responses:
        raise InputError("The formula has no response. Write it as 'y ~ a + b'.")
    if len({(e.code, e.variables) for e in responses}) > 1:
        raise InputError(
            f"The models have different responses ({listing(e.text for e in responses)}), so "
            f"they cannot be compared. Give them the same one."
        )
    if len({frozenset(formula.offsets) for formula in formulas}) > 1:
        raise InputError("The models have different offsets. Give them the same one.")
    return responses[0], formulas[0].offsets


class _Catalogue:
    """Collects the distinct terms of all models."""

    def __init__(self, factors: Mapping[Expression, Factor], values: Values, n: int) -> None:
        self.factors, self.values, self.n = factors, values, n
        self.terms: list[Term] = []
        self.parts: list[tuple[Part, ...]] = []
        self.positions: dict[tuple[frozenset[Expression], frozenset[int]], int] = {}
        self.width = 0

    def add_model(self, products: Sequence[Product]) -> tuple[int, ...]:
        present: dict[frozenset[Expression], int] = {}
        names: set[str] = set()
        for product in products:
            subsets = (c for size in range(len(product)) for c in combinations(product, size))
            check_size("Factors in an interaction", len(product), _MOST_FACTORS, "Use fewer.")
            parents = [present[key] for key in map(frozenset, subsets) if key in present]
            # A term's coding follows from its parents, so they are part of its identity.
            key = (frozenset(product), frozenset(parents))
            if key not in self.positions:
                self.positions[key] = len(self.terms)
                self._add_term(product, tuple(parents), present, names)
            present[key[0]] = self.positions[key]
            names.add(self.terms[self.positions[key]].name)
        return tuple(present.values())

    def _add_term(
        self,
        product: Product,
        parents: tuple[int, ...],
        present: Mapping[frozenset[Expression], int],
        taken: set[str],
    ) -> None:
        may_shift = len(product) > 1 and len(parents) == 2 ** len(product) - 1
        parts = tuple(
            Part(
                self.factors[e],
                bool(self.factors[e].levels)
                and not self.factors[e].has_explicit_contrasts
                and frozenset(product) - {e} not in present,
                self._shift(e) if may_shift else 0.0,
            )
            for e in product
        )
        name = ":".join(expression.text for expression in product) or INTERCEPT
        self.width += math.prod(part.width for part in parts)
        if len(parts) != 1 or parts[0].width > 1:
            remedy = "Drop terms or merge the levels of factors."
            check_size(f"Columns up to the term {name!r}", self.width, MAX_COLUMNS, remedy)
            check_design_size(self.width, self.n)
        columns = column_names(parts)
        if name in taken:  # a column that is itself called "Intercept" or "a:b"
            name, columns = f"({name})", tuple(f"({column})" for column in columns)
        self.terms.append(Term(name, columns, parents, is_intercept=not product))
        self.parts.append(parts)

    def _shift(self, expression: Expression) -> float:
        values = self.values[expression]
        if (
            values.ndim == 1
            or len(values) > 1
            or abs(values[0, 0]) < _FAR_FROM_ZERO * np.ptp(values)
        ):
            return 0.0
        return float(np.median(values))


def _labels(table: Table, positions: np.ndarray) -> np.ndarray:
    index = table.index
    if index.inferred_type in ("integer", "string") and index.is_unique and not index.hasnans:
        return np.asarray(index[positions], dtype=int if index.dtype.kind in "iu" else str)
    return positions


def _squeezed(text: str) -> str:
    return "".join(text.replace("`", "").split())
