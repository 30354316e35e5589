"""Every op of the catalogue, on every target that is here."""

import pytest

from conformance.declaration.discovery import catalogue
from tests.support import VECTORS

HERE = {"numpy", "paddle:cpu", "paddle:sim:0", "torch:cpu", "opencl:0"}


def test_every_implementation_passes_the_quick_level(cli):
    finished = cli("run", "--level", "quick").expect(0)
    ran = {(result["op"], result["impl"]) for result in finished.having("pass")}
    skips = [result for result in finished.having("skip") if result["check"] != "notice"]
    skipped = {result["impl"] for result in skips if (result["op"], result["impl"]) not in ran}
    assert skipped <= {"fastdeploy", "torch_npu"}
    assert {op for op, _ in ran} == set(catalogue())
    assert {result["target"] for result in finished.having("pass")} >= HERE
    assert "compiled" in {result["mode"] for result in finished.having("pass")}


@pytest.mark.parametrize(
    "folder", [path for path in sorted(VECTORS.iterdir()) if path.is_dir()], ids=lambda path: path.name
)
def test_fastdeploys_recorded_calls_are_matched(cli, folder):
    passed = cli("run", folder.name, "--inputs", folder).expect(0).having("pass")
    for subject in (("reference", "numpy"), ("cpp", "paddle:cpu"), ("cpp", "paddle:sim:0")):
        cases = {result["case"] for result in passed if (result["impl"], result["target"]) == subject}
        assert cases == {path.name for path in folder.iterdir()}
