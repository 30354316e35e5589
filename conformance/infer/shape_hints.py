"""What a kernel's Python source shows about the shapes that it is written for.

Most kernels take one number of axes and broadcast nothing, without a check. So only such a sign allows another form.
"""

import ast
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

_BROADCASTS_ITS_ARGUMENTS = ("broadcast_to", "broadcast_shapes", "broadcast_arrays", "broadcast_tensors")
_BROADCASTS_ITSELF = ("broadcast_to", "expand", "expand_as")


@dataclass(frozen=True)
class ShapeHints:
    """The names of the tensors for which the source has each sign."""

    any_rank: frozenset[str] = frozenset()  # it computes with the number of axes, or checks that against a range
    leading_axes: frozenset[str] = frozenset()  # it treats all axes but the last as one
    broadcast: frozenset[str] = frozenset()
    same_shape: frozenset[tuple[str, str]] = frozenset()  # it compares their shapes
    ranks: frozenset[tuple[str, int]] = frozenset()  # it compares the tensor's number of axes with this
    divisors: frozenset[str] = frozenset()  # it divides by one of their lengths
    operands: frozenset[str] = frozenset()  # it only computes with them, so a number does as well as a tensor


def shape_hints_in(code: Sequence[ast.AST]) -> ShapeHints:
    nodes = list(dict.fromkeys(node for tree in code for node in ast.walk(tree)))
    passed = _passed_as(nodes)

    def with_callers(names: Iterable[str]) -> frozenset[str]:
        found, waiting = set[str](), list(names)
        while waiting:
            found.add(name := waiting.pop())
            waiting += passed[name] - found
        return frozenset(found)

    any_rank, leading, broadcast, divisors = (
        with_callers(find(nodes)) for find in (_of_any_rank, _with_leading_axes, _broadcast, _divided_by)
    )
    same_shape, ranks = set[tuple[str, str]](), set[tuple[str, int]]()
    for name, other in _shapes_compared(nodes):
        if isinstance(other, int):
            ranks |= {(each, other) for each in with_callers([name])}
        else:
            same_shape |= set(itertools.product(with_callers([name]), with_callers([other])))
    operands, others = map(with_callers, _operands_and_others(nodes))
    return ShapeHints(
        any_rank, leading, broadcast, frozenset(same_shape), frozenset(ranks), divisors, operands - others
    )


def _passed_as(nodes: Sequence[ast.AST]) -> defaultdict[str, set[str]]:
    """Return the variables that are passed for each parameter of a helper."""
    passed = defaultdict(set)
    for parameter, variable in _handed_to_helpers(nodes):
        passed[parameter].add(variable.id)
    return passed


def _handed_to_helpers(nodes: Sequence[ast.AST]) -> Iterator[tuple[str, ast.Name]]:
    parameters = {each.name: each.args.args for each in nodes if isinstance(each, ast.FunctionDef)}
    for call in (each for each in nodes if isinstance(each, ast.Call) and isinstance(each.func, ast.Name)):
        for parameter, value in zip(parameters.get(ast.unparse(call.func), ()), call.args, strict=False):
            if isinstance(value, ast.Name):
                yield parameter.arg, value


def _operands_and_others(nodes: Sequence[ast.AST]) -> tuple[set[str], set[str]]:
    """Return the variables that are used in arithmetic, and those that are used in a way that may need a tensor."""
    operands: set[ast.AST] = set()
    harmless: set[ast.AST] = {variable for _, variable in _handed_to_helpers(nodes)}
    for node in nodes:
        match node:
            case ast.BinOp(op=ast.Add() | ast.Sub() | ast.Mult() | ast.Div()):
                operands |= {node.left, node.right}
            case ast.Compare():
                harmless |= {node.left, *node.comparators}
            case ast.Assign(targets=[ast.Name(id=name)], value=ast.IfExp() as choice):  # it gets its default
                harmless |= {each for each in (choice.body, choice.orelse) if ast.unparse(each) == name}
    read = {each for each in nodes if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Load)}
    return {each.id for each in read if each in operands}, {each.id for each in read - operands - harmless}


def _shapes_compared(nodes: Sequence[ast.AST]) -> Iterator[tuple[str, str | int]]:
    """Yield each tensor whose shape is tested for equality, with the other tensor or with the number of axes."""
    for node in nodes:
        if isinstance(node, ast.Compare) and all(isinstance(op, ast.Eq | ast.NotEq) for op in node.ops):
            for pair in itertools.permutations([node.left, *node.comparators], 2):
                match pair:
                    case ast.Attribute(ast.Name(id=name), "shape"), ast.Attribute(ast.Name(id=other), "shape"):
                        yield name, other
                    case ast.Attribute(ast.Name(id=name), "shape"), ast.Tuple(elts=axes) | ast.List(elts=axes):
                        yield name, len(axes)
                    case one, ast.Constant(value=int(rank)) if owner := _whose_rank(one):
                        yield owner, rank


def _whose_rank(node: ast.AST) -> str | None:
    match node:
        case (
            ast.Attribute(value=ast.Name(id=name), attr="ndim")
            | ast.Call(func=ast.Attribute(value=ast.Name(id=name), attr="dim"))
            | ast.Call(func=ast.Name(id="len"), args=[ast.Attribute(value=ast.Name(id=name), attr="shape")])
        ):
            return name
    return None


def _of_any_rank(nodes: Sequence[ast.AST]) -> Iterator[str]:
    checks = {x for each in nodes if (test := _test_of_a_check(each)) for x in ast.walk(test)}
    # A branch on the number of axes shows some other number, but not which ones are left out.
    unclear = {
        operand
        for each in nodes
        if isinstance(each, ast.Compare)
        and (each not in checks or all(isinstance(op, ast.Eq | ast.NotEq) for op in each.ops))
        for operand in ast.walk(each)
    }
    unclear |= {x for each in nodes if isinstance(each, ast.JoinedStr | ast.Raise) for x in ast.walk(each)}
    yield from filter(None, (_whose_rank(each) for each in nodes if each not in unclear))


def _test_of_a_check(node: ast.AST) -> ast.expr | None:
    match node:
        case ast.Assert(test=test) | ast.If(test=test, body=[ast.Raise()]):
            return test
    return None


def _with_leading_axes(nodes: Sequence[ast.AST]) -> Iterator[str]:
    flattened, read_from_the_end = set(), set()
    for node in nodes:
        match node:
            case ast.Assign(
                targets=[ast.Tuple(elts=[ast.Starred(), _])], value=ast.Attribute(value=ast.Name(id=name), attr="shape")
            ):
                yield name
            case (
                ast.Call(func=ast.Attribute(value=ast.Name(id=name), attr="view" | "reshape"), args=[ast.UnaryOp(), _])
                | ast.BinOp(left=ast.Call(func=ast.Attribute(value=ast.Name(id=name), attr="numel")), op=ast.FloorDiv())
            ):
                flattened.add(name)
            case (
                ast.Subscript(value=ast.Attribute(value=ast.Name(id=name), attr="shape"), slice=index)
                | ast.Call(func=ast.Attribute(value=ast.Name(id=name), attr="size"), args=[index])
            ):
                read_from_the_end |= {name} if ast.unparse(index) in ("-1", ":-1") else set()
    yield from flattened & read_from_the_end


def _broadcast(nodes: Sequence[ast.AST]) -> Iterator[str]:
    for node in nodes:
        match node:
            case ast.Call(func=ast.Attribute(value=ast.Name(id=owner), attr=function), args=args):
                is_a_module = owner in ("np", "numpy", "torch", "paddle")
                if is_a_module and function in _BROADCASTS_ITS_ARGUMENTS:
                    given = args[:1] if function == "broadcast_to" else args
                    yield from (ast.unparse(each).removesuffix(".shape") for each in given)
                elif function in _BROADCASTS_ITSELF:
                    yield owner


def _divided_by(nodes: Sequence[ast.AST]) -> Iterator[str]:
    owners: dict[str, str | None] = {}
    for node in (each for each in nodes if isinstance(each, ast.Assign)):
        targets, values = (getattr(each, "elts", [each]) for each in (node.targets[0], node.value))
        owners |= zip(map(ast.unparse, targets), itertools.cycle(map(_whose_length, values)), strict=False)
    divisors = (each.right for each in nodes if isinstance(each, ast.BinOp) and isinstance(each.op, ast.FloorDiv))
    yield from filter(None, (_whose_length(each) or owners.get(ast.unparse(each)) for each in divisors))


def _whose_length(node: ast.AST) -> str | None:
    match node:
        case (
            ast.Attribute(value=ast.Name(id=name), attr="shape")
            | ast.Subscript(value=ast.Attribute(value=ast.Name(id=name), attr="shape"))
            | ast.Call(func=ast.Attribute(value=ast.Name(id=name), attr="size"))
            | ast.Call(func=ast.Name(id="len"), args=[ast.Name(id=name)])
        ):
            return name
    return None
