import numpy as np
import pytest

from conformance.judge.comparison.describe import describe, locate
from conformance.judge.comparison.elementwise import compare_exactly


@pytest.mark.parametrize(
    ("region", "words"),
    [
        (np.s_[64:], ", all at T >= 64 (of 100)"),
        (np.s_[:, 3], ", all at H=3"),
        (np.s_[-1, :2], ", all at T=99 (the last) and H <= 1 (of 8)"),
        (np.s_[15::16], ", all at T % 16 = 15"),
        (np.s_[[4, 9, 30, 31, 57, 80, 92]], ""),
        (np.s_[:], ""),
    ],
)
def test_a_place_is_named_only_where_the_errors_have_one(region, words):
    wrong = np.zeros((100, 8), bool)
    wrong[region] = True
    assert locate(wrong, ["T", "H"]) == words


def test_the_message_has_the_count_the_first_and_the_worst():
    expected = np.array([5, 2**40 + 3, 7, 2**50 + 9])
    actual = expected.astype(np.int32).astype(np.int64)
    assert describe("x", actual, compare_exactly(actual, expected), ["B"]).splitlines() == [
        "2 of 4 elements differ.",
        f"First: x[1] is 3, expected {2**40 + 3}.",
        f"Worst: x[3] is 9, expected {2**50 + 9}.",
        "All of them are the expected value cut to int32.",
    ]
