"""What example calls leave untested, when nothing varies them."""

from collections.abc import Iterator, Sequence

from conformance.spec.call import Outcome
from conformance.spec.dtypes import same_bits
from conformance.spec.leaves import covers
from conformance.spec.op import Op

_REMEDY = "add an example, or pass vary=True"


def weak_examples(op: Op, outcome: Outcome, marked_as_mutated: Sequence[str]) -> Iterator[str]:
    """Yield a warning for each output that the examples test too weakly. `outcome` has one call for each example."""
    calls = [
        {**example.read(), **seen.overwritten, **seen.outputs}
        for example, seen in zip(op.examples.values(), outcome.observations[0], strict=True)
    ]
    changed = {name for seen in outcome.observations[0] for name in seen.overwritten}
    for name in marked_as_mutated:
        if any(covers(name, each.name) for each in op.tensors) and not any(covers(name, each) for each in changed):
            yield f"no example changes {name}, although the signature of {op.name} marks it as mutated; {_REMEDY}"
    for output in (output for output in op.outputs if output.alias_of is None):
        arrays = [call[output.name] for call in calls if hasattr(call.get(output.name), "dtype")]
        if len(arrays) > 1 and all(same_bits(array, arrays[0]) for array in arrays):
            yield f"{output.name} is the same in every call of {op.name}, so a constant would pass; {_REMEDY}"


def only_a_status(op: Op, outcome: Outcome) -> str | None:
    """Return a warning if the op's only output is a scalar 0.

    A kernel that writes its results where we cannot see them would pass on its status alone.
    """
    results = [array for seen in outcome.observations[0] for array in seen.outputs.values()]
    if len(op.outputs) == 1 and results and not any(array.ndim or array.any() for array in results):
        return f"{op.name} only returns 0, which may be a status and no result; {_REMEDY}"
    return None
