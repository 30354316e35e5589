"""Every report, from one run whose names and messages are full of markup."""

import shutil
import subprocess
import xml.etree.ElementTree as ElementTree

import pytest
from markdown_it import MarkdownIt

from tests.support import CLEAR, ROOT, Workspace

NAME = "../<script>alert(1)</script>]]>|[red]`算子\x1b[31m"
SHOWN = NAME.replace("\x1b", "\\x1b")


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    cli = Workspace(tmp_path_factory.mktemp("reports"))
    cli.write(
        "op.py",
        f"""
        from conformance import *

        def right(x): x += 1
        def wrong(x): x[:5] += 1
        def raises(x): raise ValueError({NAME!r} + "\\n```\\n<img src=x>")
        def skips(request): raise Unavailable({NAME!r})

        kernels = {{"right": right, "wrong": wrong, "known": wrong, {NAME!r}: raises, "skips": loader(skips)}}

        @op(name={NAME!r}, implementations=[Implementation(name, kernel) for name, kernel in kernels.items()])
        def increment(x: InOut[int32, "N", "M"]) -> None:
            x += 1
        """,
    )
    cli.write("conformance.toml", 'known_failures = [{pattern = "*/known", reason = "<b>|</b>"}]')
    cli("run", "--ops", "op.py", "--level", "quick", "--json", "one.json").expect(1)
    cli("run", CLEAR, "--target", "opencl:0", "--impl", cli.kernel(""), "--case", "B=1", "--json", "two.json")
    return cli(
        "report", "one.json", "two.json", "--html", "page.html", "--junit", "junit.xml", "--markdown", "summary.md"
    ).expect(1)


def test_the_terminal_and_the_paths_get_text(finished):
    assert SHOWN in finished.stdout and "\x1b" not in finished.stdout
    bundles = list(finished.folder.parent.rglob("*script*/bundle.json"))
    assert bundles and all(bundle.parent.parent == finished.folder / ".conformance" for bundle in bundles)


def test_junit_has_a_test_case_for_each_output(finished):
    suite = ElementTree.parse(finished.folder / "junit.xml").find("testsuite")
    cases = list(suite)
    assert suite.get("name") == SHOWN and int(suite.get("tests")) == len(cases)
    assert int(suite.get("failures")) == len(suite.findall("testcase/failure")) > 0
    assert {case.get("name").split()[-1] for case in cases} == {"x", "exception", "available"}
    assert any(SHOWN in failure.text for failure in suite.iter("failure"))


def test_markdown_renders_as_text(finished):
    page = MarkdownIt("commonmark").enable("table").render((finished.folder / "summary.md").read_text())
    assert not any(markup in page for markup in ("<script", "<img", "<b>", "\x1b"))
    assert "<td>../&lt;script&gt;alert(1)&lt;/script&gt;]]&gt;|[red]`算子\\x1b[31m</td>" in page
    assert page.count("<td>") == 6


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_page_works_in_chromium(finished, browser, scheme):
    page, events = browser.new_page(color_scheme=scheme), []
    for event in ("dialog", "pageerror", "request"):
        page.on(event, lambda _, event=event: events.append(event))
    page.goto((finished.folder / "page.html").as_uri())
    assert page.locator("#matrix tbody th").first.inner_text() == SHOWN

    look = "chip => { const style = getComputedStyle(chip); return style.background + style.border }"
    statuses = ("pass", "fail", "xfail", "skip", "never")
    assert len({page.locator(f".chip.{status}").first.evaluate(look) for status in statuses}) == len(statuses)

    page.get_by_role("button", name="wrong").click()
    cause = page.locator(".cause:visible")
    assert (
        "conformance replay" in cause.text_content()
        and cause.locator("rect").count()
        and cause.locator(".bars").count()
    )
    page.fill("#search", "opencl")
    assert page.locator(".cause:visible").count() == 1
    page.uncheck("input[value=fail]")
    assert page.locator(".cause:visible").count() == 0

    background = "getComputedStyle(document.body).backgroundColor"
    before = page.evaluate(background)
    page.click("#theme")
    assert page.evaluate(background) != before
    assert events == ["request"]


def test_the_example_workflow_passes_actionlint():
    if not shutil.which("actionlint"):
        pytest.skip("actionlint is not on the PATH")
    linted = subprocess.run(["actionlint", ROOT / "examples/device-matrix.yml"], capture_output=True, text=True)
    assert (linted.returncode, linted.stdout) == (0, "")
