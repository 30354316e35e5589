"""Every op of the catalogue, on every target that is here."""

import pytest

from conformance.declaration.discovery import catalogue
from conformance.session.planning.plan import make_plan
from conformance.session.planning.request import Request
from conformance.session.planning.selection import Selection
from conformance.session.planning.settings import Scope, Settings
from conformance.session.runner.ledger import Ledger
from conformance.session.runner.run import run_plan
from conformance.workers.execution.pool import Pool
from tests.support import VECTORS, failures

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


@pytest.fixture(scope="module")
def pool():
    with Pool() as shared:
        yield shared


@pytest.mark.parametrize(
    "folder", [path for path in sorted(VECTORS.iterdir()) if path.is_dir()], ids=lambda path: path.name
)
def test_fastdeploys_recorded_calls_are_matched(pool, folder):
    ledger = Ledger()
    run_plan(
        make_plan(Request(Selection([folder.name]), Scope(inputs=[folder]), Settings(explain=False))), ledger, pool
    )
    results = ledger.close().results
    assert not failures(results)
    for subject in (("reference", "numpy"), ("cpp", "paddle:cpu"), ("cpp", "paddle:sim:0")):
        cases = {each.case for each in results if (each.impl, each.target, each.status) == (*subject, "pass")}
        assert cases == {path.name for path in folder.iterdir()}
