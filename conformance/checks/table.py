"""Every check, by name. Each gives one finding for each tensor and rank."""

from collections.abc import Callable, Collection, Iterable

from conformance.checks.agreement import check_agreement
from conformance.checks.finding import Evidence, Finding, which_call
from conformance.checks.memory import check_guards, check_read_only
from conformance.checks.values import check_values
from conformance.model.result import AGREEMENT, GUARDS, READONLY, VALUES

CHECKS: dict[str, Callable[[Evidence], Iterable[Finding]]] = {
    VALUES: check_values,
    READONLY: check_read_only,
    GUARDS: check_guards,
    AGREEMENT: check_agreement,
}


def run_checks(evidence: Evidence, skipped: Collection[str]) -> list[Finding]:
    findings = [finding for name, check in CHECKS.items() if name not in skipped for finding in check(evidence)]
    findings = [_with_note(evidence, finding) if finding.status == "fail" else finding for finding in findings]
    if (breakdown := evidence.outcome.breakdown) is None:
        return findings
    call = evidence.outcome.finished_calls
    message = breakdown.message + which_call(evidence.trial, min(call, len(evidence.trial.calls) - 1))
    broken = Finding(breakdown.check, "fail", rank=breakdown.rank, message=message, call=call)
    # An unfinished sequence passes nothing.
    return [broken, *(finding for finding in findings if finding.status == "fail")]


def _with_note(evidence: Evidence, failure: Finding) -> Finding:
    note = evidence.outcome.observations[failure.rank][failure.call].notes.get(failure.output or "")
    return failure._replace(message=f"{failure.message}\n{note}") if note else failure
