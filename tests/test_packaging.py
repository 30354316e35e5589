"""The wheel, used from outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import zipfile

import pytest

import conformance
from tests.support import ROOT


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder, ROOT], check=True)
    zipfile.ZipFile(next(folder.glob("*.whl"))).extractall(folder / "site")
    return folder / "site"


def test_the_wheel_has_one_package_and_the_kernels_sources(unpacked):
    assert [path.name for path in unpacked.iterdir() if path.suffix != ".dist-info"] == ["conformance"]
    shipped = {path.name for path in (unpacked / "conformance/catalogue/speculate_update_v3").iterdir()}
    assert {"op.py", "kernel.cc", "kernel.cl"} <= shipped


def test_the_wheel_works_with_no_framework(unpacked, tmp_path):
    for path in os.scandir(sysconfig.get_path("purelib")):
        if not path.name.startswith(("paddle", "torch", "pyopencl", "op_conformance", "_")):
            (tmp_path / path.name).symlink_to(path.path)
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(unpacked), str(tmp_path)])}

    def command(*words):
        call = [sys.executable, "-S", "-m", "conformance", *words]
        return subprocess.run(
            call, cwd=unpacked.parent, env=environment, check=True, capture_output=True, text=True
        ).stdout

    assert "passed" in command("run", "paged_attention", "--level", "quick", "--html", "page.html")
    assert all(f"the extra [{extra}]" in command("doctor") for extra in ("paddle", "torch", "opencl"))


def test_every_public_name_is_in_the_manual():
    """The API page lists every name, so it does not count. Errors and types that users only receive need no guide."""
    only_received = {"Op", "Source", "Target", "UsageError", "DefinitionError"}
    manual = "".join(path.read_text() for path in (ROOT / "docs").glob("*.md") if path.name != "api.md")
    named = set(re.findall(r"(?:`conformance\.|`|\bconformance\.)(\w+)", manual))
    assert set(conformance.__all__) - only_received - named == set()


def test_the_projects_workflow_passes_actionlint():
    if not shutil.which("actionlint"):
        pytest.skip("actionlint is not on the PATH")
    linted = subprocess.run(["actionlint", ROOT / ".github/workflows/ci.yml"], capture_output=True, text=True)
    assert linted.returncode == 0, linted.stdout
