"""Grouping failures, so that one bug is one message."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from conformance.checks.finding import Finding
from conformance.model.case import Case
from conformance.model.result import CRASH, EXCEPTION, REPEAT, VALUES, Result
from conformance.model.text import first_line


@dataclass(frozen=True)
class Failure:
    result: Result
    case: Case
    position: int  # among its case's results


def symptom(failure: Result | Finding) -> tuple[str | None, str, str]:
    """What stays the same about a failure as its case changes: the stage, the check, and the signal or error type."""
    heading = first_line(failure.message).partition(":")[0] if failure.check in (CRASH, EXCEPTION) else ""
    return failure.stage, VALUES if failure.check == REPEAT else failure.check, re.sub(r"\d+", "#", heading)


def group_by_cause(failures: Sequence[Failure]) -> list[list[Failure]]:
    """Group one subject's failures. Each group starts with the failure that should stand for it.

    Outputs go together when most of the cases in which one fails are cases in which the other fails too.
    """
    by_output: dict[tuple[object, str | None], list[Failure]] = {}
    for failure in failures:
        by_output.setdefault((symptom(failure.result), failure.result.output), []).append(failure)
    groups: list[tuple[object, set[str], list[Failure]]] = []
    for (kind, _), members in sorted(by_output.items(), key=lambda item: -len(item[1])):
        cases = {failure.case.id for failure in members}
        same = (group for other, seen, group in groups if other == kind and 2 * len(cases & seen) > len(cases))
        if (group := next(same, None)) is not None:
            group += members
        else:
            groups.append((kind, cases, sorted(members, key=lambda failure: failure.case.work)))
    return [group for _, _, group in groups]
