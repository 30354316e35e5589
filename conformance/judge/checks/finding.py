"""What a check is shown, and what it finds."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from conformance.judge.comparison.describe import describe
from conformance.judge.comparison.diagnosis import kind_of_error
from conformance.judge.comparison.elementwise import compare_exactly, compare_form
from conformance.judge.comparison.rules import Expectations
from conformance.judge.comparison.verdict import Verdict
from conformance.session.planning.trial import Trial
from conformance.spec.argument import Argument
from conformance.spec.call import Outcome, Purpose
from conformance.spec.dtypes import Array
from conformance.spec.kind import Kind
from conformance.spec.op import Op


@dataclass(frozen=True)
class Evidence:
    trial: Trial
    outcome: Outcome
    expectations: Sequence[Expectations]  # for each call that finished


class NotCompared(Enum):
    """Why an output that passed shows nothing about the kernel."""

    NOT_FINITE = "is NaN or infinite throughout, on both sides"
    UNCHANGED = "is left unwritten, on both sides"
    ALL_UNSPECIFIED = "is wholly unspecified"
    WEAK = "has a limit so wide that zeros would pass"
    FAINT = "changes by less than its limit, so a kernel that does nothing would pass"
    EMPTY = "is empty"


class Finding(NamedTuple):
    """A result before it is labelled with its subject and case, with what lies behind a failure."""

    check: str
    status: str
    output: str | None = None
    rank: int = 0
    message: str | None = None
    share: float | None = None
    stage: str | None = None
    call: int = 0
    actual: Array | None = None
    verdict: Verdict | None = None
    axes: Sequence[str] | None = None
    doubt: NotCompared | None = None
    reduced_precision: tuple[str, ...] = ()
    source: str | None = None  # of the expected value, where that is not the oracle's usual one
    kind: Kind | None = None
    error_type: str | None = None
    error_text: str = ""
    is_on_purpose: bool = False  # for an exception
    contradicts_capture: bool = False  # it passed against its reference, and fails against the captured outputs


def with_failures(findings: Sequence[Finding], failures: Iterable[Finding]) -> list[Finding]:
    """Return the findings, with each further failure in the place of that output's pass."""
    merged = {(each.check, each.output, each.rank, each.stage): each for each in findings}
    for each in failures:
        key = (each.check, each.output, each.rank, each.stage)
        if key not in merged or merged[key].status != "fail":
            merged[key] = each
    return list(merged.values())


def which_call(trial: Trial, call: int) -> str:
    if (tiling := trial.setup.tiling) and trial.calls[call].purpose is Purpose.GIANT:
        length = f"{tiling.size}={tiling.rows * tiling.repeats:,}"
        if ids := " and ".join(tiling.ids_per_row):
            return f"\nThis was the giant call, with {length}. It has {ids} moved to the last {tiling.rows:,} blocks."
        return f"\nThis was the giant call, which repeats these {tiling.rows:,} rows up to {length}."
    return f"\nThis was call {call + 1} on these shapes, with {trial.calls[call].purpose.value}." if call else ""


def bit_for_bit(actual: Array, other: Array) -> Verdict:
    form = compare_form(actual, other.shape, other.dtype)
    return compare_exactly(actual, other) if form.passed else form


def difference(check: str, op: Op, tensor: Argument, heading: str, actual: Array, verdict: Verdict) -> Finding:
    """Return a failure that describes how a tensor differs. The caller sets its rank and its call."""
    axes = op.shown_axes(tensor)
    details = describe(tensor.name, actual, verdict, axes) or "It wrote NaN over NaN."
    message = f"{heading}\n{details}"
    kind = kind_of_error(actual, verdict)
    return Finding(check, "fail", tensor.name, message=message, actual=actual, verdict=verdict, axes=axes, kind=kind)
