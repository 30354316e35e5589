"""A failure's message must not mislead."""

import re

import numpy as np

from conformance import In, Out, Size, float32, int32, op
from tests.support import messages, run

SIZES = {"N": Size(stretch=300)}


@op(sizes=SIZES)
def halve(x: In[float32, "N"], y: Out[float32, "N"]) -> None:
    y[...] = x / 2


def explained(declared, kernel, **settings):
    return messages(run(declared, kernel, explain=True, **settings))


def test_a_kernel_that_writes_nan_is_not_told_that_it_wrote_nothing():
    def writes_nan(x, y):
        y[...] = np.nan

    assert "did not write" not in explained(halve, writes_nan)
    assert "did not write" in explained(halve, lambda x, y: None)


def test_the_worst_case_is_named_beside_the_shrunk_one():
    def worse_when_longer(x, y):
        y[...] = x / 2 * np.float32(1 + 1e-4 * len(x))

    assert re.search(r"The worst case is N=70\S*, at \S+ times the limit", explained(halve, worse_when_longer))


def test_it_is_said_when_only_huge_values_fail():
    def saturates(x, y):
        y[...] = x.clip(-100, 100) / 2

    def always_wrong(x, y):
        y[...] = x

    assert 'without=["extreme"]' in explained(halve, saturates)
    assert "extreme" not in explained(halve, always_wrong)


def test_two_faults_that_share_cases_get_a_message_each():
    @op(sizes=SIZES)
    def copy_twice(x: In[int32, "N"], first: Out[int32, "N"], second: Out[int32, "N"]) -> None:
        first[...] = second[...] = x

    def kernel(x, first, second):
        first[...] = ~x
        second[:64] = x[:64]

    results = run(copy_twice, kernel, level="standard", explain=True)
    causes = {(result.output, result.cause) for result in results if result.status == "fail"}
    assert len(causes) == len({cause for _, cause in causes}) == 2
