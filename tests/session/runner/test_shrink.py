"""Shrinking, with a predicate in place of a kernel."""

import math

import pytest

from conformance import InOut, Size, float16, float32, op
from conformance.cases.space import Space
from conformance.session.runner.failures.shrink import Shrinker


@op(sizes={"B": Size(1, 1024), "R": Size(1, "B"), "D": Size(8, multiple_of=8)}, tags=["strided"])
def scale(x: InOut[float16 | float32, "B", "R", "D"], twice: bool) -> None:
    x *= 1 + twice


SPACE = Space(scale)
START = SPACE.case({"dtype": "float32", "values": "tiny", "twice": True, "B": 513, "R": 300, "D": 96}, ["strided"])


def shrunk(fails, deadline=math.inf):
    return Shrinker(SPACE, lambda case: fails(**case.params, tags=case.tags), deadline).shrink(START).id


@pytest.mark.parametrize(
    ("fails", "smallest"),
    [
        (lambda **_: True, "float32,B=1,R=1,D=8,twice=False"),
        (lambda R, **_: R > 64, "float32,B=65,R=65,D=8,twice=False"),
        (lambda D, twice, **_: D > 32 and twice, "float32,B=1,R=1,D=40,twice=True"),
        (
            lambda values, tags, **_: values == "tiny" and "strided" in tags,
            "float32,B=1,R=1,D=8,twice=False,tiny,strided",
        ),
    ],
)
def test_a_case_keeps_only_what_the_failure_needs(fails, smallest):
    assert shrunk(fails) == smallest


def test_other_values_are_drawn_where_the_first_miss_the_fault():
    assert shrunk(lambda draw=0, **_: draw == 2) == "float32,B=1,R=1,D=8,twice=False,draw=2"


def test_no_case_is_tried_twice_or_outside_the_contract():
    tried = []
    Shrinker(SPACE, lambda case: tried.append(case) or case.params["B"] > 100, math.inf).shrink(START)
    assert len({case.id for case in tried}) == len(tried) > 10
    assert all(case.params["R"] <= case.params["B"] and case.params["D"] % 8 == 0 for case in tried)


def test_nothing_is_tried_after_the_deadline():
    assert shrunk(lambda **_: True, deadline=0) == START.id
