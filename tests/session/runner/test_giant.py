"""The giant case. All but one test scale 2^31 down, which only the runner's process needs to know."""

import numpy as np
import psutil
import pytest

from conformance import Implementation, In, InOut, Out, Returned, Scalar, Size, float32, int8, op
from conformance.cases import giant
from conformance.session.planning.plan import make_plan
from conformance.session.planning.request import Request
from conformance.session.planning.selection import Selection
from conformance.session.planning.settings import Scope, Settings
from conformance.session.runner.run import results_of
from tests.support import failures, messages, run

LIMIT = 1 << 23


@pytest.fixture
def scaled_down(monkeypatch):
    monkeypatch.setattr(giant, "GIANT_ELEMENTS", LIMIT + (1 << 16))


def run_giant(declared, kernel, **options):
    return run(declared, kernel, case="giant", giant=True, **options)


def reason_for_skipping(declared, kernel, **settings):
    request = Request(Selection([declared], [kernel]), Scope("giant"), Settings(giant=True, **settings))
    (result,) = (each for each in results_of(make_plan(request)).results if each.case == "giant")
    assert result.status == "skip"
    return result.message


@op
def invert(x: In[int8, "B", "D"], y: Out[int8, "B", "D"], rows: Scalar[int, "B"]) -> None:
    y[...] = ~x


def correct_invert(x, y, rows):
    y[:rows] = ~x[:rows]


def reads_wrap(x, y, rows):
    y.reshape(-1)[:] = np.resize(~x.reshape(-1)[:LIMIT], x.size)


def one_wrong_element(x, y, rows):
    y[...] = ~x
    y[len(y) // 2, 5] += x.size > LIMIT


def changes_its_input(x, y, rows):
    y[...] = ~x
    x[-1, -1] += x.size > LIMIT


def overruns(x, y, rows):
    y[...] = ~x
    np.lib.stride_tricks.as_strided(y, (y.size + (y.size > LIMIT),), (1,))[y.size :] += 1


@pytest.mark.parametrize(
    ("kernel", "expected"),
    [
        (correct_invert, set()),
        (reads_wrap, {("values", "y")}),
        (one_wrong_element, {("values", "y")}),
        (changes_its_input, {("readonly", "x")}),
        (overruns, {("guards", "y")}),
    ],
)
def test_every_check_applies_to_every_repeat(scaled_down, kernel, expected):
    assert failures(run_giant(invert, kernel)) == expected


@op
def scan(x: In[float32, "L", "B"]) -> Returned[float32, "y", "L", "B"]:
    return x.cumsum(axis=0)


@pytest.mark.framework
@pytest.mark.parametrize("target", ["numpy", "torch:cpu", "paddle:cpu"])
def test_the_reference_shows_which_size_may_be_repeated(scaled_down, target):
    def stops_early(x):
        y = x.cumsum(0)
        if x.shape[1] > LIMIT // x.shape[0]:
            y[:, LIMIT // x.shape[0] :] = 0
        return y

    assert not failures(run_giant(scan, lambda x: x.cumsum(0), target=target))
    assert "y first differs from the small call at B=" in messages(run_giant(scan, stops_early, target=target))


@op
def centre(x: InOut[float32, "N"]) -> None:
    x -= x.mean()


@op(sizes={"N": Size(1, 1 << 20)})
def bounded(x: InOut[float32, "N"]) -> None:
    x *= 2


@pytest.mark.parametrize("declared", [centre, bounded])
def test_an_op_with_no_such_size_is_told_so(declared):
    assert "has no size whose rows are independent" in reason_for_skipping(declared, Implementation("reference"))


def test_the_case_keeps_to_the_memory_limit():
    assert "memory_limit_mb allows" in reason_for_skipping(invert, correct_invert, giant_memory_limit=4 << 30)


def test_a_kernel_that_runs_out_of_memory_is_skipped(scaled_down):
    def greedy(x, y, rows):
        y[...] = ~x + np.zeros(1 << 60 if x.size > LIMIT else 1, np.int8)[0]

    assert "too little memory" in reason_for_skipping(invert, greedy)


@pytest.mark.skipif(psutil.virtual_memory().available < 8 << 30, reason="it needs 8 GiB of free memory")
def test_a_32_bit_offset_fails_at_full_size_in_one_copy_of_the_tensors(cli):
    source = """
        import resource
        import numpy as np
        from conformance import In, Out, int8, op

        @op
        def invert(x: In[int8, "B", "D"], y: Out[int8, "B", "D"]) -> None:
            y[...] = ~x

        def wraps(x, y):
            for row in range(0, len(x), 4096):
                rows, start = y[row : row + 4096], row * x.shape[1] % 2**31
                np.invert(x.reshape(-1)[start : start + rows.size].reshape(rows.shape), out=rows)

        def correct(x, y):
            np.invert(x, out=y)
            assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 5 << 20
    """
    cli.write("op.py", source)
    command = ("run", "--ops", "op.py", "--impl", "op.py:wraps", "--giant", "--case", "giant")
    (failure,) = cli(*command).expect(1, "in element 2,147,483,648").having("fail")
    cli("replay", failure["bundle"], "--impl", "op.py:correct").expect(0)
