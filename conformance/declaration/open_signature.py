"""An op with an open signature: its arguments are those of some calls, and its outputs what those calls changed."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from conformance.declaration.given_calls import GivenCalls
from conformance.spec.argument import Argument, Role, Trait
from conformance.spec.call import Observation
from conformance.spec.errors import unknown_name
from conformance.spec.leaves import covers
from conformance.spec.op import Op, Shown


def op_with_unknown_outputs(name: str, given: GivenCalls, host: Sequence[str], scratch: Sequence[str]) -> Op:
    """Return an op with the arguments of the given calls.

    Every tensor counts as read-only, so that a call shows which of them it changes.
    """
    calls = [example.read() for example in given.examples.values()]
    names = dict.fromkeys(each for arguments in calls for each in arguments)
    tensors = [each for each in names if any(isinstance(call.get(each), np.ndarray) for call in calls)]
    for wanted in host:
        if not covers("return", wanted) and not any(covers(wanted, each) for each in names):
            raise unknown_name("host tensor", wanted, tensors)
    for wanted in scratch:
        if not any(covers(wanted, each) for each in tensors):
            raise unknown_name("scratch tensor", wanted, tensors)
    on_host = [each for example in given.examples.values() for each in example.setup.on_host]
    way = Trait.POSITIONAL if given.are_positional else Trait.KEYWORD
    arguments = [
        Argument(each, Role.IN if each in tensors else Role.SCALAR, traits=_traits(each, on_host, scratch) | {way})
        for each in names
    ]
    return Op(name, tuple(arguments), has_open_signature=True, examples=given.examples)


def with_observed_outputs(op: Op, observations: Sequence[Observation], host: Sequence[str]) -> Op:
    """Return the op with, as its outputs, whatever any of the calls mutated or returned."""
    mutated = {name for observation in observations for name in observation.overwritten}
    arguments = [replace(each, role=Role.IN_OUT) if each.name in mutated else each for each in op.arguments]
    returns = []
    for name in dict.fromkeys(name for observation in observations for name in observation.outputs):
        aliases = {observation.aliases.get(name) for observation in observations}
        alias_of = aliases.pop() if len(aliases) == 1 else None
        returns.append(Argument(name, Role.RETURNED, traits=_traits(name, host), alias_of=alias_of))
    dtypes = [{name: x.dtype for name, x in each.outputs.items() if name not in each.numbers} for each in observations]
    shown = Shown(returned_dtypes=dict(zip(op.examples, dtypes, strict=False)))
    return replace(op, arguments=tuple(arguments), returns=tuple(returns), shown=shown)


def with_gradients_of(op: Op, tracked: Iterable[str], float_results: Sequence[str]) -> Op:
    """Each tracked tensor `x` gets the result `x.grad`. Each float result gets an upstream gradient as an input."""
    returned = [Argument(f"{name}.grad", Role.RETURNED, gradient_of=name) for name in dict.fromkeys(tracked)]
    upstream = [Argument(f"{name}.grad", Role.IN, gradient_of=name) for name in float_results]
    if not (returned and upstream):
        return op
    return replace(op, arguments=(*op.arguments, *upstream), returns=(*op.returns, *returned))


def _traits(name: str, host: Sequence[str], scratch: Sequence[str] = ()) -> frozenset[Trait]:
    owners = {Trait.HOST: host, Trait.SCRATCH: scratch}
    return frozenset(trait for trait, names in owners.items() if any(covers(each, name) for each in names))
