"""The numbers in C++, CUDA, XPU and OpenCL sources. Their tests and constants are read as Python's expressions."""

import ast
import re
import warnings
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from conformance.backends.emulator.project import Project
from conformance.session.planning.constants.tally import NumberTally
from conformance.spec.errors import UsageError

SUFFIXES = (".cc", ".cpp", ".cu", ".xpu", ".cl")
_NOT_CODE = re.compile(r'"(?:\\.|[^"\\\n])*"|//[^\n]*|/\*.*?\*/', re.DOTALL)
_NAMED = re.compile(r"#\s*define\s+(\w+)[ \t]+([^\n]+)|\b(?:constexpr|const)\b[\w\s:]*?(\w+)\s*=([^;,]+)")
_LITERAL = re.compile(r"(?<![\w.])(0[xX][\da-fA-F']+|[1-9][\d']*)[uUlL]*(?![\w.])")
_TERM = r"-?\s*(?:\w+|\([\w\s*+<-]+\))(?:\s*(?:<<|\*)\s*\w+)*"
_COMPARISON = re.compile(rf"(==|!=|<=|>=|(?<![<-])[<>](?![<>])|%)\s*({_TERM})|(\d+)\s*==|\bcase\s+({_TERM})")
_KERNEL_KEYWORD = re.compile(r"\b(__kernel|__global__|kernel\s+void)\b")


def read_op(tally: NumberTally, place: Path, name: str) -> None:
    with suppress(OSError, UsageError):  # loading the kernel reports that
        project = Project(place)
        _read(tally, map(project.text_of, project.files_behind(name)))


def read_named(tally: NumberTally, text: str, folder: Path) -> None:
    """Add the numbers of a kernel to the tally, if a Python string is its source or the name of its file."""
    if _KERNEL_KEYWORD.search(text):
        _read(tally, [text])
    elif text.endswith(SUFFIXES):
        with suppress(OSError, ValueError):
            _read(tally, [(folder / text).read_text("utf-8", "replace")])


def _read(tally: NumberTally, texts: Iterable[str]) -> None:
    for text in texts:
        tally.read_variables(text)
        code = _LITERAL.sub(lambda match: str(int(match[1].replace("'", ""), 0)), _NOT_CODE.sub(" ", text))
        named = {macro or name: _parsed(body or value) for macro, body, name, value in _NAMED.findall(code)}
        for statement in re.split(r"[;{}]", code):
            tests = [
                f"_ {sign or '=='} {term or left or label}"
                for sign, term, left, label in _COMPARISON.findall(statement)
            ]
            if parsed := [each for each in map(_parsed, tests) if each]:
                tally.read(ast.If(ast.BoolOp(ast.And(), parsed), [], []), named.get)
        for number in re.findall(r"(?<![\w.])\d+(?![\w.])", code):
            tally.read(ast.Constant(int(number)), named.get)
        for name in named:
            tally.read(ast.Name(name), named.get)


def _parsed(expression: str) -> ast.expr | None:
    with suppress(SyntaxError, ValueError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse(" ".join(expression.split()), mode="eval").body
    return None
