"""An op with no reference takes its limits from its CPU kernel, run in float64."""

import numpy as np
import pytest

from conformance import Implementation, In, Returned, Size, float16, float32, op
from conformance.session.planning.plan import make_plan
from conformance.session.planning.request import Request
from conformance.session.planning.selection import Selection
from conformance.session.planning.settings import Settings
from conformance.session.runner.run import results_of
from tests.support import failures

pytestmark = pytest.mark.slow

F = float16 | float32


@op(sizes={"B": Size(stretch=9), "N": Size(2, stretch=70)})
def standardize(x: In[F, "B", "N"]) -> Returned[F, "y", "B", "N"]:
    """It has no reference."""


def two_passes(x):
    wide = x.astype(np.result_type(x, np.float32))
    return ((wide - wide.mean(-1, keepdims=True)) / np.sqrt(wide.var(-1, keepdims=True) + 1e-12)).astype(x.dtype)


def exact(x):
    return two_passes(x.astype(np.float64)).astype(x.dtype)


def overflows(x):
    with np.errstate(all="ignore"):
        return np.where(np.isfinite(x * x), exact(x), 0).astype(x.dtype)


def refuses_float64(x):
    assert x.dtype != np.float64
    return two_passes(x)


def misreads_float64(x):
    if x.dtype != np.float64:
        return two_passes(x)
    return np.nan_to_num(x.view(np.float32)[:, ::2].astype(np.float64))


def crashes_on_float64(x):
    import os

    return os.abort() if x.dtype == np.float64 else two_passes(x)


def against(reference, kernel):
    impls = [Implementation("cpu", reference), Implementation("port", kernel)]
    request = Request(Selection([standardize], impls), settings=Settings(level="quick", explain=False))
    return results_of(make_plan(request)).results


@pytest.mark.parametrize("reference", [two_passes, refuses_float64, misreads_float64])
def test_the_more_accurate_side_is_not_blamed_and_a_fault_still_is(reference):
    assert not failures(against(reference, exact))
    assert failures(against(reference, lambda x: exact(x) * x.dtype.type(1.02))) == {("values", "y")}


def test_huge_values_are_tried():
    failed = [each.case for each in against(two_passes, overflows) if each.status == "fail"]
    assert failed and all("huge" in case for case in failed)


def test_a_kernel_that_crashes_in_float64_leaves_the_stated_limit():
    assert not failures(against(crashes_on_float64, lambda x: two_passes(x)))
    assert failures(against(crashes_on_float64, lambda x: -two_passes(x)))


def test_a_bundle_keeps_the_calibrated_limit(cli):
    source = """
        import numpy as np
        from conformance import Implementation, In, Returned, float32, op

        def copy(x):
            return x.copy()

        def one_bit_off(x):
            return np.nextafter(x, np.float32(0))

        @op(implementations=[Implementation("cpu", copy), Implementation("port", one_bit_off)])
        def clone(x: In[float32, "N"]) -> Returned[float32, "y", "N"]:
            "It has no reference."
    """
    cli.write("op.py", source)
    bundle = cli("run", "--ops", "op.py", "--level", "quick").expect(1).having("fail")[0]["bundle"]
    cli("replay", bundle).expect(1)
    cli("replay", bundle, "--impl", "cpu").expect(0)
