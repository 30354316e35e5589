"""What to say beyond the failure itself: how bad it gets, and which setting would excuse it."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from conformance.cases.probing import kind_of
from conformance.judge.checks.finding import Finding
from conformance.session.planning.subject import Subject
from conformance.session.runner.failures.causes import Failure
from conformance.session.runner.session import Session
from conformance.session.runner.steps import Front, front_of
from conformance.spec.case import EXTREME, GIANT, OFFSET, STRIDED
from conformance.spec.comparisons import Allowance
from conformance.spec.dtypes import FLOAT64, float_format, is_float
from conformance.spec.errors import DeviceLost, Unavailable, UsageError
from conformance.spec.result import BREAKDOWNS, READONLY, VALUES

# We suggest a `floor` only for errors within this many ulps of 1.
_FLOOR_IN_ULPS = 4
_SHORTEST_NARROW_SUM = 16


def worst_case(group: Sequence[Failure], shown: Finding) -> str | None:
    """Name the worst case, if it is over twice as bad as the one shown. A shrunk case often fails only just."""
    worst = max(group, key=_share)
    if shown.share is None or not _share(worst) > 2 * shown.share:
        return None
    return f"The worst case is {worst.case.id}, at {_share(worst):.3g} times the limit."


def remedies(
    session: Session, subject: Subject, group: Sequence[Failure], shown: Finding, all_cases_ran: bool
) -> Iterator[str]:
    # A step has its own remedy.
    all_cases_ran &= subject.op.around is None
    if all_cases_ran and all(EXTREME in failure.case.tags for failure in group):
        limits = f'limits=Limits(reason, without=["{EXTREME}"])'
        yield f"Only cases with huge values fail. If the kernel never gets those, give its implementation {limits}."
    layouts = sorted({kind_of(failure.case) or "" for failure in group})
    if all_cases_ran and set(layouts) <= {STRIDED, OFFSET} - set(subject.op.tags):
        yield (
            f"Only {' and '.join(layouts)} tensors fail. Make the kernel take them, or raise an exception on them. "
            f"If it never gets them, give its implementation limits=Limits(reason, without={json.dumps(layouts)})."
        )
    example = subject.op.examples.get(group[0].case.id)
    was_on_host = example and example.captured and example.captured.was_on_host
    if shown.check in BREAKDOWNS and was_on_host and not subject.target.is_host:
        yield "It was captured on the CPU, so every tensor was moved. If some belong on the host, capture on a device."
    if shown.check == READONLY and front_of(subject.op) is Front.CHECK:
        names = list(dict.fromkeys(each.result.output for each in group if each.result.check == READONLY))
        yield f"If the kernel may leave anything there, as in a workspace, pass scratch={json.dumps(names)}."
    if shown.check != VALUES or shown.output is None or shown.stage or subject.op.capture:
        return
    for keyword, allowance in _allowances(shown, max(failure.case.work for failure in group)):
        if _excuses(session, subject, group, shown.output, allowance):
            setting = f'allowance={{"{shown.output}": Allowance({keyword})}}'
            where = "pass" if subject.op.examples else "give the op or the implementation"
            yield f"It passes with {allowance}. If that is intended, {where} {setting}."
            return


def _allowances(shown: Finding, most_work: int) -> Iterator[tuple[str, Allowance]]:
    actual, verdict = shown.actual, shown.verdict
    if actual is None or verdict is None or verdict.limit is None or not is_float(actual.dtype):
        return
    assert verdict.shares is not None and verdict.expected is not None
    with np.errstate(invalid="ignore"):
        errors = np.abs(actual.astype(FLOAT64) - verdict.expected.astype(FLOAT64))[verdict.shares > 1]
    floor = 10.0 ** math.ceil(math.log10(_FLOOR_IN_ULPS * 2.0 ** -float_format(actual.dtype).mantissa_bits))
    if errors.max() <= floor:
        yield f"floor={floor:g}", Allowance(floor=floor)
    if most_work >= _SHORTEST_NARROW_SUM:
        yield "narrow_accumulator=True", Allowance(narrow_accumulator=True)


def _excuses(session: Session, subject: Subject, group: Sequence[Failure], output: str, allowance: Allowance) -> bool:
    """Return whether the output passes with the allowance, in the smallest, the worst and the largest failing case."""
    own = subject.implementation.allowance
    allowed = {**own, output: own.get(output, Allowance()) | allowance}
    lenient = replace(subject, implementation=replace(subject.implementation, allowance=allowed))
    failures = [failure for failure in group if failure.result.output == output and GIANT not in failure.case.tags]
    if not failures:
        return False
    tried = (failures[0], max(failures, key=_share), max(failures, key=lambda failure: failure.case.work))
    try:
        for case in {failure.case.id: failure.case for failure in tried}.values():
            findings = session.judge(lenient, session.trials.of(subject, case)).findings
            if any(each.status == "fail" and each.output in (output, None) for each in findings):
                return False
    except (Unavailable, UsageError, DeviceLost):
        return False
    return True


def _share(failure: Failure) -> float:
    return failure.result.error_share or 0.0
