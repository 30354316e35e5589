"""The next case's inputs are made while a kernel runs."""

from collections import Counter

import pytest

from conformance import In, Out, float32, op
from tests.support import failures, run

LENGTHS = (1001, 1002, 1003)


def declared(on_draw):
    def inputs(draw):
        on_draw(draw)
        return {}

    @op(cases=[{"N": length, "values": "ordinary"} for length in LENGTHS], inputs=inputs)
    def double(x: In[float32, "N"], y: Out[float32, "N"]):
        y[...] = 2 * x

    return double


def correct(x, y):
    y[...] = x + x


def wrong_at_1002(x, y):
    y[...] = x + x + (len(x) == 1002)


@pytest.mark.parametrize(("kernel", "failing"), [(correct, set()), (wrong_at_1002, {"N=1002"})])
def test_each_case_gets_its_own_inputs_and_they_are_made_once(kernel, failing):
    draws = Counter()
    results = run(
        declared(lambda draw: draws.update([(draw.params["N"], draw.call)])),
        kernel,
        case="N=100[123]",
        level="standard",
    )
    assert {each.case for each in results if each.status == "fail"} == failing
    assert draws == Counter((length, call) for length in LENGTHS for call in range(3))


def test_inputs_that_cannot_be_made_are_an_error_of_their_own_case():
    results = run(declared(lambda draw: 1 / (draw.params["N"] - 1002)), correct, case="N=100[123]", level="standard")
    assert {each.case for each in results if each.status == "error"} == {"N=1002"}
    assert {each.case for each in results if each.status == "pass"} == {"N=1001", "N=1003"}
    assert not failures([each for each in results if each.case != "N=1002"])
