"""The integers that a reference compares against, so that inputs land on them without the author's help."""

import ast
import inspect
import textwrap
from functools import lru_cache

from conformance.spec.op import Op


@lru_cache(maxsize=256)
def thresholds_of(op: Op) -> tuple[int, ...]:
    """Only an op with no `inputs` function gets these: an author who writes one knows the thresholds."""
    if op.reference is None or op.inputs is not None or op.around is not None:
        return ()
    try:
        function = ast.parse(textwrap.dedent(inspect.getsource(op.reference))).body[0]
    except (OSError, SyntaxError):
        return ()
    nodes = [node for statement in getattr(function, "body", []) for node in ast.walk(statement)]
    values = [node.value for node in nodes if isinstance(node, ast.Constant)]
    values += [op.reference.__globals__.get(node.id) for node in nodes if isinstance(node, ast.Name)]
    return tuple(sorted({sign * value for value in values if type(value) is int and value > 1 for sign in (1, -1)}))
