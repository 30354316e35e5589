"""JUnit XML, with one test case for each output."""

from collections.abc import Iterable, Iterator
from xml.sax.saxutils import escape, quoteattr

from conformance.model.result import READONLY, STATUSES, Result
from conformance.model.text import printable
from conformance.reports.terminal import failure_text

_ELEMENTS = {"error": "error", "fail": "failure", "xpass": "failure", "xfail": "skipped", "skip": "skipped"}


def junit_xml(results: Iterable[Result], problems: Iterable[str]) -> str:
    """A problem with the run as a whole is an error of its own, so that a CI page cannot show it as green."""
    suites: dict[str, dict[tuple[object, ...], list[Result]]] = {}
    for result in results:
        tests = suites.setdefault(result.op or "conformance", {})
        kept = tests.setdefault(
            (result.subject, result.case, result.rank, result.stage, result.output or result.check), []
        )
        if not kept or result.status != "pass" or kept[0].status == "skip":
            kept.append(result)
    # A read-only input is no output, and is listed only to report that it was written to.
    for tests in suites.values():
        for key in [key for key, kept in tests.items() if _is_untouched_input(kept)]:
            del tests[key]
    for problem in problems:
        error = Result(None, None, None, None, None, "run", "error", message=problem)
        suites.setdefault("conformance", {})[problem,] = [error]
    lines = [line for name, tests in suites.items() for line in _suite(name, list(tests.values()))]
    return "\n".join(['<?xml version="1.0" encoding="utf-8"?>', "<testsuites>", *lines, "</testsuites>", ""])


def _is_untouched_input(results: list[Result]) -> bool:
    return results[0].check == READONLY and all(result.status == "pass" for result in results)


def _suite(name: str, tests: list[list[Result]]) -> Iterator[str]:
    worst = [min(results, key=lambda result: STATUSES.index(result.status)) for results in tests]
    elements = [_ELEMENTS.get(result.status) for result in worst]
    failures, errors, skipped = map(elements.count, ("failure", "error", "skipped"))
    counts = f'failures="{failures}" errors="{errors}" skipped="{skipped}"'
    yield f'<testsuite name={_attribute(name)} tests="{len(tests)}" {counts}>'
    for results, result, element in zip(tests, worst, elements, strict=True):
        mode = None if result.mode == "eager" else result.mode
        classname = ".".join(filter(None, [name, result.impl, result.target, mode]))
        rank = None if result.rank is None else f"rank {result.rank}"
        label = " · ".join(filter(None, [result.case, rank, result.stage, result.output or result.check]))
        start = f"<testcase classname={_attribute(classname)} name={_attribute(label)}"
        if element is None:
            yield start + "/>"
            continue
        headline = (result.message or result.status).partition("\n")[0]
        body = "\n\n".join(failure_text(each) for each in results if each.status not in ("pass", "skip"))
        attributes = f"message={_attribute(headline)} type={_attribute(result.check)}"
        yield f"{start}><{element} {attributes}>{escape(body)}</{element}></testcase>"
    yield "</testsuite>"


def _attribute(value: str) -> str:
    return quoteattr(printable(value))
