"""Small changes to one node of a syntax tree, each a mistake that a port could make."""

import ast
import copy
from collections.abc import Iterator
from typing import Any

_COMPARISONS: dict[type, tuple[type, ...]] = {
    ast.Lt: (ast.LtE, ast.GtE),
    ast.LtE: (ast.Lt, ast.Gt),
    ast.Gt: (ast.GtE, ast.LtE),
    ast.GtE: (ast.Gt, ast.Lt),
    ast.Eq: (ast.NotEq,),
    ast.NotEq: (ast.Eq,),
    ast.In: (ast.NotIn,),
    ast.NotIn: (ast.In,),
    ast.Is: (ast.IsNot,),
    ast.IsNot: (ast.Is,),
}
_OPERATORS: dict[type, type] = {
    ast.Add: ast.Sub,
    ast.Sub: ast.Add,
    ast.Mult: ast.Add,
    ast.Div: ast.Mult,
    ast.FloorDiv: ast.Mod,
    ast.Mod: ast.FloorDiv,
    ast.BitAnd: ast.BitOr,
    ast.BitOr: ast.BitAnd,
}
_BOUNDS = {"min": "cap", "minimum": "cap", "max": "floor", "maximum": "floor"}
# The numbers in these calls and keywords arrange axes. They are no part of what an op computes.
_ARRANGING = {"reshape", "transpose", "swapaxes", "moveaxis", "axis", "keepdims", "strict"}


def mutable_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """The node and all below it, less docstrings, annotations and the arranging of axes."""
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    if is_docstring or isinstance(node, ast.Assert | ast.Raise | ast.arguments):
        return
    if isinstance(node, ast.keyword) and node.arg in _ARRANGING:
        return
    yield node
    if _number(node) is not None:
        return
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.Call) and _called_name(node) in _ARRANGING:
        children = [node.func, *(argument for argument in node.args if _number(argument) is None)]
    for child in children:
        if not (isinstance(node, ast.AnnAssign) and child is node.annotation):
            yield from mutable_nodes(child)


def mutations(node: ast.AST) -> Iterator[tuple[ast.AST, str | None]]:
    """Each replacement for the node, with what its survival would mean where that can be said."""
    if (value := _number(node)) is not None:
        for number in _nearby_numbers(value):
            yield ast.Constant(number), None
    elif isinstance(node, ast.Compare):
        for position, operator in enumerate(node.ops):
            for other in _COMPARISONS.get(type(operator), ()):
                yield _with(node, ops=[*node.ops[:position], other(), *node.ops[position + 1 :]]), None
    elif isinstance(node, ast.BoolOp):
        for position, dropped in enumerate(node.values):
            rest = [*node.values[:position], *node.values[position + 1 :]]
            yield rest[0] if len(rest) == 1 else _with(node, values=rest), f"`{ast.unparse(dropped)}` never decides"
    elif isinstance(node, ast.UnaryOp) and not isinstance(node.op, ast.UAdd):
        yield node.operand, None
    elif isinstance(node, ast.If | ast.IfExp):
        for outcome in (True, False):
            yield _with(node, test=ast.Constant(outcome)), f"it never matters that it is {str(not outcome).lower()}"
    elif isinstance(node, ast.Call) and _called_name(node) in _BOUNDS and len(node.args) == 2:
        bounded, bound = node.args
        yield bounded, f"the {_BOUNDS[_called_name(node)]} `{ast.unparse(bound)}` is never reached"
        yield bound, f"`{ast.unparse(bounded)}` never decides"
    if isinstance(node, ast.BinOp | ast.AugAssign) and type(node.op) in _OPERATORS:
        yield _with(node, op=_OPERATORS[type(node.op)]()), None
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitAnd | ast.BitOr):
        yield node.left, f"`{ast.unparse(node.right)}` never decides"
        yield node.right, f"`{ast.unparse(node.left)}` never decides"
    if isinstance(node, ast.Assign | ast.AugAssign | ast.Expr | ast.Continue | ast.Break):
        yield ast.Pass(), "the statement never has an effect"


def _nearby_numbers(value: int | float) -> list[int | float]:
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, int):
        return [value + 1, value - 1]
    return [value * 2 if value else 1.0]


def is_idle(replacement: ast.AST, ancestors: list[ast.AST]) -> bool:
    """Whether the mutant puts -1 in an index. No kernel makes that mistake, and on an axis of length 1 it is none."""
    holder = next((node for node in ancestors if not isinstance(node, ast.Tuple)), None)
    return isinstance(holder, ast.Subscript) and _number(replacement) == -1


def context_of(node: ast.AST, ancestors: list[ast.AST]) -> ast.AST:
    """Return the node to show for a mutant. A bare number says little, so that is its expression or statement."""
    around = (each for each in ancestors if not isinstance(each, ast.Tuple | ast.Slice | ast.keyword))
    return node if _number(node) is None else next(around)


def replaced(tree: Any, node: ast.AST, replacement: ast.AST) -> Any:
    """Return a copy of the tree with one node replaced. Seeding the memo makes the copy use the replacement."""
    return copy.deepcopy(tree, {id(node): copy.deepcopy(replacement)})


def source_of(node: ast.AST) -> str:
    """Return the node's source text. A branch is shown by its condition alone."""
    if isinstance(node, ast.IfExp) and not isinstance(node.test, ast.Constant):
        return ast.unparse(node)
    return f"if {ast.unparse(node.test)}" if isinstance(node, ast.If | ast.IfExp | ast.While) else ast.unparse(node)


def _with(node: ast.AST, **fields: Any) -> ast.AST:
    changed = copy.copy(node)
    vars(changed).update(fields)
    return changed


def _called_name(call: ast.Call) -> str:
    return call.func.attr if isinstance(call.func, ast.Attribute) else getattr(call.func, "id", "")


def _number(node: ast.AST) -> int | float | None:
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub) and (value := _number(node.operand)) is not None:
        return -value
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, int | float) else None
