"""Grouping failures, so that one bug is one message."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from conformance.checks.finding import Finding
from conformance.model.case import Case
from conformance.model.op import Op
from conformance.model.result import CRASH, EXCEPTION, REPEAT, VALUES, Result
from conformance.model.text import first_line
from conformance.runner.failures.separation import what_tells_apart


@dataclass(frozen=True)
class Failure:
    result: Result
    case: Case
    position: int  # among its case's results


def symptom(failure: Result | Finding) -> tuple[str | None, str, str]:
    """What stays the same about a failure as its case changes: the stage, the check, and the kind of trouble.

    The kind is the signal, the type of the error, or the problem with an output's form.
    """
    heading = first_line(failure.message)
    if failure.check in (CRASH, EXCEPTION):
        kind = heading.partition(":")[0]
    else:
        kind = heading.partition(" is ")[0] if heading.startswith(("The shape", "The dtype")) else ""
    return failure.stage, VALUES if failure.check == REPEAT else failure.check, re.sub(r"\d+", "#", kind)


def group_by_cause(op: Op, failures: Sequence[Failure]) -> list[list[Failure]]:
    """Group one subject's failures. Each group starts with the failure that should stand for it."""
    by_output: dict[tuple[object, str | None], list[Failure]] = {}
    for failure in failures:
        by_output.setdefault((symptom(failure.result), failure.result.output), []).append(failure)
    groups: list[_Group] = []
    for (kind, _), members in sorted(by_output.items(), key=lambda item: -len(item[1])):
        cases = {failure.case.id: failure.case for failure in members}
        if group := next((each for each in groups if each.kind == kind and _go_together(op, each.cases, cases)), None):
            group.failures += members
        else:
            groups.append(_Group(kind, cases, sorted(members, key=partial(_standing, op))))
    return [group.failures for group in groups]


def _standing(op: Op, failure: Failure) -> int:
    """The smallest case stands for the rest. Of a program's own calls, the first does."""
    return -1 if op.capture and not op.pattern else failure.case.work


@dataclass
class _Group:
    kind: object
    cases: dict[str, Case]  # of its first output
    failures: list[Failure]


def _go_together(op: Op, more: Mapping[str, Case], fewer: Mapping[str, Case]) -> bool:
    """Most cases in which one output fails also fail the other, and no parameter tells the rest apart."""
    if 2 * len(more.keys() & fewer.keys()) <= len(fewer):
        return False
    return not what_tells_apart(op, list(fewer.values()), [case for name, case in more.items() if name not in fewer])
