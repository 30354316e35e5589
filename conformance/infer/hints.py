"""What the sources say about the arguments. A hint only suggests a value, and the reference then tries it."""

import ast
import inspect
import itertools
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from conformance.infer.shape_hints import ShapeHints, shape_hints_in
from conformance.session.planning.constants.sources import python_code_of

_MOST_KEYS = 16


@dataclass(frozen=True)
class Hints:
    #: By argument, the constants that it is compared with. One that is tested for its truth has 0.
    compared: dict[str, list[Any]] = field(default_factory=dict)
    choices: frozenset[str] = frozenset()  # those that are tested for equality with several integers
    unused: frozenset[str] = frozenset()
    tests_a_sign: bool = False  # of any value, as a test for padding does
    numbers: frozenset[int] = frozenset()  # the integers in it
    range_checked: frozenset[str] = frozenset()  # those that are tested for being negative, and for being too large
    works_on_bits: bool = False
    annotations: dict[str, str] = field(default_factory=dict)  # by argument, of the reference or else of the kernel
    #: By argument, the strings that the kernel compares it with.
    modes_of_kernel: dict[str, list[str]] = field(default_factory=dict)
    unused_by_kernel: frozenset[str] = frozenset()
    shapes: ShapeHints = field(default_factory=ShapeHints)

    @property
    def may_be_none(self) -> list[str]:
        """The arguments that are tested for None, or have it as their default."""
        return [name for name, values in self.compared.items() if any(each is None for each in values)]


def hints_of(reference: Callable[..., Any] | None, kernel: object) -> Hints:
    hints, of_kernel = _hints_in(reference), _hints_in(kernel if callable(kernel) else None)
    modes = {name: [x for x in dict.fromkeys(each) if isinstance(x, str)] for name, each in of_kernel.compared.items()}
    annotations, shapes = of_kernel.annotations | hints.annotations, shape_hints_in(python_code_of(kernel))
    return replace(
        hints, annotations=annotations, modes_of_kernel=modes, shapes=shapes, unused_by_kernel=of_kernel.unused
    )


def _hints_in(function: Callable[..., Any] | None) -> Hints:
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(function)))  # type: ignore[arg-type]
        parameters = inspect.signature(function).parameters  # type: ignore[arg-type]
    except (OSError, SyntaxError, TypeError, ValueError):
        return Hints()
    outer = _outer_values(function, tree)
    tree = _WithConstants(outer).visit(tree)
    compared: defaultdict[str, list[Any]] = defaultdict(list)
    choices, tests_a_sign = set(), False
    for subject, operator, constant in _comparisons(tree):
        is_equality = isinstance(operator, ast.Eq | ast.NotEq | ast.In | ast.NotIn)
        is_sign = (constant == 0 and isinstance(operator, ast.Lt | ast.GtE)) or constant == -1
        tests_a_sign |= is_sign and type(constant) is int
        if name := _name_in(subject):
            compared[name] += [constant, *([-1] if is_sign else [])]
            choices |= {name} if is_equality and type(constant) is int and constant > 1 else set()
    for node in ast.walk(tree):
        match node:
            case ast.Subscript(value=ast.Name(id=table), slice=ast.Name(id=name)) if isinstance(outer.get(table), dict):
                compared[name] += itertools.islice(outer[table], _MOST_KEYS)
            case ast.Call(
                func=ast.Name(id="max") | ast.Attribute(attr="maximum"), args=[subject, ast.Constant(value=int(least))]
            ) if name := _name_in(subject):
                compared[name].append(least - 1)  # a floor is there for the values below it
    for name, parameter in parameters.items():
        if isinstance(parameter.default, int | float | str | None):
            compared[name].append(parameter.default)
    names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    unused = frozenset(parameters.keys() - names if "locals" not in names else ())
    numbers = frozenset(x.value for x in ast.walk(tree) if isinstance(x, ast.Constant) and type(x.value) is int)
    range_checked = frozenset(name for name in _tested_against_an_end(tree) if -1 in compared.get(name, ()))
    works_on_bits = any(isinstance(node, ast.RShift) for node in ast.walk(tree))
    annotations = {name: str(each.annotation) for name, each in parameters.items() if each.annotation is not each.empty}
    return Hints(
        dict(compared), frozenset(choices), unused, tests_a_sign, numbers, range_checked, works_on_bits, annotations
    )


def _outer_values(function: Any, tree: ast.AST) -> dict[str, Any]:
    """Return the variables that a function can read from its module, or from the functions around it."""
    if not inspect.isfunction(function := inspect.unwrap(function)):
        return {}
    own = {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}
    own |= {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    values = {**function.__globals__, **inspect.getclosurevars(function).nonlocals}
    return {name: value for name, value in values.items() if name not in own}


class _WithConstants(ast.NodeTransformer):
    """Puts the value of a named constant, such as `IGNORE_INDEX`, in the place of its name."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = values

    def visit_Name(self, node: ast.Name) -> ast.expr:
        value = self._values.get(node.id)
        return ast.Constant(value) if isinstance(value, int | float | str) else node


def _name_in(node: ast.expr) -> str:
    """Return `x` for `x` and for `x[i]`, and nothing for any other expression."""
    return _name_in(node.value) if isinstance(node, ast.Subscript) else getattr(node, "id", "")


def _tested_against_an_end(tree: ast.AST) -> Iterator[str]:
    for left, operator, right in itertools.chain.from_iterable(map(_pairs_compared, ast.walk(tree))):
        if isinstance(operator, ast.Lt | ast.GtE) and not _constants(right):
            yield _name_in(left)


def _pairs_compared(node: ast.AST) -> Iterable[tuple[ast.expr, ast.cmpop, ast.expr]]:
    """Return each link of a comparison, as `a < b < c` has two. Any other node has none."""
    if not isinstance(node, ast.Compare):
        return ()
    return zip([node.left, *node.comparators], node.ops, node.comparators, strict=False)


def _comparisons(tree: ast.AST) -> Iterator[tuple[ast.expr, ast.cmpop, Any]]:
    for node in ast.walk(tree):
        match node:
            case ast.Compare():
                for left, operator, right in _pairs_compared(node):
                    yield from ((left, operator, each) for each in _constants(right))
                    turned = ast.GtE() if isinstance(operator, ast.LtE) else ast.Gt()
                    yield from ((right, turned, each) for each in _constants(left))
            case ast.If(test=ast.Name()) | ast.IfExp(test=ast.Name()):
                yield node.test, ast.Is(), 0
            case ast.Subscript(value=ast.Dict(keys=keys), slice=ast.Name()):
                yield from ((node.slice, ast.Eq(), each) for key in keys if key for each in _constants(key))


def _constants(node: ast.expr) -> list[Any]:
    try:
        value = ast.literal_eval(node)
    except (TypeError, ValueError):
        return []
    return list(value) if isinstance(value, tuple | list | set) else [value]
