"""From a kernel or a reference to the files that hold its code."""

import ast
import inspect
from functools import partial
from pathlib import Path

from conformance.cases.constants import Constants
from conformance.session.planning.constants import c_like, python
from conformance.session.planning.constants.tally import NumberTally
from conformance.spec.op import Op
from conformance.workers.loading.sources import is_library_file, source_text, split_source


def constants_of(source: object) -> Constants:
    """Return the constants in the code of a callable, or of one that `source` names. A library's function has none."""
    _read(tally := NumberTally(), source)
    return tally.constants


def python_code_of(source: object) -> list[ast.AST]:
    """Return the Python definitions that a callable reaches in the user's files."""
    _read(tally := NumberTally(), source)
    return tally.python_code


def constants_of_reference(op: Op) -> Constants:
    """Return the constants in the code of an op's reference.

    A declared op is read even inside a library, so that it has the same cases wherever it is installed.
    """
    if op.around is not None or not inspect.isfunction(op.reference):
        return constants_of(op.reference)
    code = inspect.unwrap(op.reference).__code__
    python.read(tally := NumberTally(), Path(code.co_filename), code.co_firstlineno)
    return tally.constants


def _read(tally: NumberTally, source: object) -> None:
    if isinstance(source, partial):
        for each in filter(callable, (source.func, *source.args)):
            _read(tally, each)
    if inspect.isfunction(source):
        code = inspect.unwrap(source).__code__
        if not is_library_file(code.co_filename):
            python.read(tally, Path(code.co_filename), code.co_firstlineno)
    elif text := source_text(source):
        place, name = split_source(text)
        if isinstance(place, Path) and place.suffix == ".py":
            python.read(tally, place, name)
        elif isinstance(place, Path) and (place.suffix in c_like.SUFFIXES or place.is_dir()):
            c_like.read_op(tally, place, name)
