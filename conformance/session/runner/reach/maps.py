"""The functions, branches and lines of a Python file or a built library."""

import ast
import re
import subprocess
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import NamedTuple

from conformance.backends.blocks import HOOK
from conformance.backends.cxx import NOT_THE_USERS

# No valid input runs a line that only raises.
_PYTHON_THAT_RAISES = r"^\s*(raise\b|assert\s+(False|0)\b)"
_NO_CPP_TO_RUN = re.compile(r"^[\s{}();]*(//.*)?$|^\s*(throw\b|\w*THROW\b|assert\s*\(\s*(false|0)\b)|LCOV_EXCL_LINE")
_LISTING = re.compile(
    r"^\w+ <(?P<function>.*)>:$|^(?P<file>/.*):(?P<line>\d+)|^ +(?P<address>\w+):\t[^<\n]*(?:<(?P<name>[^>@+]+))?",
    re.MULTILINE,
)

Jump = tuple[int, int]


class Line(NamedTuple):
    file: str
    number: int


class Spot(NamedTuple):
    """A piece of code that runs or does not: a jump between two lines of Python, or a basic block."""

    unit: str
    jump: Jump
    lines: tuple[Line, ...]
    is_a_choice: bool = False  # one way out of a test, which counts even if it leads to no line of its own


@dataclass
class Function:
    spots: list[Spot] = field(default_factory=list)  # in the order of the code
    uses: set[str] = field(default_factory=set)


class CodeMap:
    def __init__(self, functions: dict[str, Function]) -> None:
        self._functions = functions
        self._places = {spot.jump: (name, spot) for name, each in functions.items() for spot in each.spots}

    def spots_at(self, jumps: Collection[Jump]) -> list[Spot]:
        return [self._places[each][1] for each in jumps if each in self._places]

    def functions_behind(self, spots: Iterable[Spot]) -> list[Function]:
        """Return the functions that hold the spots, and those that they use. The file's others belong to other ops."""
        names = list({self._places[each.jump][0] for each in spots})
        seen = set(names)
        for name in names:
            new = (self._functions[name].uses - seen) & self._functions.keys()
            seen |= new
            names += new
        return [self._functions[name] for name in sorted(names)]


def map_of(unit: str) -> CodeMap:
    """Return the map of a Python file or a built library. It is empty if the file cannot be read."""
    with suppress(OSError, SyntaxError, ValueError):
        return _map_of(unit, Path(unit).stat().st_mtime_ns)
    return CodeMap({})


@cache
def _map_of(unit: str, _version: int) -> CodeMap:
    return CodeMap(_functions_in_library(unit)) if unit.endswith(".so") else _PythonMap(unit)


class _PythonMap(CodeMap):
    def __init__(self, file: str) -> None:
        from coverage import Coverage
        from coverage.python import PythonFileReporter

        tree, settings = ast.parse(Path(file).read_bytes()), Coverage(data_file=None, config_file=False)
        settings.exclude(_PYTHON_THAT_RAISES)
        self._reporter = reporter = PythonFileReporter(file, settings)
        functions, owners = _python_functions(tree)
        self._lambdas = [range(x.lineno, (x.end_lineno or 0) + 1) for x in ast.walk(tree) if isinstance(x, ast.Lambda)]
        statements, exits = reporter.lines(), reporter.exit_counts()
        tests = {line for line, count in exits.items() if count > 1} - reporter.no_branch_lines()
        for start, end in sorted(reporter.arcs()):
            # Every line has a spot of its own, as an exception can lead anywhere.
            if start in owners and start in statements:
                line, spots = (Line(file, start),), functions[owners[start]].spots
                spots += [] if spots and spots[-1].lines == line else [Spot(file, (start, start), line)]
                spots += [Spot(file, (start, end), line, True)] * (start in tests and (end < 0 or end in statements))
        super().__init__(functions)

    def spots_at(self, jumps: Collection[Jump]) -> list[Spot]:
        # A call of a lambda does not run the function that it is written in.
        jumps = [(x, y) for x, y in jumps if not any(abs(x) in each and abs(y) in each for each in self._lambdas)]
        jumps = self._reporter.translate_arcs(jumps)
        return super().spots_at({*jumps, *((end, end) for _, end in jumps)})


def _python_functions(tree: ast.Module) -> tuple[dict[str, Function], dict[int, str]]:
    """Return the functions and the tables that may hold some, and the function of each line."""
    functions, owners = defaultdict[str, Function](Function), dict[int, str]()
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            name = _name_of(node, tree)
            owners |= dict.fromkeys(range(node.body[0].lineno, (node.end_lineno or 0) + 1), name)
            functions[name].uses.update(_names_in(node.body, tree))
    for node in (each for each in tree.body if isinstance(each, ast.Assign)):
        for name in _names_in(node.targets, tree):
            functions[name].uses.update(_names_in([node.value], tree))
    return dict(functions), owners


def _name_of(function: ast.FunctionDef, tree: ast.Module) -> str:
    """Return the function's key in the map. No other code uses the key of a decorated one.

    A decorator may compile its function, as Triton's does on a card. So that one counts only once it has run.
    """
    if function.decorator_list:
        return f"decorated at {function.lineno}"
    return function.name if function in tree.body else f"at {function.lineno}"


def _names_in(nodes: Iterable[ast.AST], tree: ast.Module) -> Iterator[str]:
    for node in (each for root in nodes for each in ast.walk(root)):
        if isinstance(node, ast.Name):
            yield node.id
        elif isinstance(node, ast.FunctionDef) and not node.decorator_list:
            yield _name_of(node, tree)


def _functions_in_library(library: str) -> dict[str, Function]:
    listing = subprocess.run(["objdump", "-d", "-l", "--no-show-raw-insn", library], capture_output=True).stdout
    functions, blocks = defaultdict[str, Function](Function), list[tuple[Function, int, dict[Line, None]]]()
    function, line, follows_the_hook = Function(), Line("?", 0), False
    for part in _LISTING.finditer(listing.decode(errors="surrogateescape")):
        if part["function"]:
            function = functions[part["function"]]
        elif part["file"]:
            line = Line(part["file"], int(part["line"]))
        elif part["name"] == HOOK:
            follows_the_hook = True
        else:
            if follows_the_hook:
                blocks.append((function, int(part["address"], 16), {}))
            if blocks and blocks[-1][0] is function:
                blocks[-1][2][line] = None
            function.uses.add(part["name"])
            follows_the_hook = False
    for function, offset, lines in blocks:
        if own := tuple(Line(_real(each.file), each.number) for each in lines if _is_to_run(each)):
            function.spots.append(Spot(library, (offset, 0), own))
    _lines_to_run.cache_clear()
    return dict(functions)


def _is_to_run(line: Line) -> bool:
    return line.number in _lines_to_run(line.file)


@cache
def _lines_to_run(file: str) -> set[int]:
    if NOT_THE_USERS.match(file) or not Path(file).is_file():
        return set()
    texts = (each.decode(errors="replace") for each in Path(file).read_bytes().splitlines())
    return {number for number, text in enumerate(texts, 1) if not _NO_CPP_TO_RUN.search(text)}


@cache
def _real(file: str) -> str:
    return str(Path(file).resolve())
