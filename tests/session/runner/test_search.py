"""The search for branches that the planned cases leave."""

import json

import numpy as np
import pytest

from conformance import In, InOut, Ints, check, int32, op
from conformance.cases.edits import SearchHints, step_from
from conformance.cases.generate import generate
from conformance.cases.plan import plan_cases
from conformance.cases.space import Space
from conformance.cases.stream import Stream
from conformance.declaration.discovery import find_op
from tests.support import failures, run

OP = """
from conformance import *

@op(sizes={"B": Size(stretch=40)})
def accept(drafts: In[int32, "B", 4], verified: In[int32, "B", 4], ends: In[int32, 1], count: InOut[int32, "B"]):
    count[...] = (drafts == verified).cumprod(axis=1).sum(axis=1)
"""
KERNEL = """
def accept(drafts, verified, ends, count):
    for slot, (draft, right) in enumerate(zip(drafts, verified)):
        count[slot] = (draft == right).cumprod().sum()
        if draft[0] == right[0]:
            if draft[1] == right[1]:
                if draft[2] == right[2]:
                    if draft[3] == right[3]:
                        if draft[1] == ends[0]:
                            if draft[2] != ends[0]:
                                count[slot] = {}
"""


@pytest.fixture
def accept(cli):
    cli.write("op.py", OP)

    def command(result, *options):
        cli.write("kernel.py", KERNEL.format(result))
        return cli("run", "--ops", "op.py", "--impl", "kernel.py:accept", *options)

    return command


def test_a_fault_behind_many_equalities_is_found_shrunk_and_replayed(cli, accept):
    accept(2, "--no-coverage").expect(0)
    (failure,) = accept(2).expect(1, "Shrunk to").having("fail")
    assert ",searched=" in failure["case"] and "command" not in failure
    cli("replay", failure["bundle"]).expect(1)
    accept(4)
    cli("replay", failure["bundle"]).expect(0)


def test_a_correct_kernel_passes_with_all_its_lines_run(accept):
    assert "Never ran" not in accept(4).expect(0, "kernel.py:accept: 100%").stdout


def test_jobs_and_shards_find_the_same_case(accept):
    def found(*options):
        return [(each["case"], each["digest"]) for each in accept(2, *options).having("fail")]

    assert found() == found("-j", 2) == found("--shard", "1/2") + found("--shard", "2/2") != []


def test_fuzzing_searches_too(accept):
    (failure,) = accept(2, "--fuzz", 100, "--seed", 1, "--fail-fast").expect(1).having("fail")
    assert ",searched=" in failure["case"]


def test_saved_cases_guard_their_lines_at_any_level(cli, accept):
    accept(4, "--save-cases", "kept").expect(0, "of the search in kept")
    accept(2, "--level", "quick").expect(0)
    cli.write("conformance.toml", 'regressions = ["kept"]')
    accept(2, "--level", "quick").expect(1)


def test_a_mended_failure_of_the_search_is_no_regression(cli, accept):
    accept(2, "--json", "before.json").expect(1)
    accept(4, "--json", "after.json").expect(0)
    changes = cli("report", "after.json", "--baseline", "before.json", "--only-regressions").expect(0).stdout
    assert "searched=" in changes.partition("Fixed:")[2]


def test_a_suite_has_one_test_for_the_search(cli):
    cli.write("op.py", OP)
    cli.write("kernel.py", KERNEL.format(2))
    cli.write(
        "test_it.py",
        "import conformance\ntest_it = conformance.suite('./op.py', impls=['kernel.py:accept'], level='standard')",
    )
    finished = cli.python("-m", "pytest", "-q", "-k", "search", "--conformance-json", "out.json")
    results = json.loads((cli.folder / "out.json").read_text())["results"]
    assert finished.returncode == 1, finished.stdout
    assert [each["output"] for each in results if each["status"] == "fail"] == ["count"]


def summed(left, right, limit):
    return np.minimum(left + right, limit)


def saturating(fault):
    def kernel(left, right, limit):
        total = summed(left, right, limit)
        for place in range(len(total)):
            if left[place] == right[place]:  # noqa: SIM102
                if place and left[place - 1] == right[place]:  # noqa: SIM102
                    if limit[place] == left[place]:
                        total[place] += fault
        return total

    return kernel


@pytest.mark.usefixtures("in_a_scratch_folder")
def test_an_inferred_op_is_searched(capsys):
    example = tuple(np.random.default_rng(seed).integers(0, 100_000, 8) for seed in range(3))
    options = {"targets": ["numpy"], "reference": summed, "vary": True, "keep": ["left.shape[0]"]}
    check(saturating(0), example, **options)
    assert "kernel: 100% of" in capsys.readouterr().out
    with pytest.raises(AssertionError):
        check(saturating(1), example, **options)


@op(domains={"ids": Ints(3, 900), "order": Ints(0, "N - 1", distinct=True)})
def shuffle(ids: InOut[int32, "N"], order: In[int32, "N"]) -> None:
    ids[...] = ids[order]


def test_every_step_keeps_the_domains_and_the_rules_of_an_inputs_function():
    def is_shuffle(given):
        return given["ids"].min() >= 3 and given["ids"].max() <= 900 and len(set(given["order"])) == len(given["order"])

    def is_update(given):
        return (given["accept_num"] <= given["accept_tokens"].shape[1]).all()

    for declared, is_valid in ((shuffle, is_shuffle), (find_op("speculate_update_v3"), is_update)):
        space, stream = Space(declared), Stream("steps")
        case = plan_cases(space, "quick")[1]
        for _ in range(150):
            case = step_from(case, space, SearchHints(), stream, 0) or case
            assert is_valid(generate(declared, case, 0))
        assert case.edits.changes


def test_a_try_on_which_the_reference_raises_is_dropped():
    @op
    def halve(x: InOut[int32, 3], y: In[int32, 3]) -> None:
        if (x == y).all() and len(set(x)) == 2:
            raise ValueError("not valid")
        x //= 2

    def kernel(x, y):
        if x.dtype == np.int8:
            return
        x >>= 1

    assert not failures(run(halve, kernel, level="standard"))
