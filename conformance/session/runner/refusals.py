"""The ways in which a kernel may decline an input that its op does not promise."""

from collections.abc import Sequence

from conformance.judge.checks.finding import Finding
from conformance.spec.kind import Kind
from conformance.spec.op import Op
from conformance.spec.result import AVAILABLE


def with_refusals(op: Op, findings: Sequence[Finding]) -> list[Finding]:
    """A kernel refuses by raising on purpose. One that is written for a single dtype also does so by returning it."""
    findings = [_refusal(each.error_type, each.error_text) if each.is_on_purpose else each for each in findings]
    kept = next((each for each in findings if _has_its_usual_dtype(op, each)), None)
    if kept is None:
        return findings
    failures = [each for each in findings if each.status == "fail" and not _has_its_usual_dtype(op, each)]
    return [_refusal(None, f"a result that stays {op.shown.usual_dtypes[kept.output or '']}"), *failures]


def _has_its_usual_dtype(op: Op, finding: Finding) -> bool:
    usual = op.shown.usual_dtypes.get(finding.output or "")
    is_dtype = finding.kind is Kind.DTYPE and usual is not None
    return is_dtype and finding.actual is not None and finding.actual.dtype == usual


def _refusal(error_type: str | None, text: str) -> Finding:
    return Finding(AVAILABLE, "skip", kind=Kind.REFUSED, error_type=error_type, error_text=text)
