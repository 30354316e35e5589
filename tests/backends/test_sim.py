"""What the emulated device `paddle:sim` shows of a kernel's streams and of its own allocations."""

import pytest

from conformance import In, Ints, Returned, Size, int32, op
from tests.support import DATA, failures, messages, run


@op(sizes={"N": Size(17, 17)}, domains={"x": Ints(1, 1000)})
def plus_one(x: In[int32, "N"]) -> Returned[int32, "out", "N"]:
    return x + 1


def results_of(name, **settings):
    return run(plus_one, f"{DATA}/streams.cc:{name}", target="paddle:sim", level="quick", **settings)


def test_a_correct_kernel_passes_and_its_result_has_guard_zones():
    results = results_of("correct")
    assert not failures(results) and any((x.check, x.output, x.status) == ("guards", "out", "pass") for x in results)


def test_a_launch_on_another_stream_fails():
    assert "on a side stream" in messages(results_of("keeps_its_first_stream"))
    assert not failures(results_of("keeps_its_first_stream", skipped_checks=frozenset({"stream"})))


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("writes_past", "past the end of out"),
        ("writes_before", "before the start of out"),
        ("overruns_a_workspace", "past the end of memory that it allocated"),
    ],
)
def test_a_write_beside_a_new_tensor_fails(name, words):
    assert words in messages(results_of(name))
