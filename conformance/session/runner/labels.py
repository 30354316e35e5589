"""From findings to results, with the words that a reader needs."""

import math
import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from conformance.backends.precision import advice, may_reduce_precision
from conformance.cases.probing import kind_of
from conformance.judge.checks.finding import Finding, NotCompared
from conformance.session.planning.request import Request
from conformance.session.planning.subject import CAPTURED_OUTPUTS, Subject
from conformance.session.planning.trial import Trial
from conformance.session.runner.vetted_trials import origin_of
from conformance.spec.case import FROM_SOURCE, VARIANT, Case
from conformance.spec.kind import Kind
from conformance.spec.op import Op
from conformance.spec.result import VALUES, Result
from conformance.spec.target import Target

_LONGEST_REFUSAL = 160
_CONTRADICTS_CAPTURE = (
    "The expected values are those that the program's own call gave. The reference does not give them either.\n"
    "If the op was changed on purpose, or was wrong in that run, capture it again. "
    "A replay does not have the variables that the program set in its modules."
)


@dataclass(frozen=True)
class Judgement:
    findings: list[Finding]
    expected_from: str
    seconds: Sequence[float] = ()  # of each timed call
    was_interpreted: bool = False


def labelled(request: Request, subject: Subject, trial: Trial, judgement: Judgement, seconds: float) -> list[Result]:
    has_failure = any(finding.status == "fail" for finding in judgement.findings)
    command = request.rerun_command(subject, trial.case) if has_failure else None
    captured = subject.op.captured_as(trial.case)
    return [
        Result(
            *subject.key,
            case=trial.case.id,
            check=finding.check,
            status=finding.status,
            output=finding.output,
            message=message_of(request, subject, trial.case, finding),
            rank=finding.rank if subject.op.has_ranks else None,
            stage=finding.stage,
            reference=CAPTURED_OUTPUTS if finding.contradicts_capture else finding.source or judgement.expected_from,
            digest=trial.digest,
            error_share=_storable(finding.share),
            command=command if finding.status == "fail" else None,
            duration=round(seconds, 4),
            reduced_precision=finding.reduced_precision or None,
            origin=origin_of(subject.op, trial.case) if finding.status == "fail" else None,
            kind=(kind := _kind_of(subject, finding)) and kind.value,
            error_type=finding.error_type,
            is_transient=FROM_SOURCE in trial.case.tags or subject.op.capture is not None or None,
            position=captured.position if captured and finding.status == "fail" else None,
            call=captured.number if captured and finding.status == "fail" else None,
        )
        for finding in judgement.findings
    ]


def message_of(request: Request, subject: Subject, case: Case, finding: Finding) -> str | None:
    lines, name = [finding.message], finding.output or ""
    if finding.status == "fail" and (captured := subject.op.captured_as(case)) and captured.number:
        lines.append(f"This is {captured.number}.")
    if finding.kind is Kind.REFUSED:
        lines.append(_refusal(subject.op, case, finding))
    if finding.kind is Kind.WEAK:
        lines.append(f"Weak evidence: {name} {NotCompared.WEAK.value}.")
    if finding.contradicts_capture:
        lines.append(_CONTRADICTS_CAPTURE)
    if _kind_of(subject, finding) is Kind.TF32 and finding.check == VALUES:
        lines.append(tf32_hint(subject.target, finding.reduced_precision))
    if finding.source:
        lines.append(f"Compared with {finding.source}, as no run on the CPU gives a truth in float64.")
    if finding.check == VALUES and finding.stage is None:
        if tolerance := subject.tolerances.get(name):
            lines.append(f"Judged by the implementation's own tolerance: {tolerance}.")
        elif words := str(subject.op.allowance_for(name, subject.allowances)):
            lines.append(f"The limit of {name} allows for {words}.")
    return portable(request, "\n".join(filter(None, lines))) or None


def portable(request: Request, message: str) -> str:
    """Remove the project's folder from the paths in a message, so that tracebacks read the same in any checkout."""
    project = request.project
    return message if project == project.parent else message.replace(f"{project}/", "")


def tf32_hint(target: Target, switches: Sequence[str]) -> str:
    return f"The errors are of the size that TF32 gives. {advice(target, tuple(switches))}"


def _kind_of(subject: Subject, finding: Finding) -> Kind | None:
    is_impossible = finding.kind is Kind.TF32 and not may_reduce_precision(subject.target, finding.reduced_precision)
    return Kind.VALUE if is_impossible else finding.kind


def _refusal(op: Op, case: Case, finding: Finding) -> str:
    """Return the note for an input that the kernel refused.

    Reports count equal notes together, so the sizes in an error's own words are left out.
    """
    # With a further step, that step may be what it refuses.
    if kind_of(case) and (op.around is None or case.id == case.params[VARIANT]):
        return f"it refuses {kind_of(case)} inputs with {finding.error_type}"
    words = re.sub(
        r"(?i)(?<!float)(?<!int)(?<!\d)\d+", "#", f"{finding.error_type}: {finding.error_text}".removesuffix(": ")
    )
    return f"it refuses varied inputs with {textwrap.shorten(words, _LONGEST_REFUSAL, placeholder=' ...')}"


def _storable(share: float | None) -> float | None:
    return round(share, 4) if share is not None and math.isfinite(share) else None
