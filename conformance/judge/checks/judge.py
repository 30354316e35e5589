"""From what a sequence of calls gave to its findings. A run and an audit both judge by this."""

from collections.abc import Callable, Collection, Iterable
from functools import partial

from conformance.judge.checks.agreement import check_agreement
from conformance.judge.checks.finding import Evidence, Finding, which_call
from conformance.judge.checks.memory import check_emulated, check_guards, check_read_only
from conformance.judge.checks.values import check_values
from conformance.judge.oracles.choice import first_effort
from conformance.judge.oracles.effort import Effort, are_clear_passes, are_near_misses
from conformance.judge.oracles.kinds import Oracle
from conformance.session.planning.trial import Trial
from conformance.spec.call import Outcome
from conformance.spec.kind import Basis
from conformance.spec.result import AGREEMENT, BOUNDS, GUARDS, RACES, READONLY, REPEAT, VALUES

# Each gives one finding for each tensor and rank.
_CHECKS: dict[str, Callable[[Evidence], Iterable[Finding]]] = {
    VALUES: check_values,
    READONLY: check_read_only,
    GUARDS: check_guards,
    AGREEMENT: check_agreement,
}


def judge(trial: Trial, outcome: Outcome, oracle: Oracle, skipped: Collection[str] = ()) -> list[Finding]:
    """Put every check to the outcome. Limits are calibrated only as far as the verdict needs."""

    def findings_by(oracle: Oracle) -> list[Finding]:
        expectations = oracle.expectations(outcome) if outcome.finished_calls and VALUES not in skipped else []
        return _run_checks(Evidence(trial, outcome, expectations), skipped)

    found = findings_by(oracle)
    if first_effort(trial.op) is Effort.ONE_RUN and not _values_clearly_pass(found):
        found = findings_by(oracle.at(Effort.USUAL))
    shares = [each.share for each in found if each.status == "fail"]
    if are_near_misses(shares):
        found = findings_by(oracle.at(Effort.MANY_RUNS))
    if oracle.provenance.basis is Basis.CAPTURED:
        return [each._replace(source=oracle.provenance.name) if each.check == VALUES else each for each in found]
    return found


def _values_clearly_pass(findings: list[Finding]) -> bool:
    of_values = [each for each in findings if each.check in (VALUES, REPEAT)]
    return all(each.status != "fail" for each in of_values) and are_clear_passes(each.share for each in of_values)


def _run_checks(evidence: Evidence, skipped: Collection[str]) -> list[Finding]:
    checks = _CHECKS | {name: partial(check_emulated, name, skipped) for name in (BOUNDS, RACES)}
    findings = [finding for name, check in checks.items() if name not in skipped for finding in check(evidence)]
    findings = [_with_note(evidence, finding) if finding.status == "fail" else finding for finding in findings]
    blind = {
        check: why for seen in evidence.outcome.observations.values() for x in seen for check, why in x.blind.items()
    }
    findings = [
        x._replace(status="skip", message=blind[x.check]) if x.status == "pass" and x.check in blind else x
        for x in findings
    ]
    if (breakdown := evidence.outcome.breakdown) is None:
        return findings
    call = evidence.outcome.finished_calls
    message = breakdown.message + which_call(evidence.trial, min(call, len(evidence.trial.calls) - 1))
    broken = Finding(
        check=breakdown.check,
        status="fail",
        output=breakdown.name,
        rank=breakdown.rank,
        message=message,
        call=call,
        kind=breakdown.kind,
        error_type=breakdown.error_type,
        error_text=breakdown.error_text,
        is_on_purpose=breakdown.is_on_purpose,
    )
    # An unfinished sequence passes nothing.
    return [broken, *(finding for finding in findings if finding.status == "fail")]


def _with_note(evidence: Evidence, failure: Finding) -> Finding:
    note = evidence.outcome.observations[failure.rank][failure.call].notes.get(failure.output or "")
    return failure._replace(message=f"{failure.message}\n{note}") if note else failure
