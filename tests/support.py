"""Running the product as its users do, and a small op to run it on."""

import json
import os
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil

from conformance import In, InOut, Out, Returned, Size, bool_, float32, int32, int64, op
from conformance.session.planning.plan import make_plan
from conformance.session.planning.request import Request
from conformance.session.planning.selection import Selection
from conformance.session.planning.settings import Scope, Settings
from conformance.session.runner.run import results_of
from tests.commands import run_command

ROOT = Path(__file__).parent.parent
DATA = ROOT / "tests/data"
VECTORS = DATA / "vectors"
CORPUS = ROOT / "benchmarks/corpus"
WRONG_PORT = f"{ROOT}/examples/wrong_port.py:speculate_update_v3"
CLEAR = "speculate_clear_accept_nums"


@dataclass
class Finished:
    status: int
    stdout: str
    stderr: str
    folder: Path

    @property
    def document(self):
        return json.loads((self.folder / ".conformance/results.json").read_text())

    @property
    def results(self):
        return self.document["results"]

    def having(self, status):
        return [result for result in self.results if result["status"] == status]

    def expect(self, status, *words):
        assert self.status == status, self.stdout + self.stderr
        assert status != 2 or "Traceback" not in self.stderr
        for word in words:
            assert word in (self.stderr if status == 2 else self.stdout)
        return self


class Workspace:
    """A folder to write files in and to run the command from."""

    def __init__(self, folder):
        self.folder = folder

    def __call__(self, *words, env=None):
        return Finished(*run_command(list(map(str, words)), self.folder, env or os.environ), self.folder)

    def python(self, *words, env=None):
        return subprocess.run([sys.executable, *words], cwd=self.folder, env=env, capture_output=True, text=True)

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def with_emulated_device(self):
        """An environment with the targets `acme:0` and `acme:1`, of `data/acme_backend.py`."""
        self.write("site/acme-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: acme\nVersion: 1\n")
        self.write("site/acme-1.dist-info/entry_points.txt", "[conformance.backends]\nacme = acme_backend:Acme\n")
        self.write("site/acme_backend.py", (DATA / "acme_backend.py").read_text())
        search_path = filter(None, [str(self.folder / "site"), os.environ.get("PYTHONPATH")])
        return {**os.environ, "PYTHONPATH": os.pathsep.join(search_path)}

    def kernel(self, body, name="kernel"):
        """An implementation of CLEAR that does its job and then runs `body`."""
        head = "import os, sys, time\nimport numpy as np\ndef kernel(accept_num, seq_lens_decoder):\n"
        body = "accept_num[seq_lens_decoder == 0] = 0\n" + textwrap.dedent(body)
        self.write(f"{name}.py", head + textwrap.indent(body, "    "))
        return f"{name}.py:kernel"


def run(declared, kernel, *, target="numpy", mode=None, case=None, **settings):
    """The results of one implementation, at the quick level unless `settings` say otherwise.

    Starting workers would take most of a small test's time. So NumPy and eager torch run in this process by default.
    """
    targets = {target, str(getattr(declared, "reference_target", None) or "numpy")}
    settings.setdefault("in_process", targets <= {"numpy", "torch:cpu"} and mode is None and "ranks" not in settings)
    selection = Selection([declared], [kernel] if kernel else [], [target], mode)
    request = Request(selection, Scope(case), Settings(**{"level": "quick", "explain": False, **settings}))
    results = list(results_of(make_plan(request)).results)
    assert any(result.executed for result in results), results[:3]
    return results


def failures(results):
    assert not [result for result in results if result.status == "error"]
    return {(result.check, result.output) for result in results if result.status == "fail"}


def messages(results):
    return "\n".join(result.message for result in results if result.status == "fail")


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def processes_in(folder):
    """The living processes that were started in a folder, whoever their parent is now."""
    found = psutil.process_iter(["cwd", "status"])
    return [each for each in found if each.info["cwd"] == str(folder) and each.info["status"] != psutil.STATUS_ZOMBIE]


@op(sizes={"N": Size(stretch=300), "C": Size(stretch=70)}, tags=["strided", "offset"])
def tally(
    x: In[float32, "N", "C"],
    keep: In[bool_, "N"],
    counts: InOut[int64, "N"],
    sums: Out[float32, "N"],
    any_kept: Out[bool_, 1],
) -> Returned[int32, "kept", 1]:
    sums[...] = x.sum(axis=1)
    counts[~keep] = 0
    any_kept[0] = keep.any()
    return np.array([keep.sum()])


def correct_tally(x, keep, counts, sums, any_kept):
    for row in range(len(x)):
        sums[row] = x[row].astype(np.float64).sum()
        counts[row] *= keep[row]
    any_kept[0] = True in keep
    return np.array([np.count_nonzero(keep)], np.int32)
