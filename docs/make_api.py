"""Write docs/api.md from the docstrings of the public names: `python docs/make_api.py`.

It reads the source as text and imports none of it, so the page is the same under every Python version.
"""

import ast
import inspect
import itertools
import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
API = ROOT / "conformance/_api.py"
PAGE = ROOT / "docs/api.md"
HEAD = """\
<!-- Written by docs/make_api.py. Change the docstrings, and run that script. -->

# API reference

Import every name from `conformance`. Whatever this page does not list is private, and may change.

In signatures, `Array` is a NumPy array, `Function` is any callable, `Loader` is what `loader` returns, and `Comparison`
is one of the [comparisons](#comparisons) or a function."""
#: Only these classes have public methods. The others are plain records, or errors.
WITH_METHODS = ("Draw", "Source", "Backend")
#: Users get these, and do not make them.
WITHOUT_CONSTRUCTOR = ("Draw", "Source")
LONGEST_LINE = 100


@dataclass(frozen=True)
class Entry:
    name: str
    text: str
    signature: str = ""
    parameters: tuple[str, ...] = ()
    methods: tuple["Entry", ...] = ()


class Module:
    def __init__(self, path: Path) -> None:
        self.source = path.read_text(encoding="utf-8")
        self.body = _without_branches(ast.parse(self.source).body)

    def entry(self, name: str) -> Entry:
        # The last definition comes after a function's overloads.
        for node in reversed(self.body):
            if isinstance(node, ast.FunctionDef) and node.name == name:
                return self._function(node, name)
            if isinstance(node, ast.ClassDef) and node.name == name:
                return self._class(node)
        return Entry(name, self._text_after_assignment(name))

    def optional_methods(self) -> list[Entry]:
        """In the module of `Backend`, each other class is a group of methods that a backend may have."""
        classes = [node for node in self.body if isinstance(node, ast.ClassDef) and node.name != "Backend"]
        return [Entry(node.name, _docstring(node), methods=self._methods(node, "Backend")) for node in classes]

    def _function(self, node: ast.FunctionDef, name: str) -> Entry:
        arguments = node.args
        positional = [each for each in arguments.posonlyargs + arguments.args if each.arg != "self"]
        defaults = [None] * (len(positional) - len(arguments.defaults)) + list(arguments.defaults)
        parts = [self._parameter(each.arg, each.annotation, d) for each, d in zip(positional, defaults, strict=True)]
        if arguments.posonlyargs:
            parts.insert(len(arguments.posonlyargs), "/")
        if arguments.vararg:
            parts.append(self._parameter(f"*{arguments.vararg.arg}", arguments.vararg.annotation))
        elif arguments.kwonlyargs:
            parts.append("*")
        for each, default in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True):
            parts.append(self._parameter(each.arg, each.annotation, default))
        if arguments.kwarg:
            parts.append(f"**{arguments.kwarg.arg}")
        signature = _signature(name, parts, f" -> {self._type(node.returns)}")
        parameters = (*positional, arguments.vararg, *arguments.kwonlyargs, arguments.kwarg)
        return Entry(name, _docstring(node), signature, tuple(each.arg for each in parameters if each))

    def _class(self, node: ast.ClassDef) -> Entry:
        if node.name in WITH_METHODS:
            return Entry(node.name, _docstring(node), methods=self._methods(node, node.name))
        if not node.decorator_list:  # an error, and not a dataclass
            return Entry(node.name, _docstring(node))
        fields = {self._code(each.target): each for each in node.body if isinstance(each, ast.AnnAssign)}
        parts = [
            "*" if name == "_" else self._parameter(name, each.annotation, each.value) for name, each in fields.items()
        ]
        return Entry(
            node.name, _docstring(node), _signature(node.name, parts), tuple(name for name in fields if name != "_")
        )

    def _methods(self, node: ast.ClassDef, owner: str) -> tuple[Entry, ...]:
        special = ["__getitem__"] if owner in WITHOUT_CONSTRUCTOR else ["__init__"]
        functions = [each for each in node.body if isinstance(each, ast.FunctionDef)]
        public = [each for each in functions if each.name in special or not each.name.startswith("_")]
        return tuple(self._function(each, f"{owner}.{each.name}") for each in public)

    def _text_after_assignment(self, name: str) -> str:
        """A plain value has its docstring on the line below it."""
        for node, below in itertools.pairwise(self.body):
            is_assignment = isinstance(node, ast.Assign | ast.AnnAssign) and re.match(rf"{name}\b", self._code(node))
            if is_assignment and isinstance(below, ast.Expr) and isinstance(below.value, ast.Constant):
                return inspect.cleandoc(str(below.value.value)).strip()
        raise SystemExit(f"{name} has no docstring")

    def _parameter(self, name: str, annotation: ast.expr | None, default: ast.expr | None = None) -> str:
        typed = f"{name}: {self._type(annotation)}"
        if default is None:
            return typed
        return f"{typed} = {self._code(default).replace('field(default_factory=dict)', '{}')}"

    def _type(self, annotation: ast.expr | None) -> str:
        assert annotation is not None
        return self._code(annotation).replace('"', "").replace("DeclaredOp", "Op")

    def _code(self, node: ast.AST) -> str:
        return " ".join((ast.get_source_segment(self.source, node) or "").split())


def _without_branches(body: list[ast.stmt]) -> list[ast.stmt]:
    """With both sides of `if TYPE_CHECKING` in line."""
    return [each for node in body for each in (node.body + node.orelse if isinstance(node, ast.If) else [node])]


def _docstring(node: ast.FunctionDef | ast.ClassDef) -> str:
    text = ast.get_docstring(node)
    if not text:
        raise SystemExit(f"{node.name} has no docstring")
    return text.strip()


def _signature(name: str, parts: list[str], returns: str = "") -> str:
    line = f"{name}({', '.join(parts)}){returns}"
    if len(line) <= LONGEST_LINE:
        return line
    return "\n".join([f"{name}(", *(f"    {part}," for part in parts), f"){returns}"])


def groups() -> dict[str, list[Entry]]:
    """The public names, under the comments of `__all__`."""
    api = Module(API)
    homes: dict[str, Module] = {}
    for node in api.body:
        if isinstance(node, ast.ImportFrom) and node.module and node.module.startswith("conformance."):
            module = Module(ROOT / f"{node.module.replace('.', '/')}.py")
            homes |= {alias.name: module for alias in node.names}
    found = {}
    for group in api.source.partition("\n__all__ = [")[2].split("\n    # ")[1:]:
        heading, _, names = group.partition("\n")
        found[heading] = [homes.get(name, api).entry(name) for name in re.findall(r'"(\w+)"', names)]
    return found


def optional_methods() -> list[Entry]:
    return Module(ROOT / "conformance/backends/protocol.py").optional_methods()


def _section(entry: Entry, marks: str) -> list[str]:
    blocks = [f"{marks} `{entry.name}`"]
    if entry.signature:
        blocks.append(f"```text\n{entry.signature}\n```")
    blocks.append(entry.text)
    for method in entry.methods:
        blocks += _section(method, f"{marks}#")
    return blocks


def _table(entries: list[Entry]) -> str:
    rows = [f"| `{entry.name}` | {entry.text} |" for entry in entries]
    return "\n".join(["| Name | Meaning |", "| --- | --- |", *rows])


def page() -> str:
    blocks = [HEAD]
    for heading, entries in groups().items():
        blocks.append(f"## {heading}")
        if any(entry.signature or "\n" in entry.text for entry in entries):
            blocks += [block for entry in entries for block in _section(entry, "###")]
        else:
            blocks.append(_table(entries))
    blocks.append("## Optional methods of a backend")
    for ability in optional_methods():
        heading, _, text = ability.text.partition("\n\n")
        blocks += [f"### {heading.removesuffix('.')}", text]
        blocks += [block for method in ability.methods for block in _section(method, "####")]
    return "\n\n".join(filter(None, blocks)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")
