"""Write the parsed terms of a Bambi model as formula text that means exactly the same.

A term's printed name will not do: it loses parentheses and backticks, and shows 0.00001 as 1e-05,
which Bambi cannot read.
"""

from collections.abc import Iterable, Mapping
from typing import TypeAlias

import numpy as np
from formulae.terms import GroupSpecificTerm, Intercept, Term, Variable
from formulae.terms.call_resolver import LazyCall, LazyOperator, LazyValue, LazyVariable

Node: TypeAlias = LazyCall | LazyOperator | LazyValue | LazyVariable


class FormulaWriter:
    """Writes terms, and collects what they refer to.

    Attributes:
        columns: The columns of the data that the written terms use.
        namespace: The functions and constants that they use, for Bambi's `extra_namespace`.
    """

    def __init__(self, table_columns: Iterable[str], known: Mapping[str, object]) -> None:
        self._table_columns, self._known = set(table_columns), known
        self.columns: set[str] = set()
        self.namespace: dict[str, object] = {}

    def term(self, term: Term | Intercept | GroupSpecificTerm, *, as_fitted: bool = False) -> str:
        """`as_fitted` keeps what `scale`, `bs` and the like learnt from the rows they first saw."""
        if isinstance(term, Intercept):
            return "1"
        if isinstance(term, GroupSpecificTerm):
            effect, group = (self.term(t, as_fitted=as_fitted) for t in (term.expr, term.factor))
            return f"(1|{group})" if effect == "1" else f"(0 + {effect}|{group})"
        return ":".join(
            self._variable(part) if isinstance(part, Variable) else self.node(part.call, as_fitted)
            for part in term.components
        )

    def node(self, node: Node, as_fitted: bool) -> str:
        if isinstance(node, LazyVariable):
            return f"`{self._note(node.name)}`"
        if isinstance(node, LazyValue):
            is_float = isinstance(node.value, float)
            return np.format_float_positional(node.value, trim="0") if is_float else str(node)
        arguments = [self.node(argument, as_fitted) for argument in node.args]
        if isinstance(node, LazyOperator):
            return f"({''.join(arguments[:-1])} {node.symbol} {arguments[-1]})"
        arguments += [f"{key}={self.node(value, as_fitted)}" for key, value in node.kwargs.items()]
        callee = node.callee
        if as_fitted and node.stateful_transform is not None:
            while callee == node.callee or callee in self.namespace or callee in self._known:
                callee = f"fitted_{callee.replace('.', '_')}"
            self.namespace[callee] = node.stateful_transform.__call__
        else:
            self._look_up(callee.partition(".")[0])
        return f"{callee}({', '.join(arguments)})"

    def _variable(self, variable: Variable) -> str:
        name = self._note(variable.name)
        return f"`{name}`" if variable.reference is None else f"{name}['{variable.reference}']"

    def _note(self, name: str) -> str:
        if name in self._table_columns:
            self.columns.add(name)
        else:
            self._look_up(name)
        return name

    def _look_up(self, name: str) -> None:
        # Bambi supplies NumPy itself, and a module cannot be sent to a worker.
        if name in self._known and name != "np":
            self.namespace[name] = self._known[name]


def factors_of(term: Term | Intercept | GroupSpecificTerm) -> frozenset[str]:
    """What a term multiplies together; a grouping counts as one factor."""
    if isinstance(term, GroupSpecificTerm):
        return factors_of(term.expr) | {f"|{term.factor.name}"}
    return frozenset(part.name for part in getattr(term, "components", ()))
