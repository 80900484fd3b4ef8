"""Fix the summaries in an expression, such as `a.mean()`, at their values in the fitted rows."""

import ast
from collections.abc import Callable

import numpy as np


def with_fixed_summaries(code: str, evaluate: Callable[[str], object]) -> str:
    """`code` with every part that reduces columns to one value replaced by that value."""
    tree = _Fixer(evaluate).generic_visit(ast.parse(code, mode="eval").body)
    # Of equal calls, as in center(a) * center(a), formulaic lets only one keep what it learned.
    # An empty **{} sets a call apart without changing its value.
    seen: set[str] = set()
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        while ast.unparse(call) in seen:
            call.keywords.append(ast.keyword(None, ast.Dict([], [])))
        seen.add(ast.unparse(call))
    return ast.unparse(tree)


class _Fixer(ast.NodeTransformer):
    def __init__(self, evaluate: Callable[[str], object]) -> None:
        self.evaluate = evaluate

    def visit(self, node: ast.AST) -> ast.AST:
        may_reduce = isinstance(node, ast.Call | ast.Attribute | ast.Subscript)
        if may_reduce and "_v" in (code := ast.unparse(node)):
            try:
                value = self.evaluate(code)
            except Exception:  # It means nothing alone, as in a branch that is not taken.
                value = None
            match value.item() if isinstance(value, np.generic) else value:
                case int() | float() as number if number < 0:
                    # A negative constant would be written without brackets before a power.
                    return ast.UnaryOp(ast.USub(), ast.Constant(-number))
                case int() | float() | str() as constant:
                    return ast.Constant(constant)
        return self.generic_visit(node)
