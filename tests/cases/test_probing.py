"""`--probe`: inputs that a declaration does not promise."""

import numpy as np
import pytest

from conformance import In, Returned, Size, TopK, float32, int64, op
from tests.support import failures, messages, run

SIZES = {"B": Size(stretch=8), "N": Size(stretch=40)}


def negate(x: In[float32, "B", "N"]) -> Returned[float32, "y", "B", "N"]:
    return -x


NEGATE = op(sizes=SIZES)(negate)


def reads_as_dense(x):
    return -np.lib.stride_tricks.as_strided(x, strides=(x.shape[1] * 4, 4)) if x.strides[0] > 0 else -x


def reads_a_broadcast_row_once(x):
    y = -np.ascontiguousarray(x)
    y[1:] *= x.strides[0] != 0
    return y


def fills_an_empty_batch(x):
    return -x if len(x) else np.zeros((1, x.shape[1]), x.dtype)


def spreads_nan_to_other_rows(x):
    return -x + 0 * x.sum()


def refuses_nan(x):
    if np.isnan(x).any():
        raise ValueError("no NaN, please")
    return -x


def test_a_correct_kernel_passes_every_probe():
    results = run(NEGATE, lambda x: -x, probe=True)
    assert not failures(results)
    for word in ("strided", "offset", "transposed=x", "broadcast=x", "empty=B", "nan=x", "-inf=x"):
        assert any(word in result.case and result.status == "pass" for result in results if result.case)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("kernel", [reads_a_broadcast_row_once, fills_an_empty_batch, spreads_nan_to_other_rows])
def test_a_fault_shows_only_under_probe(kernel):
    assert not failures(run(NEGATE, kernel))
    assert failures(run(NEGATE, kernel, probe=True))


def test_strides_are_tried_without_probe():
    assert failures(run(NEGATE, reads_as_dense))


def test_a_kernel_may_refuse_what_the_op_does_not_promise():
    results = run(NEGATE, refuses_nan, probe=True)
    assert not failures(results)
    assert {result.message for result in results if result.status == "skip"} == {
        "it refuses nonfinite inputs with ValueError"
    }


def test_a_tag_promises_such_inputs_in_every_run():
    promised = op(sizes=SIZES, tags=["nonfinite"])(negate)
    assert "no NaN, please" in messages(run(promised, refuses_nan))


def test_a_case_that_the_reference_refuses_is_dropped_and_counted():
    @op(sizes=SIZES)
    def largest(x: In[float32, "B", "N"]) -> Returned[float32, "y", "B"]:
        return x.max(axis=-1)

    results = run(largest, lambda x: x.max(axis=-1), probe=True)
    assert not failures(results)
    assert any("empty inputs were dropped" in result.message for result in results if result.status == "skip")


def test_a_returned_tensor_may_be_a_view_only_if_the_references_is():
    @op(sizes=SIZES)
    def clone(x: In[float32, "B", "N"]) -> Returned[float32, "y", "B", "N"]:
        return x.copy()

    @op(sizes=SIZES)
    def transpose(x: In[float32, "B", "N"]) -> Returned[float32, "y", "N", "B"]:
        return x.T

    assert "shares its memory" in messages(run(clone, lambda x: x))
    assert not failures(run(clone, lambda x: x.copy()))
    assert not failures(run(transpose, lambda x: x.T))


@pytest.mark.parametrize("compare", [{}, {"expert": TopK(lambda x: x)}])
def test_the_index_of_a_row_with_nan_must_still_be_in_range(compare):
    @op(sizes=SIZES, compare=compare)
    def route(x: In[float32, "B", "N"]) -> Returned[int64, "expert", "B", 1]:
        return x.argmax(axis=-1, keepdims=True)

    def if_nan(index):
        return lambda x: np.where(np.isnan(x).any(axis=-1, keepdims=True), index, x.argmax(axis=-1, keepdims=True))

    assert not failures(run(route, if_nan(0), probe=True))
    assert failures(run(route, if_nan(1 << 20), probe=True))


def test_a_run_without_probe_says_what_it_did_not_try_and_a_bundle_replays(cli):
    cli.write(
        "clone.py",
        """
        from conformance import In, Returned, float32, op

        @op
        def clone(x: In[float32, "B", "N"]) -> Returned[float32, "y", "B", "N"]:
            return x.copy()

        def itself(x):
            return x if 0 in x.strides else x.copy()
        """,
    )
    words = ("run", "--ops", "clone.py", "--impl", "clone.py:itself", "--level", "quick")
    cli(*words).expect(0, "Not tried", "--probe")
    probed = cli(*words, "--probe").expect(1, "shares its memory")
    assert "Not tried" not in probed.stdout
    cli("replay", probed.having("fail")[0]["bundle"]).expect(1, "shares its memory")


@op
def add_caches(a: In[float32, "B", "H", "D"], b: In[float32, "B", "H", "D"]) -> Returned[float32, "c", "B", "H", "D"]:
    return a + b


@pytest.mark.parametrize("axis", [0, 1])
def test_a_kernel_that_takes_one_tensors_gaps_for_anothers_fails(axis):
    def kernel(a, b):
        if a.flags.c_contiguous and b.strides[axis + 1 :] == a.strides[axis + 1 :]:
            b = np.lib.stride_tricks.as_strided(b, strides=a.strides)
        return a + b

    assert failures(run(add_caches, kernel, probe=True))
    assert not failures(run(add_caches, lambda a, b: a + b, probe=True))


@op
def row_sum_of_exponentials(x: In[float32, "B", "N"]) -> Returned[float32, "y", "B"]:
    return np.exp(x - x.max(axis=1, keepdims=True)).sum(axis=1)


def test_a_first_block_that_is_wholly_masked_is_tried():
    def unguarded(x):
        first_block = x[:, :16384].max(axis=1)
        with np.errstate(invalid="ignore"):
            return row_sum_of_exponentials.reference(x) + (first_block - first_block)

    options = {"level": "standard", "probe": True, "case": "*-inf-start*"}
    assert failures(run(row_sum_of_exponentials, unguarded, **options))
    assert not failures(run(row_sum_of_exponentials, row_sum_of_exponentials.reference, **options))
