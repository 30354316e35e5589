"""Reading the integer constants of a Python kernel or reference, and of the user's code that it calls.

The files are parsed and never imported, as a kernel is only loaded in its worker.
"""

import ast
import inspect
import operator
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from conformance.cases.constants import Constants
from conformance.workers.loading.sources import is_library_file, source_text, split_source

_LARGEST, _MOST_TOGETHER = 1 << 24, 3
_ARITHMETIC: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.LShift: lambda number, bits: number << min(bits, 64),
    ast.Pow: lambda base, power: int(base ** min(power, 64)),
}
#: How far from its constant a value must be to make a comparison true.
_PAST: dict[type, int] = {ast.Gt: 1, ast.NotEq: 1, ast.Lt: -1}


class _File:
    def __init__(self, path: Path) -> None:
        try:
            self.tree = ast.parse(path.read_bytes())
        except (OSError, SyntaxError, ValueError):  # loading the kernel reports that
            self.tree = ast.Module([], [])
        self.definitions: defaultdict[str, list[ast.AST]] = defaultdict(list)
        self.imports: dict[str, tuple[Path, str | None]] = {}
        for node in (*self.tree.body, *(each for each in ast.walk(self.tree) if isinstance(each, ast.FunctionDef))):
            match node:
                case ast.FunctionDef(name=name) | ast.ClassDef(name=name) | ast.AnnAssign(target=ast.Name(id=name)):
                    self.definitions[name].append(node)
                case ast.Assign(targets=targets):
                    for each in (x for target in targets for x in ast.walk(target) if isinstance(x, ast.Name)):
                        self.definitions[each.id].append(node)
                case ast.ImportFrom(module=module, names=names) if module:
                    self.imports |= {x.asname or x.name: (_beside(path, module), x.name) for x in names}
                case ast.Import(names=names) | ast.ImportFrom(names=names):
                    self.imports |= {x.asname or x.name: (_beside(path, x.name), None) for x in names}

    def number(self, node: ast.AST | None) -> int | None:
        """Return the value of a literal, of a name that is set to one, or of arithmetic on those."""
        match node:
            case ast.Constant():
                return node.value if type(node.value) is int else None
            case ast.Name(id=name) if len(found := self.definitions.get(name, [])) == 1:
                value = getattr(found[0], "value", None)
                is_plain = value is not None and not any(isinstance(each, ast.Name) for each in ast.walk(value))
                return self.number(value) if is_plain else None
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _ARITHMETIC:
                one, other = self.number(left), self.number(right)
                return None if one is None or other is None or other < 0 else _ARITHMETIC[type(op)](one, other)
        return None


def _beside(path: Path, module: str) -> Path:
    return path.parent.joinpath(*module.split(".")).with_suffix(".py")


def constants_of(source: object) -> Constants:
    """`source` is a callable, or names one. What has no Python file of the user's has no constants."""
    files: dict[Path, _File] = {}
    reached: dict[ast.AST, _File] = {}

    def file_at(path: Path) -> _File:
        return files.get(path) or files.setdefault(path, _File(path))

    def follow(file: _File, name: str, attribute: str | None = None) -> None:
        for node in file.definitions.get(name, ()):
            visit(file, node)
        if name in file.imports and (inner := file.imports[name][1] or attribute):
            other = file_at(file.imports[name][0])
            for node in other.definitions.get(inner, ()):
                visit(other, node)

    def visit(file: _File, root: ast.AST) -> None:
        if root not in reached:
            reached[root] = file
            for node in ast.walk(root):
                match node:
                    case ast.Attribute(value=ast.Name(id=name), attr=attribute):
                        follow(file, name, attribute)
                    case ast.Name(id=name):
                        follow(file, name)

    for path, entry in _entries(source):
        file = file_at(path)
        if isinstance(entry, str):
            follow(file, entry.partition(".")[0])
        for node in (each for each in ast.walk(file.tree) if _first_line(each) == entry):
            visit(file, node)
    return _constants_in(reached)


def _entries(source: object) -> Iterator[tuple[Path, str | int]]:
    """Yield a file, with the name of a function or the line that it starts on."""
    if isinstance(source, partial):
        yield from (entry for each in (source.func, *source.args) if callable(each) for entry in _entries(each))
    if text := source_text(source):
        place, name = split_source(text)
        if isinstance(place, Path) and place.suffix == ".py":
            yield place, name
    elif inspect.isfunction(source):
        code = inspect.unwrap(source).__code__
        if not is_library_file(code.co_filename):
            yield Path(code.co_filename), code.co_firstlineno


def _first_line(node: ast.AST) -> int | None:
    if isinstance(node, ast.FunctionDef):
        return min([node.lineno, *(each.lineno for each in node.decorator_list)])
    return node.lineno if isinstance(node, ast.Lambda) else None


def _constants_in(reached: dict[ast.AST, _File]) -> Constants:
    branches, tested, others = list[tuple[int, ...]](), list[int](), list[int]()

    def read(file: _File, node: ast.AST, outer: Sequence[int]) -> None:
        if (number := file.number(node)) is not None:
            others.append(number)
            return
        if isinstance(node, ast.If | ast.IfExp | ast.While):
            comparisons = list(_comparisons(file, node.test))
            tested.extend(number for number, _ in comparisons)
            outer = [*outer, *(number + past for number, past in comparisons if 0 < number + past <= _LARGEST)]
            branches.append(tuple(outer[-_MOST_TOGETHER:]))
        for child in ast.iter_child_nodes(node):
            read(file, child, outer)

    for root, file in reached.items():
        read(file, root, ())
    tested, others = ([x for x in dict.fromkeys(each) if 0 < x <= _LARGEST] for each in (tested, others))
    return Constants(tuple(dict.fromkeys(branches)), tuple(tested), tuple(x for x in others if x not in tested))


def _comparisons(file: _File, test: ast.expr) -> Iterator[tuple[int, int]]:
    """Yield each constant of a test, and how far past it a value must be."""
    for node in ast.walk(test):
        match node:
            case ast.Compare(ops=[op], comparators=[ast.Tuple(elts=items) | ast.List(elts=items)], left=left):
                is_unpacked = isinstance(left, ast.Tuple)
                numbers = [each for each in map(file.number, items) if each is not None]
                yield from ((each, 0) for each in (numbers if is_unpacked else numbers[:1]))
            case ast.Compare(ops=[op, *_], comparators=[right, *_]) if number := file.number(right):
                yield number, _PAST.get(type(op), 0)
            case ast.BinOp(op=ast.Mod(), right=right) if number := file.number(right):
                yield number, 1
