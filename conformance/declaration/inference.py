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
from conformance.model.example import Example
from conformance.model.leaves import covers, flatten, is_leaf_name, rebuilt, split
from conformance.model.op import Op, Shown
from conformance.model.pattern import Pattern

Inputs = Mapping[str, Any] | Sequence[Mapping[str, Any]] | Callable[[int], Mapping[str, Any]]
#: Gives a framework's tensor as an array, and anything else as it is.
AsArray = Callable[[Any], Any]

_SEEDS = range(8)


def examples_from(inputs: Inputs, as_array: AsArray) -> dict[str, Arguments]:
    """By case id."""
    if callable(inputs):
        # A function of the seed may refill one array each time that it is called, so each call is copied at once.
        given = {f"seed={seed}": _validated(inputs(seed), as_array) for seed in _SEEDS}
    elif isinstance(inputs, list | tuple) and inputs:
        given = {f"example={number}": _validated(each, as_array) for number, each in enumerate(inputs)}
    else:
        given = {"example": _validated(inputs, as_array)}
    names = [[name for name in arguments if not is_leaf_name(name)] for arguments in given.values()]
    if any(set(each) != set(names[0]) for each in names):
        raise UsageError("the inputs must have the same names in every example; give None for one that is left out")
    return given


def op_with_unknown_outputs(name: str, examples: Mapping[str, Arguments], host: Sequence[str]) -> Op:
    """Every tensor counts as read-only, so that a call shows which of them it changes."""
    names = dict.fromkeys(each for arguments in examples.values() for each in arguments)
    tensors = [each for each in names if any(isinstance(call.get(each), np.ndarray) for call in examples.values())]
    for wanted in host:
        if not _is_returned(wanted) and not any(covers(wanted, tensor) for tensor in tensors):
            raise unknown_name("host tensor", wanted, tensors)
    arguments = [
        Argument(each, Role.IN if each in tensors else Role.SCALAR, traits=_traits(each, host)) for each in names
    ]
    return Op(
        name, tuple(arguments), is_inferred=True, examples={key: Example.of(each) for key, each in examples.items()}
    )


def with_observed_outputs(op: Op, observations: Sequence[Observation], host: Sequence[str]) -> Op:
    """The outputs are whatever any of the calls mutated or returned."""
    mutated = {name for observation in observations for name in observation.overwritten}
    arguments = [replace(each, role=Role.IN_OUT) if each.name in mutated else each for each in op.arguments]
    returns = []
    for name in dict.fromkeys(name for observation in observations for name in observation.outputs):
        aliases = {observation.aliases.get(name) for observation in observations}
        alias_of = aliases.pop() if len(aliases) == 1 else None
        returns.append(Argument(name, Role.RETURNED, traits=_traits(name, host), alias_of=alias_of))
    dtypes = [{name: array.dtype for name, array in each.outputs.items()} for each in observations]
    shown = Shown(returned_dtypes=dict(zip(op.examples, dtypes, strict=False)))
    return replace(op, arguments=tuple(arguments), returns=tuple(returns), shown=shown)


def with_pattern(op: Op, pattern: Pattern, choices: Mapping[str, Sequence[Any]]) -> Op:
    """It then has sizes, shapes and choices, from which its cases are planned like any op's."""
    example, arguments = pattern.examples[0], []
    for each in op.arguments:
        if each.name in pattern.axes:
            axes = zip(pattern.axes[each.name], example[each.name].shape, strict=True)
            is_varied = each.name not in pattern.floats or not pattern.floats[each.name].is_special
            dtypes = (example[each.name].dtype,) if is_varied and each.name not in pattern.kept else ()
            each = replace(each, shape=tuple(size or str(length) for size, length in axes), dtypes=dtypes)
        arguments.append(each)
    return replace(
        op,
        arguments=tuple(arguments),
        sizes=pattern.sizes,
        derived=pattern.derived,
        measured=pattern.measured,
        choices=choices,
        work=" + ".join(f"{size} * {size}" for size in pattern.quadratic) or None,
        pattern=pattern,
    )


def _validated(inputs: Any, as_array: AsArray) -> Arguments:
    if not isinstance(inputs, Mapping):
        raise UsageError(f"inputs must map argument names to values, and is {type(inputs).__name__}")
    arguments = {}
    for name, argument in inputs.items():
        arrays = {}
        for path, given in flatten(name, argument).items():
            value = as_array(given)
            if any(isinstance(field, np.ndarray) for field in getattr(value, "__dict__", {}).values()):
                warnings.warn(f"the arrays inside the object {path} are neither placed nor compared", stacklevel=2)
            is_numpy = isinstance(value, np.ndarray | np.generic)
            if hasattr(value, "shape") and not (is_numpy and is_supported(value.dtype)):
                raise UsageError(f"the input {path} must be a tensor of booleans, integers or floats")
            if isinstance(value, np.ndarray):
                arrays[path] = value.copy()
        arguments[name] = argument.item() if isinstance(argument, np.generic) else rebuilt(name, argument, arrays)
    return split(arguments)


def _is_returned(name: str) -> bool:
    return covers("return", name)


def _traits(name: str, host: Sequence[str]) -> frozenset[Trait]:
    return frozenset({Trait.HOST} if any(covers(wanted, name) for wanted in host) else ())
