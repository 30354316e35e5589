"""The expressions that shapes and derived sizes are written in: Python's syntax for arithmetic and choices."""

import ast
from collections.abc import Callable, Mapping
from functools import cache, partial, reduce
from types import CodeType
from typing import Any

import numpy as np

from conformance.spec.errors import DefinitionError, describe_exception

_Names = Mapping[str, Any]

# No tensor comes near this size, and a larger power could take hours to work out.
_MOST_BITS = 256


def ceil_div(numerator: Any, denominator: Any) -> Any:
    """Division that rounds up, for integers and for arrays of them."""
    rounded_down = -numerator // denominator
    return -rounded_down


def _power(base: Any, exponent: Any) -> Any:
    if abs(base) > 1 and exponent * int(base).bit_length() > 2 * _MOST_BITS:
        raise OverflowError("the value is too large")
    return base**exponent


def _extreme(choose: Callable[..., Any], *values: Any) -> Any:
    """Return the min or max of one tensor's elements, or of several values elementwise. An empty tensor gives 0."""
    if not any(isinstance(each, np.ndarray) for each in values):
        return choose(*values)
    if len(values) == 1:
        return choose(values[0].reshape(-1).tolist(), default=0)
    return reduce(np.minimum if choose is min else np.maximum, map(np.ravel, values))


def _starts(lengths: Any) -> Any:
    return np.append(0, np.cumsum(lengths))


def _owners(lengths: Any) -> Any:
    return np.repeat(np.arange(np.size(lengths)), np.ravel(lengths))


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "min": partial(_extreme, min),
    "max": partial(_extreme, max),
    "sum": np.sum,
    "ceil_div": ceil_div,
    # For domains, whose bounds and values may be tensors.
    "cumsum": np.cumsum,
    "diff": lambda offsets: np.diff(np.ravel(offsets)),
    "starts": _starts,
    "owners": _owners,
    "places": lambda lengths: np.arange(np.sum(lengths)) - _starts(lengths)[_owners(lengths)],
    "argsort": lambda keys: np.argsort(np.ravel(keys), kind="stable"),
    "bincount": lambda ids, count: np.bincount(ids[ids >= 0], minlength=count),
}
_OPERATIONS = {"Pow": _power, "LShift": lambda value, places: value * _power(2, places), "bit_length": int.bit_length}
# No size can have these names, so none can hide a function.
_GLOBALS = {"__builtins__": {}, **{f"{name}()": each for name, each in (_FUNCTIONS | _OPERATIONS).items()}}
_PLAIN_NODES = (
    *(ast.Constant, ast.Name, ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp),
    *(ast.Tuple, ast.List, ast.Set, ast.Dict, ast.Subscript, ast.Slice),
)


def evaluate(expression: str, sizes: _Names) -> int:
    """Return the integer value of an expression.

    Raises `NameError` where `sizes` lacks a name, and `DefinitionError` where the expression has no value.
    """
    number: int = value_of(
        expression, sizes, lambda value: int(value.item() if isinstance(value, np.ndarray) else value)
    )
    return number


def value_of(expression: str, sizes: _Names, convert: Callable[[Any], Any] = np.asarray) -> Any:
    """Like `evaluate`, for a value that may be a float or a tensor."""
    try:
        return convert(sizes[expression] if expression in sizes else eval(_compiled(expression), _GLOBALS, sizes))
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        values = ", ".join(f"{name}={sizes[name]}" for name in names_in(expression) if name in sizes)
        raise DefinitionError(f"{expression!r} has no value at {values}: {describe_exception(error)}") from None


@cache
def names_in(expression: str) -> tuple[str, ...]:
    """Return the names in an expression, in the order in which Python first reads them.

    Case ids list sizes in this order.
    """
    _compiled(expression)
    return tuple(dict.fromkeys(_names(_parsed(expression))))


def _names(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Name):
        return [node.id]
    children = (
        node.args if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) else ast.iter_child_nodes(node)
    )
    return [name for child in children for name in _names(child)]


def _parsed(expression: str) -> ast.expr:
    try:
        return ast.parse(expression.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError):
        raise DefinitionError(f"{expression!r} is not a size or an expression of sizes") from None


@cache
def _compiled(expression: str) -> CodeType:
    checked = ast.Expression(_Checker().visit(_parsed(expression)))
    return compile(ast.fix_missing_locations(checked), "<size>", "eval")


class _Checker(ast.NodeTransformer):
    """Refuses what a size cannot hold, and leads calls and powers to our own functions."""

    def visit(self, node: ast.AST) -> Any:
        match node:
            case ast.BinOp(op=ast.Pow() | ast.LShift()):
                return self._call(type(node.op).__name__, [node.left, node.right])
            case ast.Call(func=ast.Name(id=name), keywords=[]) if name in _FUNCTIONS:
                return self._call(name, node.args)
            case ast.Call(func=ast.Attribute(attr="bit_length", value=number), args=[], keywords=[]):
                return self._call("bit_length", [number])
            case ast.Attribute(attr="shape", value=ast.Name()):
                return node
            case ast.expr() if not isinstance(node, _PLAIN_NODES):
                allowed = "arithmetic, comparisons, if and else, min, max, sum and ceil_div"
                raise DefinitionError(f"{ast.unparse(node)!r} cannot be part of a size; use {allowed}")
        return self.generic_visit(node)

    def _call(self, name: str, arguments: list[ast.expr]) -> ast.Call:
        return ast.Call(ast.Name(f"{name}()", ast.Load()), list(map(self.visit, arguments)), [])
