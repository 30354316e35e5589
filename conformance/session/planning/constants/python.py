"""The numbers in a Python function, and in the user's code that it calls. Triton's kernels are such functions."""

import ast
from collections import defaultdict
from pathlib import Path

from conformance.session.planning.constants import c_like
from conformance.session.planning.constants.tally import NumberTally

_DECLARING = ("op", "graph")


class _File:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            tree = ast.parse(path.read_bytes())
        except (OSError, SyntaxError, ValueError):  # loading the kernel reports that
            tree = ast.Module([], [])
        functions = [each for each in ast.walk(tree) if isinstance(each, ast.FunctionDef | ast.Lambda)]
        self.by_first_line: defaultdict[int, list[ast.AST]] = defaultdict(list)
        for function in functions:
            decorators = getattr(function, "decorator_list", [])
            self.by_first_line[min(each.lineno for each in (function, *decorators))].append(function)
            # A declaration's own sizes have their cases already.
            decorators[:] = [x for x in decorators if not ast.unparse(getattr(x, "func", x)).endswith(_DECLARING)]
        self.definitions: defaultdict[str, list[ast.AST]] = defaultdict(list)
        self.imports: dict[str, tuple[Path, str | None]] = {}
        for node in dict.fromkeys([*tree.body, *functions]):
            self._note(node)

    def _note(self, node: ast.AST) -> None:
        match node:
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name) | ast.AnnAssign(target=ast.Name(id=name)):
                self.definitions[name].append(node)
            case ast.Assign(targets=targets):
                for each in (x for target in targets for x in ast.walk(target) if isinstance(x, ast.Name)):
                    self.definitions[each.id].append(node)
            case ast.ImportFrom(module=module, names=names, level=level) if module:
                self.imports |= {x.asname or x.name: (self._module(module, level), x.name) for x in names}
            case ast.Import(names=names) | ast.ImportFrom(names=names):
                self.imports |= {x.asname or x.name: (self._module(x.name, 0), None) for x in names}

    def _module(self, name: str, level: int) -> Path:
        return self.path.parent.joinpath(*[".."] * (level - 1), *name.split(".")).with_suffix(".py").resolve()


class _Reader:
    def __init__(self, tally: NumberTally) -> None:
        self._tally = tally
        self._files: dict[Path, _File] = {}
        self._reached: set[ast.AST] = set()

    def file_at(self, path: Path) -> _File:
        return self._files.get(path) or self._files.setdefault(path, _File(path))

    def definitions_of(self, file: _File, name: str, attribute: str | None = None) -> list[tuple[_File, ast.AST]]:
        if name in file.imports and (inner := file.imports[name][1] or attribute):
            file, name = self.file_at(file.imports[name][0]), inner
        return [(file, each) for each in file.definitions.get(name, ())]

    def visit(self, file: _File, root: ast.AST) -> None:
        if root in self._reached:
            return
        self._reached.add(root)

        def value_of(name: str) -> ast.AST | None:
            found = self.definitions_of(file, name)
            return getattr(found[0][1], "value", None) if len(found) == 1 else None

        self._tally.read(root, value_of)
        self._tally.python_code.append(root)
        for node in ast.walk(root):
            used: list[tuple[_File, ast.AST]] = []
            match node:
                case ast.Attribute(value=ast.Name(id=name), attr=attribute):
                    used = self.definitions_of(file, name, attribute)
                case ast.Name(id=name):
                    used = self.definitions_of(file, name)
                case ast.Call(args=[ast.Constant(value=str(text)), *_]):
                    self._tally.read_variables(f"{ast.unparse(node.func)}({text!r}")
                case ast.Constant(value=str(text)):
                    c_like.read_named(self._tally, text, file.path.parent)
            for each in used:
                self.visit(*each)


def read(tally: NumberTally, path: Path, entry: str | int) -> None:
    """Add the numbers of a function to the tally. `entry` is its name, or the line that it starts on."""
    reader = _Reader(tally)
    file = reader.file_at(path)
    if isinstance(entry, str):
        roots = reader.definitions_of(file, entry.partition(".")[0])
    else:
        roots = [(file, each) for each in file.by_first_line[entry]]
    for each in roots:
        reader.visit(*each)
