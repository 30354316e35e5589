"""Is each returned tensor the caller's own? It may share memory only as the reference's result does."""

from collections.abc import Callable, Collection, Iterator
from functools import cache

from conformance.judge.checks.finding import Finding, which_call
from conformance.session.planning.trial import Trial
from conformance.spec.call import EARLIER_RESULT, Outcome
from conformance.spec.kind import Kind
from conformance.spec.result import VALUES

#: Given a set of inputs, what shares memory in the reference's call. None where that is not known.
SharedByReference = Callable[[int], Collection[tuple[str, str]] | None]
_KEEPS_BUFFERS = "If its callers copy each result, give the kernel as a class whose instance keeps the buffer."


def check_sharing(trial: Trial, outcome: Outcome, shared_by_reference: SharedByReference) -> Iterator[Finding]:
    """Yield a failure for each result that wrongly shares memory. The reference is asked only if one shares any."""
    op, allowed = trial.op, cache(shared_by_reference)
    arguments = {each.name: each for each in op.tensors}

    def problem(name: str, other: str, input_set: int) -> str | None:
        if other == EARLIER_RESULT:
            return f"This call wrote to the {name} that an earlier call returned. {_KEEPS_BUFFERS}"
        if other in arguments and arguments[other].is_output:
            return None
        pairs = allowed(input_set)
        if pairs is None and (op.has_open_signature or other in arguments):
            return None
        holders = dict(pairs or ())
        if {(name, other), (other, name)} & set(pairs or ()) or holders.get(name, 0) == holders.get(other, 1):
            return None
        owner = f"the argument {other}" if other in arguments else other
        return f"{name} shares its memory with {owner}, and must be a tensor of its own."

    for rank, observations in outcome.observations.items():
        failed = set()
        for call, seen in enumerate(observations):
            for name, other in sorted(seen.shares):
                if name not in failed and (words := problem(name, other, trial.calls[call].input_set)):
                    failed.add(name)
                    yield Finding(
                        VALUES, "fail", name, rank, words + which_call(trial, call), call=call, kind=Kind.SHARED
                    )
