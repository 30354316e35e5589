"""From findings to results, with the words that a reader needs."""

import math
from dataclasses import dataclass

from conformance.backends.precision import advice
from conformance.checks.finding import Doubt, Finding
from conformance.comparison.precision import TF32_SIZE, has_size_of_tf32
from conformance.model.result import VALUES, WEAK_EVIDENCE, Result
from conformance.planning.request import Request
from conformance.planning.subject import Subject
from conformance.planning.trial import Trial
from conformance.runner.varying.trials import origin_of


@dataclass(frozen=True)
class Judgement:
    findings: list[Finding]
    expected_from: str


def labelled(request: Request, subject: Subject, trial: Trial, judgement: Judgement, seconds: float) -> list[Result]:
    has_failure = any(finding.status == "fail" for finding in judgement.findings)
    command = request.rerun_command(subject, trial.case) if has_failure else None
    return [
        Result(
            *subject.key,
            case=trial.case.id,
            check=finding.check,
            status=finding.status,
            output=finding.output,
            message=message_of(request, subject, finding),
            rank=finding.rank if subject.op.has_ranks else None,
            stage=finding.stage,
            reference=finding.source or judgement.expected_from,
            digest=trial.digest,
            error_share=_storable(finding.share),
            command=command if finding.status == "fail" else None,
            duration=round(seconds, 4),
            reduced_precision=finding.reduced_precision or None,
            origin=origin_of(subject.op, trial.case) if finding.status == "fail" else None,
        )
        for finding in judgement.findings
    ]


def message_of(request: Request, subject: Subject, finding: Finding) -> str | None:
    lines, name = [finding.message], finding.output or ""
    if finding.doubt is Doubt.WEAK:
        lines.append(f"{WEAK_EVIDENCE}: {name} {Doubt.WEAK.value}.")
    if _looks_like_tf32(finding):
        lines.append(f"{TF32_SIZE} {advice(subject.target, finding.reduced_precision)}")
    if finding.source:
        lines.append(f"Compared with {finding.source}, as the op gives no truth in float64.")
    if finding.check == VALUES and finding.stage is None:
        if tolerance := subject.tolerances.get(name):
            lines.append(f"Judged by the implementation's own tolerance: {tolerance}.")
        elif words := str(subject.op.allowance_for(name, subject.allowances)):
            lines.append(f"The limit of {name} allows for {words}.")
    return portable(request, "\n".join(filter(None, lines))) or None


def portable(request: Request, message: str) -> str:
    """Tracebacks name the project's files as any checkout would."""
    project = request.project
    return message if project == project.parent else message.replace(f"{project}/", "")


def _looks_like_tf32(finding: Finding) -> bool:
    if finding.check != VALUES or finding.actual is None or finding.verdict is None:
        return False
    return has_size_of_tf32(finding.actual, finding.verdict)


def _storable(share: float | None) -> float | None:
    return round(share, 4) if share is not None and math.isfinite(share) else None
