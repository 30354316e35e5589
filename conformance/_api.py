"""The whole public API. Everything listed here is a promise; every other name in the package is private.

`docs/make_api.py` writes `docs/api.md` from the docstrings. The comments in `__all__` are that page's headings.
"""

from typing import TypeAlias

from conformance.backends.protocol import Backend
from conformance.backends.pypto import pypto_loader
from conformance.cases.domains.floats import Floats, Rows, Triangle
from conformance.cases.domains.integers import Apart, BlockTable, Ints, Offsets
from conformance.cases.domains.listed import Equals, Flags, OneOf, RowsOf
from conformance.cases.draw import Draw, Source
from conformance.declaration.annotations import (
    Agreed,
    Dense,
    Host,
    In,
    InOut,
    Out,
    Packed,
    PerRank,
    Returned,
    Scalar,
    Scratch,
    Unused,
    bfloat16,
    bool_,
    float8_e4m3fn,
    float8_e5m2,
    float16,
    float32,
    float64,
    int4,
    int8,
    int16,
    int32,
    int64,
    uint4,
    uint8,
    uint16,
    uint32,
)  # fmt: skip
from conformance.declaration.decorators import graph, op
from conformance.declaration.discovery import find_op
from conformance.declaration.tracing import DeclaredOp
from conformance.fronts.functions import assert_close, check, check_backend, suite
from conformance.spec.comparisons import Allowance, AnyOrder, Exact, Follows, Quantized, Sampled, Tolerance, TopK
from conformance.spec.errors import DefinitionError, Inconclusive, Unavailable, UsageError
from conformance.spec.implementation import Implementation, Limits, LoadRequest, loader
from conformance.spec.sizes import Size
from conformance.spec.target import Device, Target

Op: TypeAlias = DeclaredOp
"""A declared op or graph. `op`, `graph` and `find_op` return one, and you never make one yourself.

Pass it to `suite`, or call it inside the body of a graph to add a stage. Such a call returns the op's outputs,
including the arguments that it changes.

Its attributes are not public, except for these two:

- `name` is the name of the op.
- `reference` is the function that was declared with `op`. It is `None` for a graph, and for an op with no reference.
"""

__all__ = [  # noqa: RUF022
    # Testing
    "suite", "check", "assert_close",
    # Declaring ops
    "op", "graph", "find_op", "Op", "Size", "Draw", "Source",
    # Arguments
    "In", "InOut", "Out", "Returned", "Scalar", "Host", "Dense", "Unused", "Scratch", "PerRank", "Agreed", "Packed",
    # Domains
    "Ints", "Floats", "OneOf", "Flags", "Equals", "Offsets", "BlockTable", "Apart", "Rows", "Triangle", "RowsOf",
    # Dtypes
    "bool_", "int4", "uint4", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64",
    "float8_e4m3fn", "float8_e5m2", "float16", "bfloat16", "float32", "float64",
    # Comparisons
    "Exact", "Tolerance", "TopK", "Quantized", "Follows", "AnyOrder", "Sampled", "Allowance",
    # Adding implementations and backends
    "Implementation", "Limits", "loader", "pypto_loader", "LoadRequest", "Target", "Backend", "Device", "check_backend",
    # Errors
    "UsageError", "Inconclusive", "DefinitionError", "Unavailable",
]  # fmt: skip
