"""An op that was inferred from example calls has no file to find it in, so its bundles describe it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from conformance.model.argument import Argument, Role, Trait
from conformance.model.call import Arguments
from conformance.model.errors import UsageError
from conformance.model.leaves import Leaf
from conformance.model.op import Op
from conformance.model.placeholders import Constant, Window


@dataclass(frozen=True)
class StoredArgument:
    name: str
    role: Role
    host: bool = False
    alias_of: str | None = None
    keyword: bool = False

    @property
    def traits(self) -> frozenset[Trait]:
        return frozenset(trait for trait, holds in ((Trait.HOST, self.host), (Trait.KEYWORD, self.keyword)) if holds)


def stored_signature(op: Op) -> list[StoredArgument]:
    return [
        StoredArgument(each.name, each.role, Trait.HOST in each.traits, each.alias_of, Trait.KEYWORD in each.traits)
        for each in op.named.values()
    ]


def inferred_op(name: str, signature: Sequence[StoredArgument]) -> Op:
    every = [Argument(each.name, each.role, traits=each.traits, alias_of=each.alias_of) for each in signature]
    arguments = tuple(each for each in every if each.role is not Role.RETURNED)
    return Op(name, arguments, tuple(each for each in every if each.role is Role.RETURNED), is_inferred=True)


def encode_values(arguments: Arguments) -> dict[str, Any]:
    """The arguments that are not arrays, as JSON."""
    return {name: _encode(value) for name, value in arguments.items() if not isinstance(value, np.ndarray)}


def decode_values(encoded: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _decode(name, value) for name, value in encoded.items()}


def _encode(value: Any) -> Any:
    if type(value) is float and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, list):
        return [_encode(item) for item in value]
    if isinstance(value, tuple):
        return {"tuple": _encode(list(value))}
    if isinstance(value, Mapping):
        return {"dict": [_encode(list(pair)) for pair in value.items()]}
    if isinstance(value, Leaf):
        return {"leaf": value.name}
    if isinstance(value, Constant):
        return {"constant": value.kind, "value": _encode(value.value)}
    if isinstance(value, Window):
        return {"window": _encode([value.base, value.offset, value.shape, value.strides])}
    return {"object": type(value).__name__}


def _decode(name: str, value: Any) -> Any:
    match value:
        case list():
            return [_decode(name, item) for item in value]
        case {"tuple": list(items)}:
            return tuple(_decode(name, items))
        case {"dict": list(pairs)}:
            return dict(_decode(name, pairs))
        case {"leaf": str(leaf)}:
            return Leaf(leaf)
        case {"float": "inf" | "-inf" | "nan" as number}:
            return float(number)
        case {"constant": str(kind), "value": inner}:
            return Constant(kind, _decode(name, inner))
        case {"window": [_, _, _, _] as fields}:
            return Window(*_decode(name, fields))
        case dict():
            raise UsageError(f"the argument {name} held a Python object ({value.get('object')}), which it cannot store")
    return value
