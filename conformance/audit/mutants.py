"""Mutants of an op's reference, and of the functions in its file that it calls."""

import ast
import inspect
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from types import FunctionType
from typing import Any

from conformance.audit.mutations import context_of, is_idle, mutable_nodes, mutations, replaced, source_of
from conformance.spec.errors import UsageError

_MARK = re.compile(r"#\s*equivalent(?:\[(?P<what>.*?)\])?:\s*(?P<reason>\S[^#]*)")


@dataclass(frozen=True)
class Mutant:
    line: int
    last_line: int
    original: str
    replacement: str
    meaning: str | None
    build: Callable[[], Callable[..., Any]]


class ReferenceSource:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = inspect.unwrap(function)
        try:
            self.lines = inspect.findsource(self._function)[0]
        except OSError as error:
            raise UsageError(f"the source of {function.__name__} cannot be read: {error}") from error
        self._definitions = self._reachable_definitions(ast.parse("".join(self.lines)))

    def _reachable_definitions(self, module: ast.Module) -> list[ast.FunctionDef]:
        first_line = self._function.__code__.co_firstlineno
        functions = (node for node in ast.walk(module) if isinstance(node, ast.FunctionDef))
        reached = [node for node in functions if _first_line(node) == first_line]
        helpers = {node.name: node for node in module.body if isinstance(node, ast.FunctionDef)}
        for definition in reached:
            inner = [node for statement in definition.body for node in ast.walk(statement)]
            names = dict.fromkeys(node.id for node in inner if isinstance(node, ast.Name))
            called = [helpers[name] for name in names if name in helpers and not helpers[name].decorator_list]
            reached += [helper for helper in called if helper not in reached]
        return reached

    def line_of(self, argument: str | None) -> int:
        reference = self._definitions[0]
        parameter = (argument or "").partition("[")[0]
        return next((node.lineno for node in reference.args.args if node.arg == parameter), reference.lineno)

    def mutants(self) -> Iterator[Mutant]:
        for definition in self._definitions:
            parents = {child: node for node in ast.walk(definition) for child in ast.iter_child_nodes(node)}
            for node in (node for statement in definition.body for node in mutable_nodes(statement)):
                ancestors = [parents[node]]
                while ancestors[-1] in parents:
                    ancestors.append(parents[ancestors[-1]])
                context = context_of(node, ancestors)
                place: Any = node.test if isinstance(node, ast.If) else node
                for replacement, meaning in mutations(node):
                    if not is_idle(replacement, ancestors):
                        yield Mutant(
                            line=place.lineno,
                            last_line=place.end_lineno,
                            original=source_of(context),
                            replacement=source_of(replaced(context, node, replacement)),
                            meaning=meaning,
                            build=partial(self._build, node, replacement),
                        )

    def _build(self, node: ast.AST, replacement: ast.AST) -> Callable[..., Any]:
        closure = inspect.getclosurevars(self._function).nonlocals
        namespace = {**self._function.__globals__, **closure}
        definitions = replaced(self._definitions, node, replacement)
        for definition in definitions:
            definition.decorator_list = []
        module = ast.fix_missing_locations(ast.Module(list(definitions), []))
        exec(compile(module, self._function.__code__.co_filename, "exec"), namespace)
        mutant: FunctionType = namespace[definitions[0].name]
        return mutant

    def reason_for_mutant(self, mutant: Mutant) -> str | None:
        """Return why the user marked the mutant as equivalent, or None.

        The mark is `# equivalent[replacement]: reason`, on the mutant's lines or in the comment lines just above them.
        Without the brackets, it covers every mutant there.
        """
        first = mutant.line - 1
        while first and self.lines[first - 1].lstrip().startswith("#"):
            first -= 1
        marks = (mark for line in self.lines[first : mutant.last_line] for mark in _MARK.finditer(line))
        return next((mark["reason"].strip() for mark in marks if mark["what"] in (None, mutant.replacement)), None)

    def reason_for_fault(self, name: str) -> str | None:
        """Return the reason of a mark `# equivalent[name]: reason` anywhere in the file, or None."""
        marks = (mark for line in self.lines for mark in _MARK.finditer(line))
        return next((mark["reason"].strip() for mark in marks if mark["what"] == name), None)


def _first_line(function: ast.FunctionDef) -> int:
    return function.decorator_list[0].lineno if function.decorator_list else function.lineno
