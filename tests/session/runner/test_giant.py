"""The giant case. All but one test scale 2^31 down, which only the runner's process needs to know."""

import numpy as np
import psutil
import pytest

from conformance import Implementation, In, InOut, Ints, Out, Returned, Scalar, Size, float32, int8, int32, int64, op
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


@op(domains={"table": Ints(0, "P - 1", pad=-1)})
def read_blocks(
    cache: In[int8, "P", "S", "D"], table: In[int32, "B", 3], scale: In[int32, "B"]
) -> Returned[int32, "out", "B"]:
    return (cache[table].sum(axis=(2, 3), dtype=np.int32) * (table >= 0)).sum(axis=1, dtype=np.int32) ^ scale


@op(
    sizes={"P": Size(min=8), "S": Size(min=4), "B": Size(max=8)}, domains={"slots": Ints(0, "P * S - 1", distinct=True)}
)
def write_slots(cache: InOut[int8, "P", "S", "D"], slots: In[int64, "B"], values: In[int8, "B", "D"]) -> None:
    cache.reshape(-1, cache.shape[2])[slots] = values


def reading(wrap):
    def kernel(cache, table, scale):
        block = cache[0].size
        places = (table.astype(np.int64) * block % wrap)[..., None] + np.arange(block)
        sums = cache.reshape(-1)[places % cache.size].sum(axis=2, dtype=np.int32) * (table >= 0)
        return sums.sum(axis=1, dtype=np.int32) ^ scale

    return kernel


def writing(wrap):
    def kernel(cache, slots, values):
        cache.reshape(-1)[(slots * cache.shape[2] % wrap)[:, None] + np.arange(cache.shape[2])] = values

    return kernel


@pytest.mark.usefixtures("scaled_down")
@pytest.mark.parametrize(
    ("declared", "kernel", "output"), [(read_blocks, reading, "out"), (write_slots, writing, "cache")]
)
def test_an_offset_into_a_pool_that_wraps_around_fails(declared, kernel, output):
    assert not failures(run(declared, kernel(1 << 62), case="giant-pool", giant=True))
    results = run(declared, kernel(LIMIT), case="giant-pool", giant=True)
    assert failures(results) == {("values", output)} and "moved to the last" in messages(results)


@pytest.mark.usefixtures("scaled_down")
def test_integers_that_index_nothing_make_no_pool():
    @op(domains={"shift": Ints(0, 7)})
    def total(x: In[int8, "N", "D"], shift: In[int32, 1]) -> Returned[int32, "out", 1]:
        return x.sum(dtype=np.int32) >> shift

    request = Request(Selection([total], ["reference"]), Scope("giant-pool"), Settings(giant=True))
    assert any("has no pool" in each.message for each in results_of(make_plan(request)).results if each.case)
