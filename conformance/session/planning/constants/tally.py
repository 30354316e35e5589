"""Collecting the numbers of a source, in whichever language."""

import ast
import operator
import re
from collections.abc import Callable, Iterator, Sequence

from conformance.cases.constants import Constants

_LARGEST, _MOST_TOGETHER = 1 << 40, 3
_VARIABLE = re.compile(r"""\b(?:getenv|environ\.get)\s*\(\s*["'](\w+)["']""")
_ARITHMETIC: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.LShift: lambda number, bits: number << min(bits, 64),
    ast.Pow: lambda base, power: int(base ** min(power, 64)),
}
#: How far from its constant a value must be to make a comparison true.
_PAST: dict[type, int] = {ast.Gt: 1, ast.NotEq: 1, ast.Lt: -1}

#: Gives the expression that a name is set to, if there is just one.
Lookup = Callable[[str], ast.AST | None]


def number_of(node: ast.AST | None, lookup: Lookup, depth: int = 4) -> int | None:
    """Return the value of a literal, of a name that is set to one, or of arithmetic on those."""
    match node:
        case ast.Constant():
            return node.value if type(node.value) is int else None
        case ast.Name(id=name) if depth:
            return number_of(lookup(name), lookup, depth - 1)
        case ast.UnaryOp(op=ast.USub(), operand=operand) if number := number_of(operand, lookup, depth):
            return -number
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _ARITHMETIC:
            one, other = number_of(left, lookup, depth), number_of(right, lookup, depth)
            is_small = one is not None and other is not None and abs(one) <= _LARGEST and 0 <= other <= _LARGEST
            return _ARITHMETIC[type(op)](one or 0, other or 0) if is_small else None
    return None


class NumberTally:
    def __init__(self) -> None:
        self._branches, self._tested, self._others = list[tuple[int, ...]](), list[int](), list[int]()
        self._variables: list[str] = []
        self.python_code: list[ast.AST] = []  # the definitions that were read

    def read_variables(self, text: str) -> None:
        self._variables += _VARIABLE.findall(text)

    def read(self, node: ast.AST, lookup: Lookup, outer: Sequence[int] = ()) -> None:
        if (number := number_of(node, lookup)) is not None:
            self._others.append(number)
            return
        # An array's mask is a branch too.
        if isinstance(node, ast.If | ast.IfExp | ast.While | ast.BoolOp | ast.Compare):
            comparisons = list(_comparisons(getattr(node, "test", node), lookup))
            self._tested += (number for number, _ in comparisons)
            if hasattr(node, "test"):
                outer = [*outer, *(number + past for number, past in comparisons if 0 < number + past <= _LARGEST)]
                self._branches.append(tuple(outer[-_MOST_TOGETHER:]))
        for child in ast.iter_child_nodes(node):
            self.read(child, lookup, outer)

    @property
    def constants(self) -> Constants:
        tested, others = (
            [x for x in dict.fromkeys(each) if abs(x) <= _LARGEST] for each in (self._tested, self._others)
        )
        others = [each for each in others if each not in tested and each > 0]
        variables = tuple(dict.fromkeys(self._variables))
        return Constants(tuple(dict.fromkeys(self._branches)), tuple(tested), tuple(others), variables)


def _comparisons(test: ast.AST, lookup: Lookup) -> Iterator[tuple[int, int]]:
    """Yield each constant of a test, and how far past it a value must be."""
    for node in ast.walk(test):
        match node:
            case ast.Compare(ops=[_], comparators=[ast.Tuple(elts=items) | ast.List(elts=items) | ast.Set(elts=items)]):
                yield from ((number, 0) for each in items if (number := number_of(each, lookup)))
            case ast.Compare(ops=[op, *_], comparators=[right, *_]) if number := number_of(right, lookup):
                yield number, _PAST.get(type(op), 0)
            case ast.Compare(ops=[op, *_], left=left) if number := number_of(left, lookup):
                yield number, -_PAST.get(type(op), 0)
            case ast.BinOp(op=ast.Mod(), right=right) if number := number_of(right, lookup):
                yield number, 1
