"""Learning an op from its example calls and from its reference."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from conformance.declaration.example_integers import with_least_lengths
from conformance.declaration.example_sizes import sized, with_sizes_from_data
from conformance.declaration.example_values import with_values
from conformance.declaration.inference import with_pattern
from conformance.inputs.varied_plan import choices_of
from conformance.model.argument import Role
from conformance.model.call import Arguments
from conformance.model.dtypes import Array
from conformance.model.errors import UsageError
from conformance.model.op import Op
from conformance.oracles.vetting import Query
from conformance.runner.varying.learned_integers import with_learned_integers
from conformance.runner.varying.learned_sizes import with_learned_sizes
from conformance.runner.varying.referee import Referee


def with_what_the_reference_shows(referee: Referee) -> Op:
    """The outputs are what the reference changes. Where it is a function, the kernel's own changes do not count."""
    op = referee.op
    queries = [
        Query(example.read(), op.shown.returned_dtypes.get(name, {}), is_quick=True)
        for name, example in op.examples.items()
    ]
    answers = referee.ask(queries)
    for name, answer in zip(op.examples, answers, strict=True):
        if answer.veto and op.has_reference:
            problem = f"raised {answer.error}" if answer.error else answer.veto
            raise UsageError(f"on {name}, the reference {problem}")
    changed = {name for answer in answers for name in answer.dtypes}
    # A buffer that starts as zeros may be overwritten with zeros.
    tensors = {name: value for name, value in queries[0].arguments.items() if isinstance(value, np.ndarray)}
    candidates = [name for name, array in tensors.items() if name in changed or _is_constant(array)]
    (first,) = referee.ask(
        [replace(queries[0], may_be_overwritten=candidates, is_quick=False, may_be_unsteady=op.capture is not None)]
    )
    if op.has_reference:
        roles = {each.name: Role.IN_OUT if each.name in changed else Role.IN for each in op.tensors}
        op = replace(op, arguments=tuple(replace(each, role=roles.get(each.name, each.role)) for each in op.arguments))
    shown = replace(
        op.shown,
        overwritten=tuple(name for name in candidates if name in first.overwritten),
        not_finite=frozenset(name for answer in answers for name in answer.not_finite),
        unsteady=frozenset(first.unsteady),
        seconds=max(answer.seconds for answer in answers),
    )
    return replace(op, shown=shown)


def with_varied_cases(referee: Referee, keep: Sequence[Any]) -> Op:
    """Examples of another form than the first run only as they are."""
    examples = {name: each.read() for name, each in referee.op.examples.items()}
    first = _form(next(iter(examples.values())))
    alike = {name: each for name, each in examples.items() if _form(each) == first}
    pattern = replace(sized(list(alike.values()), keep), example_ids=list(alike))
    pattern = with_sizes_from_data(pattern)
    pattern = with_values(pattern)
    pattern = with_learned_integers(referee, pattern)
    pattern = with_learned_sizes(referee, pattern)
    pattern = with_least_lengths(pattern)
    return with_pattern(referee.op, pattern, choices_of(pattern))


def _is_constant(array: Array) -> bool:
    return not array.size or bool((array == array.flat[0]).all())


def _form(arguments: Arguments) -> dict[str, object]:
    def kind(value: Any) -> object:
        if isinstance(value, np.ndarray):
            return value.ndim, value.dtype.kind in "iu", value.dtype == bool
        return type(value)

    return {name: kind(value) for name, value in arguments.items()}
