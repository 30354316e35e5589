"""Inferring an op from example calls, and from what one target did with them."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from conformance.model.argument import Argument, Role, Trait
from conformance.model.call import Arguments, Observation
from conformance.model.dtypes import is_supported
from conformance.model.errors import UsageError, unknown_name
from conformance.model.leaves import flatten, split
from conformance.model.op import Op

Inputs = Mapping[str, Any] | Callable[[int], Mapping[str, Any]]

_SEEDS = range(8)


def examples_from(inputs: Inputs) -> dict[str, Arguments]:
    """By case id."""
    given = {f"seed={seed}": inputs(seed) for seed in _SEEDS} if callable(inputs) else {"example": inputs}
    examples = {name: _validated(arguments) for name, arguments in given.items()}
    first = next(iter(given.values()))
    if any(arguments.keys() != first.keys() for arguments in given.values()):
        raise UsageError("the inputs must have the same names for every seed")
    return examples


def op_with_unknown_outputs(name: str, examples: Mapping[str, Arguments], host: Sequence[str]) -> Op:
    """Every tensor counts as read-only, so that a call shows which of them it changes."""
    names = dict.fromkeys(each for arguments in examples.values() for each in arguments)
    tensors = [each for each in names if any(isinstance(call.get(each), np.ndarray) for call in examples.values())]
    for wanted in host:
        if not _is_returned(wanted) and not any(_covers(wanted, tensor) for tensor in tensors):
            raise unknown_name("host tensor", wanted, tensors)
    arguments = [
        Argument(each, Role.IN if each in tensors else Role.SCALAR, traits=_traits(each, host)) for each in names
    ]
    return Op(name, tuple(arguments), is_inferred=True, examples=examples)


def with_observed_outputs(op: Op, observations: Sequence[Observation], host: Sequence[str]) -> Op:
    """The outputs are whatever any of the calls mutated or returned."""
    mutated = {name for observation in observations for name in observation.overwritten}
    arguments = [replace(each, role=Role.IN_OUT) if each.name in mutated else each for each in op.arguments]
    returns = []
    for name in dict.fromkeys(name for observation in observations for name in observation.outputs):
        aliases = {observation.aliases.get(name) for observation in observations}
        alias_of = aliases.pop() if len(aliases) == 1 else None
        returns.append(Argument(name, Role.RETURNED, traits=_traits(name, host), alias_of=alias_of))
    return replace(op, arguments=tuple(arguments), returns=tuple(returns))


def _validated(inputs: Any) -> Arguments:
    if not isinstance(inputs, Mapping):
        raise UsageError(f"inputs must map argument names to values, and is {type(inputs).__name__}")
    for name, argument in inputs.items():
        for path, value in flatten(name, argument).items():
            if any(isinstance(field, np.ndarray) for field in getattr(value, "__dict__", {}).values()):
                warnings.warn(f"the arrays inside the object {path} are neither placed nor compared", stacklevel=2)
            is_numpy = isinstance(value, np.ndarray | np.generic)
            if hasattr(value, "shape") and not (is_numpy and is_supported(value.dtype)):
                raise UsageError(f"the input {path} must be a NumPy array of booleans, integers or floats")
    plain = {name: value.item() if isinstance(value, np.generic) else value for name, value in inputs.items()}
    # A function of the seed may refill one array each time that it is called.
    return {name: value.copy() if isinstance(value, np.ndarray) else value for name, value in split(plain).items()}


def _is_returned(name: str) -> bool:
    return _covers("return", name)


def _covers(name: str, leaf: str) -> bool:
    return leaf == name or leaf.startswith(f"{name}[")


def _traits(name: str, host: Sequence[str]) -> frozenset[Trait]:
    return frozenset({Trait.HOST} if any(_covers(wanted, name) for wanted in host) else ())
