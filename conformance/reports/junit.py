"""JUnit XML, with one test case for each output."""

from collections import Counter
from collections.abc import Iterable
from xml.etree.ElementTree import Element, SubElement, tostring

from conformance.reports.overview import Overview
from conformance.reports.tallies import URGENCY
from conformance.reports.terminal import failure_text
from conformance.spec.result import READONLY, Result, notice
from conformance.spec.text import first_line, printable

_ELEMENTS = {"error": "error", "fail": "failure", "xpass": "failure", "xfail": "skipped", "skip": "skipped"}
_OURS = "conformance"


def junit_xml(results: Iterable[Result], overview: Overview) -> bytes:
    """Return the JUnit document.

    A problem with the run as a whole is an error of its own, so that a CI page cannot show it as green.
    """
    of_the_run = [notice(problem)._replace(check="run", status="error") for problem in overview.problems]
    of_the_run += [notice(message)._replace(check="run") for message in overview.not_run]
    suites: dict[str, dict[tuple[object, ...], list[Result]]] = {}
    for result in (*results, *of_the_run):
        tests = suites.setdefault(result.op or _OURS, {})
        key = (result.subject, result.case, result.rank, result.stage, result.output or result.check)
        kept = tests.setdefault(key, [])
        # A later pass adds nothing, unless the first result was a skip.
        if not kept or result.status != "pass" or kept[0].status == "skip":
            kept.append(result)
    root = Element("testsuites")
    for name, tests in suites.items():
        # A read-only input is no output, and is listed only to report that it was written to.
        root.append(_suite(name, [kept for kept in tests.values() if not _is_untouched_input(kept)]))
    document: bytes = tostring(root, encoding="utf-8", xml_declaration=True)
    return document + b"\n"


def _is_untouched_input(results: list[Result]) -> bool:
    return results[0].check == READONLY and all(result.status == "pass" for result in results)


def _suite(name: str, tests: list[list[Result]]) -> Element:
    suite = Element("testsuite", name=printable(name), tests=str(len(tests)))
    # A case's outputs share its time, so that the times add up to the run's.
    tests_of_case = Counter((results[0].subject, results[0].case) for results in tests)
    seconds = 0.0
    for results in tests:
        test = _test_case(name, results)
        if (duration := results[0].duration) is not None:
            share = duration / tests_of_case[results[0].subject, results[0].case]
            test.set("time", f"{share:.6f}")
            seconds += share
        suite.append(test)
    for attribute, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(attribute, str(sum(test.find(tag) is not None for test in suite)))
    suite.set("time", f"{seconds:.3f}")
    suite.text = suite.tail = "\n"
    return suite


def _test_case(suite: str, results: list[Result]) -> Element:
    worst = min(results, key=lambda result: URGENCY[result.status])
    mode = None if worst.mode == "eager" else worst.mode
    rank = None if worst.rank is None else f"rank {worst.rank}"
    classname = ".".join(filter(None, [suite, worst.impl, worst.target, mode]))
    what = worst.output if worst.op and worst.output else worst.check
    name = " · ".join(filter(None, [worst.case, rank, worst.stage, what]))
    test = Element("testcase", classname=printable(classname), name=printable(name))
    test.tail = "\n"
    if tag := _ELEMENTS.get(worst.status):
        headline = printable(first_line(worst.message or worst.status))
        element = SubElement(test, tag, message=headline, type=printable(worst.check))
        element.text = "\n\n".join(failure_text(each) for each in results if each.status not in ("pass", "skip"))
    return test
