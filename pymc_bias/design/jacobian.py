"""Formulas whose responses are transforms of one column, and the Jacobians that relate them."""

import ast
import re
from collections.abc import Callable, Sequence

import numpy as np

from pymc_bias.common.errors import InputError, listing
from pymc_bias.design.factors import Factor
from pymc_bias.design.formula import AS_NUMBER, parse
from pymc_bias.design.table import Table

_LEFT_SIDE = re.compile(r"((?:`[^`]*`|[^~`])+)~")

Number = np.ndarray | float

_FUNCTIONS: dict[str, Callable[[Number], tuple[Number, Number]]] = {
    "I": lambda x: (x, 1),
    "log": lambda x: (np.log(x), 1 / x),
    "log2": lambda x: (np.log2(x), 1 / (x * np.log(2))),
    "log10": lambda x: (np.log10(x), 1 / (x * np.log(10))),
    "log1p": lambda x: (np.log1p(x), 1 / (1 + x)),
    "exp": lambda x: (np.exp(x), np.exp(x)),
    "expm1": lambda x: (np.expm1(x), np.exp(x)),
    "sqrt": lambda x: (np.sqrt(x), 0.5 / np.sqrt(x)),
    "cbrt": lambda x: (np.cbrt(x), np.cbrt(x) ** -2 / 3),
    "square": lambda x: (x**2, 2 * x),
    "reciprocal": lambda x: (1 / x, -(x**-2)),
    "arcsin": lambda x: (np.arcsin(x), (1 - x**2) ** -0.5),
    "arcsinh": lambda x: (np.arcsinh(x), (1 + x**2) ** -0.5),
    "arctanh": lambda x: (np.arctanh(x), 1 / (1 - x**2)),
}
"""Each gives its value and its derivative."""


def on_each_scale(models: Sequence[object], data: object) -> list[tuple[str, ...]]:
    """For each formula, all the formulas rewritten with its response.

    Empty unless the responses differ, and are all functions of one and the same column.
    """
    found = [_LEFT_SIDE.match(model) if isinstance(model, str) else None for model in models]
    matches = [match for match in found if match and match[1].strip()]
    sides = dict.fromkeys(match[1] for match in matches)
    if len(matches) < len(models) or len(sides) < 2:
        return []
    table = Table.of(data)
    responses = [r for side in sides if (r := parse(f"{side}~ 1", table).response)]
    columns = {response.variables for response in responses}
    if len({r.code for r in responses}) < 2 or [len(names) for names in columns] != [1]:
        return []
    rewritten = {
        side: tuple(f"{side}~{match.string[match.end() :]}" for match in matches) for side in sides
    }
    return [rewritten[match[1]] for match in matches]


def untransformed(response: Factor, data: object) -> np.ndarray:
    """The column that the response is a function of."""
    name = response.expression.variables[0]
    column = Table.of(data).column(name)
    if not isinstance(column, np.ndarray):
        raise InputError(f"{name!r} holds labels. Give every model the same response.")
    return column


def log_jacobian(
    response: Factor, data: object, rows: np.ndarray | slice = slice(None)
) -> np.ndarray:
    """Added to a log density of the response, this gives one of its untransformed column."""
    text, y = response.expression.text, untransformed(response, data)[rows]
    with np.errstate(all="ignore"):
        tree = ast.parse(response.expression.code or "_v0", mode="eval").body
        slope = _differentiate(tree, y, response)[1] * np.ones(len(y))
    if not (np.isfinite(slope).all() and ((slope > 0).all() or (slope < 0).all())):
        raise InputError(
            f"The slope of {text!r} is zero, is infinite or changes sign within the data, so it "
            f"gives no density for {response.expression.variables[0]!r}. Shift the column, as in "
            f"sqrt(y + 1), or give every model the same response."
        )
    return np.log(np.abs(slope))


def _differentiate(node: ast.expr, y: np.ndarray, response: Factor) -> tuple[Number, Number]:
    """The value of an expression, and its derivative with respect to y."""
    match node:
        case ast.Name():
            return y, 1.0
        case ast.Constant(value=int() | float() as number):
            return np.float64(number), 0.0
        case ast.UnaryOp(op=ast.USub()):
            value, slope = _differentiate(node.operand, y, response)
            return -value, -slope
        case ast.BinOp():
            u, du = _differentiate(node.left, y, response)
            v, dv = _differentiate(node.right, y, response)
            match node.op:
                case ast.Add():
                    return u + v, du + dv
                case ast.Sub():
                    return u - v, du - dv
                case ast.Mult():
                    return u * v, du * v + u * dv
                case ast.Div():
                    return u / v, (du - u / v * dv) / v
                case ast.Pow():
                    of_exponent = u**v * np.log(u) * dv if np.any(dv) else 0
                    return u**v, v * u ** (v - 1) * du + of_exponent
        case ast.Call(args=[argument]) if ast.unparse(node.func) == AS_NUMBER:
            return _differentiate(argument, y, response)
        case ast.Call(args=[base, exponent]) if ast.unparse(node.func) == "np.power":
            return _differentiate(ast.BinOp(base, ast.Pow(), exponent), y, response)
        case ast.Call(args=[argument, *rest]):
            name = ast.unparse(node.func).removeprefix("np.")
            value, slope = _differentiate(argument, y, response)
            if name in _FUNCTIONS and not (rest or node.keywords):
                value, outer = _FUNCTIONS[name](value)
                return value, outer * slope
            if name in ("center", "scale", "standardize") and len(response.state) == 1:
                (learned,) = response.state.values()
                scale = learned.get("scale") or 1.0
                return (value - (learned.get("center") or 0.0)) / scale, slope / scale
    raise InputError(
        f"The models have different responses, and the Jacobian of {response.expression.text!r} "
        f"is not known. Give them the same response, or use arithmetic, scale and "
        f"{listing(list(_FUNCTIONS)[1:], at_most=len(_FUNCTIONS))}."
    )
