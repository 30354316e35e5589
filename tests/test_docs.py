"""The manual's examples run as written.

A block that starts with a file's name in a comment is saved under that name. In a `console` block each `$` line is run,
and must exit 0 unless it says otherwise; the other lines must appear in its output.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("[a-z]*/README.md")), *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# These differ from machine to machine.
UNSTABLE = re.compile(r"conformance replay|^\s*$")


def save_files(cli, blocks):
    for language, text in blocks:
        if language in ("python", "toml"):
            cli.write(re.match(r"# (\S+)\n", text)[1], text)


def shell(cli, command):
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    return subprocess.run(command, shell=True, cwd=cli.folder, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```console" in page.read_text()], ids=lambda page: page.name
)
def test_examples_run(cli, page):
    blocks = BLOCK.findall(page.read_text())
    shutil.copytree(ROOT / "examples", cli.folder / "examples")
    save_files(cli, blocks)
    for step in (step for language, text in blocks if language == "console" for step in text.split("$ ")[1:]):
        command, *shown = step.splitlines()
        done = shell(cli, command)
        assert done.returncode == int(command.partition("# exits")[2] or 0), command + done.stdout + done.stderr
        for line in (line for line in shown if not UNSTABLE.search(line)):
            assert line.strip() in done.stdout + done.stderr


def test_the_example_backend_keeps_the_contract(cli):
    shutil.copy(ROOT / "examples/acme_backend.py", cli.folder)
    cli.write("acme-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: acme\nVersion: 1\n")
    cli.write("acme-1.dist-info/entry_points.txt", "[conformance.backends]\nacme = acme_backend:Acme\n")
    assert shell(cli, "python -c \"import conformance; conformance.check_backend('acme:0')\"").stderr == ""
    assert (
        shell(
            cli,
            "python -m conformance run batch_matmul --level quick --case 'float*' --target acme --impl operator:matmul",
        ).returncode
        == 0
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, _, anchor in (link.partition("#") for link in re.findall(r"\]\((?!http)(.*?)\)", page.read_text())):
        target = page.parent / path if path else page
        assert target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
        ]


def test_the_architecture_names_only_files_that_exist():
    named = re.findall(r"`(\w+/[\w/]+\.py)`", (ROOT / "docs/architecture.md").read_text())
    assert named
    assert [name for name in named if not (ROOT / "conformance" / name.removeprefix("conformance/")).is_file()] == []
