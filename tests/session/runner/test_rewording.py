"""Rewording our messages changes no grouping, shrinking, retry or verdict.

A copy of the package gets other words in every piece of prose, and no two pieces get the same ones.
"""

import ast
import itertools
import json
import os
import re
import shutil

import pytest

from tests.support import ROOT, Workspace

# A word beside a space. Expressions such as " * ", keys and names have none.
PROSE = re.compile(r"[A-Za-z]{2,} | [A-Za-z]{2,}")
# Such text is code, a pattern, or another program's words.
NOT_OURS = ("re.compile(", "import ", "-fsanitize")
FACTS = ("op", "impl", "case", "check", "output", "status", "kind", "error_type", "error_share", "digest", "cause")

OPS = """
    import os
    import numpy as np
    from conformance import Implementation, In, Returned, Size, float32, op

    def right(x): return np.tanh(x)
    def two_errors(x): raise (ValueError if len(x) < 20 else KeyError)(f"{len(x)} rows")
    def two_deaths(x): return right(x) if len(x) != 17 and len(x) != 70 else os.abort() if len(x) == 17 else os._exit(3)
    def two_forms(x): return right(x)[1:] if len(x) < 20 else right(x).astype(np.float64)
    def nan_when_long(x): return right(x) + np.float32(np.nan if len(x) > 9 else len(x) in (5, 6, 7))
    def coarse(x): return ((right(x).view(np.int32) + 0x1000) & ~0x1FFF).view(np.float32)
    def shared(x): return x
    def refuses(x):
        assert x.flags.c_contiguous
        return right(x)

    kernels = (right, two_errors, two_deaths, two_forms, nan_when_long, coarse, shared, refuses)

    @op(sizes={"N": Size(stretch=70)}, implementations=[Implementation(each.__name__, each) for each in kernels])
    def tanh(x: In[float32, "N"]) -> Returned[float32, "y", "N"]:
        return np.tanh(x)
"""
# The kernel overflows only on huge values, which are tried again at a smaller scale when the reference overflows too.
CHECK = """
    import numpy as np
    import conformance

    def reference(x, y):
        assert np.abs(x).max() > 0.5
        return (x / (1 + np.exp(-x)) * y).astype(np.float16)

    def kernel(x, y):
        assert x.min() < 0
        return (x * (e := np.exp(x.astype(np.float32))) / (1 + e) * y).astype(x.dtype)

    def test_it():
        x, y = np.random.default_rng(0).standard_normal((2, 4, 64)).astype(np.float16)
        keep = ["x.shape[0]", "x.shape[1]"]
        conformance.check(kernel, {"x": x, "y": y}, targets=["numpy"], reference=reference, vary=True, keep=keep)
"""


class Rewording(ast.NodeTransformer):
    numbers = itertools.count()

    def visit_Assign(self, node):
        return node if any(word in ast.unparse(node.value) for word in NOT_OURS) else self.generic_visit(node)

    def visit_Constant(self, node):
        is_prose = isinstance(node.value, str) and PROSE.search(node.value)
        return ast.Constant(f"<{next(self.numbers)}>") if is_prose else node

    def visit_AnnAssign(self, node):
        node.value = node.value and self.visit(node.value)
        return node


@pytest.fixture(scope="module")
def reworded(tmp_path_factory):
    site = tmp_path_factory.mktemp("reworded")
    shutil.copytree(ROOT / "conformance", site / "conformance", ignore=shutil.ignore_patterns("__pycache__"))
    (site / "ops").symlink_to(ROOT / "ops")
    for file in site.glob("conformance/**/*.py"):
        file.write_text(ast.unparse(Rewording().visit(ast.parse(file.read_text()))))
    return {**os.environ, "PYTHONPATH": str(site)}


def facts_of(workspace):
    results = json.loads((workspace.folder / "results.json").read_text())["results"]
    facts = [{name: each.get(name) for name in FACTS} for each in results if each["case"]]
    origins = [json.loads(file.read_text())["origin"] for file in workspace.folder.glob(".conformance/*/bundle.json")]
    shrunk = sorted((each["impl"], each["case"], each["check"]) for each in origins)
    return facts, shrunk, {each["message"] for each in results if each["message"]}


def run_ops(workspace, environment):
    workspace.write("ops.py", OPS)
    return workspace("run", "--ops", "ops.py", "--level", "quick", "--probe", "--json", "results.json", env=environment)


def run_check(workspace, environment):
    workspace.write("test_it.py", CHECK)
    return workspace.python("-m", "pytest", "--conformance-json=results.json", env=environment)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("run", "kinds"),
    [
        (run_ops, {"raised", "signal", "exited", "shape", "dtype", "not-finite", "shared", "refused"}),
        (run_check, {"rejected", "refused", "not-finite"}),
    ],
)
def test_other_words_give_the_same_facts(tmp_path, reworded, run, kinds):
    usual, other = Workspace(tmp_path / "usual"), Workspace(tmp_path / "other")
    run(usual, os.environ), run(other, reworded)
    (facts, shrunk, words), (other_facts, other_shrunk, other_words) = facts_of(usual), facts_of(other)
    assert {each["kind"] for each in facts} >= kinds and shrunk and words.isdisjoint(other_words)
    assert (other_facts, other_shrunk) == (facts, shrunk)
