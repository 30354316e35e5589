"""The expressions that shapes and derived sizes are written in: Python's syntax for arithmetic and choices."""

import ast
import operator
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

import numpy as np

from conformance.model.errors import DefinitionError, describe_exception

_Names = Mapping[str, Any]
_Compiled = Callable[[_Names], Any]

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
    """Of several numbers, or of the elements of one tensor. An empty tensor gives 0."""
    is_tensor = len(values) == 1 and isinstance(values[0], np.ndarray)
    return choose(values[0].reshape(-1).tolist(), default=0) if is_tensor else choose(*values)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "min": partial(_extreme, min),
    "max": partial(_extreme, max),
    "sum": np.sum,
    "ceil_div": ceil_div,
}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
    ast.LShift: lambda value, places: value * _power(2, places),
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
    ast.Invert: operator.invert,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda value, options: value in options,
    ast.NotIn: lambda value, options: value not in options,
}


def evaluate(expression: str, sizes: _Names) -> int:
    """Raises `NameError` where `sizes` lacks a name, and `DefinitionError` where the expression has no value."""
    try:
        value = sizes[expression] if expression in sizes else _compiled(expression)(sizes)
        return int(value.item() if isinstance(value, np.ndarray) else value)
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        values = ", ".join(f"{name}={sizes[name]}" for name in names_in(expression) if name in sizes)
        raise DefinitionError(f"{expression!r} has no value at {values}: {describe_exception(error)}") from None


@cache
def names_in(expression: str) -> tuple[str, ...]:
    """In the order in which Python would first read them. Case ids list sizes in this order."""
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
def _compiled(expression: str) -> _Compiled:
    """Planning evaluates an expression thousands of times, so its tree is turned into functions once."""
    return _compile(_parsed(expression))


def _compile(node: ast.expr) -> _Compiled:
    match node:
        case ast.Constant(value=value):
            return lambda _: value
        case ast.Name(id=name):
            return lambda sizes: _look_up(name, sizes)
        case ast.BinOp() if type(node.op) in _OPERATORS:
            combine, left, right = _OPERATORS[type(node.op)], _compile(node.left), _compile(node.right)
            return lambda sizes: combine(left(sizes), right(sizes))
        case ast.UnaryOp():
            return _applied(_OPERATORS[type(node.op)], [node.operand])
        case ast.Call(func=ast.Name(id=name), keywords=[]) if name in _FUNCTIONS:
            return _applied(_FUNCTIONS[name], node.args)
        case ast.Call(func=ast.Attribute(attr="bit_length", value=number), args=[], keywords=[]):
            return _applied(int.bit_length, [number])
        case ast.Tuple() | ast.List() | ast.Set():
            return _applied(lambda *items: items, node.elts)
        case ast.Dict() if None not in node.keys:
            pairs = [ast.Tuple([key, value]) for key, value in zip(node.keys, node.values, strict=True) if key]
            return _applied(lambda *entries: dict(entries), pairs)
        case ast.Subscript():
            return _applied(operator.getitem, [node.value, node.slice])
        case ast.Slice():
            return _applied(slice, [part or ast.Constant(None) for part in (node.lower, node.upper, node.step)])
        case ast.Compare(ops=[only], comparators=[other]):
            return _applied(_OPERATORS[type(only)], [node.left, other])
        case ast.Compare():
            tests = [_OPERATORS[type(test)] for test in node.ops]
            return _applied(lambda *values: _chain_holds(tests, values), [node.left, *node.comparators])
        case ast.IfExp():
            test, then, otherwise = map(_compile, (node.test, node.body, node.orelse))
            return lambda sizes: then(sizes) if test(sizes) else otherwise(sizes)
        case ast.BoolOp(values=[first, *others]):
            rest = others[0] if len(others) == 1 else ast.BoolOp(node.op, others)
            is_or = isinstance(node.op, ast.Or)
            return _compile(ast.IfExp(first, first, rest) if is_or else ast.IfExp(first, rest, first))
    allowed = "arithmetic, comparisons, if and else, min, max, sum and ceil_div"
    raise DefinitionError(f"{ast.unparse(node)!r} cannot be part of a size; use {allowed}")


def _applied(function: Callable[..., Any], nodes: list[Any]) -> _Compiled:
    operands = [_compile(node) for node in nodes]
    return lambda sizes: function(*[operand(sizes) for operand in operands])


def _chain_holds(tests: list[Callable[..., Any]], values: tuple[Any, ...]) -> bool:
    return all(test(left, right) for test, left, right in zip(tests, values, values[1:], strict=False))


def _look_up(name: str, sizes: _Names) -> Any:
    try:
        return sizes[name]
    except KeyError:
        raise NameError(f"there is no size {name}") from None
