"""Grouping failures, so that one bug is one message."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from conformance.model.case import Case
from conformance.model.result import CRASH, EXCEPTION, REPEAT, VALUES, Result


@dataclass(frozen=True)
class Failure:
    result: Result
    case: Case
    position: int = 0  # among the run's results


def symptom(check: str, message: str | None) -> tuple[str, str]:
    """What stays the same about a failure as its case changes."""
    if check in (CRASH, EXCEPTION):
        first_line = (message or "").partition("\n")[0]
        return check, re.sub(r"\d+", "#", first_line.partition(":")[0])
    return (VALUES if check == REPEAT else check), ""


def group_by_cause(failures: Sequence[Failure]) -> list[list[Failure]]:
    """Group one subject's failures. Each group starts with the failure that should stand for it.

    Outputs go together when most of the cases in which one fails are cases in which the other fails too.
    """
    by_output: dict[tuple[object, ...], list[Failure]] = {}
    for failure in failures:
        result = failure.result
        by_output.setdefault((result.stage, symptom(result.check, result.message), result.output), []).append(failure)
    groups: list[tuple[tuple[object, ...], set[str], list[Failure]]] = []
    for key, members in sorted(by_output.items(), key=lambda item: -len(item[1])):
        cases = {failure.case.id for failure in members}
        same = (group for kind, seen, group in groups if kind == key[:2] and 2 * len(cases & seen) > len(cases))
        if (group := next(same, None)) is not None:
            group += members
        else:
            groups.append((key[:2], cases, sorted(members, key=lambda failure: failure.case.work)))
    return [group for _, _, group in groups]
