"""The whole public API. Everything listed here is a promise; every other name in the package is private."""

from conformance.backends.protocol import Backend
from conformance.declaration.annotations import (
    Agreed,
    Host,
    In,
    InOut,
    Out,
    Packed,
    PerRank,
    Returned,
    Scalar,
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
from conformance.fronts.functions import assert_close, check, check_backend, suite
from conformance.inputs.draw import Draw
from conformance.model.comparisons import Allowance, AnyOrder, Exact, Follows, Quantized, Sampled, Tolerance, TopK
from conformance.model.errors import Unavailable
from conformance.model.implementation import Implementation, Limits, LoadRequest, loader
from conformance.model.sizes import Size
from conformance.model.target import Device

__all__ = [  # noqa: RUF022
    # Testing
    "suite", "check", "assert_close",
    # Declaring ops
    "op", "graph", "find_op", "Size", "Draw",
    "In", "InOut", "Out", "Returned", "Scalar", "Host", "Unused", "PerRank", "Agreed", "Packed",
    "bool_", "int4", "uint4", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64",
    "float8_e4m3fn", "float8_e5m2", "float16", "bfloat16", "float32", "float64",
    "Exact", "Tolerance", "TopK", "Quantized", "Follows", "AnyOrder", "Sampled", "Allowance",
    # Adding implementations and backends
    "Implementation", "Limits", "loader", "LoadRequest", "Unavailable", "Backend", "Device", "check_backend",
]  # fmt: skip
