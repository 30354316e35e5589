"""Learning an op from its example calls and from its reference."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from conformance.declaration.example_integers import with_least_lengths
from conformance.declaration.example_sizes import sized, with_sizes_from_data
from conformance.declaration.example_values import with_values
from conformance.declaration.inference import with_pattern
from conformance.inputs.varied_plan import choices_of
from conformance.model.argument import Argument, Role
from conformance.model.call import Arguments
from conformance.model.dtypes import FLOAT32, FLOAT64, DType, is_float
from conformance.model.errors import UsageError
from conformance.model.memory import SHARED_MEMORY
from conformance.model.op import Op
from conformance.model.placeholders import PAIRS
from conformance.oracles.vetting import Query, Veto
from conformance.runner.varying.learned_integers import with_learned_integers
from conformance.runner.varying.learned_sizes import with_learned_sizes
from conformance.runner.varying.referee import Referee


def with_what_the_reference_shows(referee: Referee) -> Op:
    """The outputs are what the reference changes and returns. Where it is a function, the kernel has no say."""
    op = _with_returns_of_the_reference(referee) if referee.op.has_reference else referee.op
    queries = [
        Query(example.read(), op.shown.returned_dtypes.get(name, {}), is_quick=True)
        for name, example in op.examples.items()
    ]
    answers = referee.ask(queries)
    changed = {name for answer in answers for name in answer.dtypes}
    tensors = {name: value for name, value in queries[0].arguments.items() if isinstance(value, np.ndarray)}
    candidates = [name for name, array in tensors.items() if name in changed or is_float(array.dtype)]
    query = replace(queries[0], may_be_overwritten=candidates, is_quick=False, may_be_unsteady=referee.is_kernel)
    (first,) = referee.ask([query])
    # An output may hold its right values already. Other integers may break the reference, so they are tried apart.
    others = [name for name in tensors if name not in candidates]
    overwritten = first.overwritten | referee.ask([replace(query, may_be_overwritten=others)])[0].overwritten
    if op.has_reference:
        roles = {each.name: Role.IN_OUT if each.name in changed else Role.IN for each in op.tensors}
        op = replace(op, arguments=tuple(replace(each, role=roles.get(each.name, each.role)) for each in op.arguments))
    shown = replace(
        op.shown,
        overwritten=tuple(name for name in tensors if name in overwritten),
        not_finite=frozenset(name for answer in answers for name in answer.not_finite),
        unsteady=frozenset(first.unsteady),
        seconds=max(answer.seconds for answer in answers),
    )
    return replace(op, shown=shown)


def with_floats_that_it_takes(op: Op, referee_of: Callable[[Op], Referee]) -> Op:
    """A reference function gets float64 if it can. One that holds weights of its own may take only their dtype."""
    for widest in (FLOAT64, FLOAT32, None):
        referee = referee_of(replace(op, widest_float=widest))
        answers = referee.ask([Query(example.read(), is_quick=True) for example in op.examples.values()])
        vetoed = [(name, answer) for name, answer in zip(op.examples, answers, strict=True) if answer.veto]
        if not vetoed:
            return referee.op
        name, answer = vetoed[0]
        if answer.veto is not Veto.RAISES:
            break
    assert answer.veto is not None
    raise UsageError(f"on {name}, the reference {f'raised {answer.error}' if answer.error else answer.veto.value}")


def _with_returns_of_the_reference(referee: Referee) -> Op:
    """Each result has the dtype that the reference gives it from the example's own dtypes."""
    op, dtypes = referee.op, {}
    for name, example in op.examples.items():
        arguments, of_kernel = example.read(), op.shown.returned_dtypes.get(name, {})
        floats = [each.dtype for each in arguments.values() if isinstance(each, np.ndarray) and is_float(each.dtype)]
        (native,), widened = referee.ask([Query(arguments, is_quick=True, is_native=True)]), referee.run(arguments)
        wanted = {
            result: native.dtypes.get(result, floats[0] if floats and dtype == op.widest_float else dtype)
            for result, dtype in widened.dtypes.items()
            if result not in arguments
        }
        # A float result may also have the dtype of a float input, and Python's own number has none.
        for result in wanted.keys() & of_kernel.keys():
            own, is_alike = of_kernel[result], _kind(of_kernel[result]) == _kind(wanted[result])
            if is_alike and (own in floats or result in widened.numbers):
                wanted[result] = own
        dtypes[name] = wanted
    missing = dict.fromkeys(result for each in dtypes.values() for result in each if result not in op.named)
    returns = (*op.returns, *(Argument(result, Role.RETURNED) for result in missing))
    return replace(op, returns=returns, shown=replace(op.shown, returned_dtypes=dtypes))


def _kind(dtype: DType) -> tuple[bool, bool]:
    return is_float(dtype), dtype.kind == "b"


def with_plain_scalars(arguments: Arguments) -> Arguments:
    return {name: value.item() if isinstance(value, np.generic) else value for name, value in arguments.items()}


def with_varied_cases(referee: Referee, keep: Sequence[str]) -> Op:
    """Examples of another form than the first run only as they are."""
    examples = {name: each.read() for name, each in referee.op.examples.items()}
    first = next(iter(examples.values()))
    alike = {name: with_plain_scalars(each) for name, each in examples.items() if _form(each) == _form(first)}
    # Windows have fixed places in their memory, and a complex number has two parts.
    keep = [*keep, *(name for name in first if name.startswith(f"{SHARED_MEMORY}["))]
    keep += [f"{name}.shape[-1]" for name in first if name.endswith(PAIRS)]
    scalars = {name: type(value) for name, value in first.items() if isinstance(value, np.generic)}
    pattern = replace(sized(list(alike.values()), keep), example_ids=list(alike), numpy_scalars=scalars)
    pattern = with_sizes_from_data(pattern)
    pattern = with_values(pattern)
    pattern = with_learned_integers(referee, pattern)
    pattern = with_learned_sizes(referee, pattern)
    pattern = with_least_lengths(pattern)
    return with_pattern(referee.op, pattern, choices_of(pattern))


def _form(arguments: Arguments) -> dict[str, object]:
    def kind(value: Any) -> object:
        if isinstance(value, np.ndarray):
            return value.ndim, value.dtype.kind in "iu", value.dtype == bool
        return type(value)

    return {name: kind(value) for name, value in arguments.items()}
