"""Did the kernel touch memory where it must not?"""

from collections.abc import Collection, Iterator

from conformance.judge.checks.finding import Evidence, Finding, bit_for_bit, difference
from conformance.spec.argument import Role
from conformance.spec.kind import Kind
from conformance.spec.result import GUARDS, READONLY


def check_read_only(evidence: Evidence) -> Iterator[Finding]:
    trial = evidence.trial
    for tensor in trial.present([each for each in trial.op.tensors if each.role is Role.IN and not each.is_scratch]):
        name = tensor.name
        for rank, seen in evidence.outcome.observations.items():
            call = next((call for call, observation in enumerate(seen) if name in observation.overwritten), None)
            if call is None:
                yield Finding(READONLY, "pass", name, rank)
                continue
            before, after = trial.arguments_for(trial.calls[call], rank)[name], seen[call].overwritten[name]
            heading = f"The kernel changed {name}, which it may only read."
            if trial.op.has_open_signature:
                heading = f"The kernel changed {name}, which the reference leaves as it is."
            yield difference(READONLY, trial.op, tensor, heading, after, bit_for_bit(after, before))._replace(
                rank=rank, call=call
            )


def check_guards(evidence: Evidence) -> Iterator[Finding]:
    calls = [each for seen in evidence.outcome.observations.values() for each in seen]
    others = sorted({name for each in calls for name in (*each.guarded, *each.overruns)})
    for name in dict.fromkeys([*(each.name for each in evidence.trial.present(evidence.trial.op.tensors)), *others]):
        for rank, seen in evidence.outcome.observations.items():
            call = next((call for call, observation in enumerate(seen) if name in observation.overruns), None)
            if call is None:
                yield Finding(GUARDS, "pass", name, rank)
            else:
                yield Finding(GUARDS, "fail", name, rank, seen[call].overruns[name], call=call, kind=Kind.VALUE)


def check_emulated(check: str, skipped: Collection[str], evidence: Evidence) -> Iterator[Finding]:
    """Yield the first fault of each argument or variable, or one pass. With no emulated launch, there is neither."""
    for rank, seen in evidence.outcome.observations.items():
        found: dict[str | None, Finding] = {}
        for call, observation in enumerate(seen):
            for fault in observation.faults or ():
                if fault.check == check and fault.option not in skipped:
                    failure = Finding(check, "fail", fault.name, rank, fault.message, call=call, kind=fault.kind)
                    found.setdefault(fault.name, failure)
        if any(observation.faults is not None for observation in seen):
            yield from found.values() or [Finding(check, "pass", rank=rank)]
