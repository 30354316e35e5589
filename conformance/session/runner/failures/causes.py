"""Grouping failures, so that one bug is one message."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from conformance.cases.probing import kind_of
from conformance.judge.checks.finding import Finding
from conformance.session.runner.failures.separation import what_tells_apart
from conformance.spec.case import Case
from conformance.spec.kind import Kind
from conformance.spec.op import Op
from conformance.spec.result import BOUNDS, RACES, REPEAT, VALUES, Result


@dataclass(frozen=True)
class Failure:
    result: Result
    case: Case
    position: int  # among its case's results


class Symptom(NamedTuple):
    """What stays the same about a failure as its case changes."""

    stage: str | None
    check: str
    kind: Kind
    error_type: str | None


def symptom(failure: Result | Finding) -> Symptom:
    # One fault may give NaN in some cases, and small errors in others.
    kind = Kind.VALUE if failure.kind in (Kind.NOT_FINITE, Kind.TF32) else Kind(failure.kind)
    return Symptom(failure.stage, VALUES if failure.check == REPEAT else failure.check, kind, failure.error_type)


def group_by_cause(op: Op, failures: Sequence[Failure]) -> list[list[Failure]]:
    """Group one subject's failures. Each group starts with the failure that should stand for it."""
    by_output: dict[tuple[object, str | None], list[Failure]] = {}
    for failure in failures:
        by_output.setdefault((symptom(failure.result), failure.result.output), []).append(failure)
    groups: list[_Group] = []
    for (kind, _), members in sorted(by_output.items(), key=lambda item: -len(item[1])):
        cases = {failure.case.id: failure.case for failure in members}
        # Each of the emulator's findings has a line of its own to show.
        others = [] if members[0].result.check in (BOUNDS, RACES) else groups
        if group := next((each for each in others if each.kind == kind and _go_together(op, each.cases, cases)), None):
            group.failures += members
        else:
            groups.append(_Group(kind, cases, sorted(members, key=_standing)))
    # The first of a program's calls that goes wrong stands for the rest, whichever output shows it.
    return [sorted(group.failures, key=lambda each: each.result.order) for group in groups]


def _standing(failure: Failure) -> tuple[bool, int]:
    """Return a sort key for the failure that stands for the rest: the smallest case first, and a probe last."""
    return kind_of(failure.case) is not None, failure.case.work


@dataclass
class _Group:
    kind: object
    cases: dict[str, Case]  # of its first output
    failures: list[Failure]


def _go_together(op: Op, more: Mapping[str, Case], fewer: Mapping[str, Case]) -> bool:
    """Return whether two outputs fail for one cause.

    They do if most cases in which one fails also fail the other, and no parameter tells the rest apart.
    """
    if 2 * len(more.keys() & fewer.keys()) <= len(fewer):
        return False
    return not what_tells_apart(op, list(fewer.values()), [case for name, case in more.items() if name not in fewer])
