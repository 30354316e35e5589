"""Lists, packed dtypes and sizes that follow from the data."""

import numpy as np
import pytest

from conformance import (
    Implementation,
    In,
    InOut,
    Out,
    Packed,
    Returned,
    Scalar,
    Size,
    bool_,
    float32,
    int4,
    int8,
    int32,
    op,
    uint4,
    uint16,
    uint32,
)  # fmt: skip
from conformance.spec.errors import DefinitionError
from tests.support import failures, messages, run

REFERENCE = Implementation("reference")


@op(sizes={"L": Size(1, 3)})
def doubled(
    xs: In[list[float32], "L", "N"], more: InOut[list[int32], "L", 1] | None
) -> Returned[list[float32], "ys", "L", "N"]:
    for each in more or ():
        each[...] = 0
    return [2 * x for x in xs]


def correct_doubled(xs, more):
    for each in more or ():
        each[0] = 0
    return [x + x for x in xs]


@pytest.mark.parametrize(
    ("kernel", "expected"),
    [
        (REFERENCE, set()),
        (correct_doubled, set()),
        (lambda xs, more: correct_doubled(xs, more and more[:2]), {("values", "more[2]")}),
        (lambda xs, more: correct_doubled(xs[:2], more), {("values", "ys[2]")}),
        (lambda xs, more: correct_doubled([*xs, xs[0]][: max(2, len(xs))], more), {("values", "ys[1]")}),
    ],
)
def test_each_tensor_of_a_list_has_its_own_verdict(kernel, expected):
    assert failures(run(doubled, kernel, level="standard")) == expected


@op(inputs=lambda draw: {"order": draw["order"].shaped(3).distinct(0, 2), "how": draw["how"].pick(["max", "min"])})
def reduced(x: In[uint16, 3, "N"], order: Scalar[list[int], 3], how: str, extra: list[int]) -> Returned[uint32, "y", 3]:
    return getattr(x[order], how)(axis=1) + np.uint32(sum(extra))


def test_lists_of_numbers_and_strings_reach_the_kernel_as_they_are():
    def kernel(x, order, how, extra):
        assert (type(order), type(order[0]), type(how)) == (list, int, str)
        return np.array([getattr(x[row], how)() for row in order], np.uint32) + np.uint32(sum(extra))

    assert not failures(run(reduced, kernel))
    assert failures(run(reduced, lambda x, order, how, extra: kernel(x, sorted(order), how, extra)))


@op(sizes={"K": Size(8, multiple_of=8)})
def repacked(w: In[uint4, "K", "N", Packed(int32, axis=0)], out: Out[int4, "N", "K", Packed(int8)]) -> None:
    out[...] = w.T - 8


def repacking(first_half):
    def kernel(w, out):
        assert (w.dtype, out.dtype, out.shape) == (np.int32, np.int8, (w.shape[1], 4 * len(w)))
        values = np.stack([w >> shift & 15 for shift in range(0, 32, 4)], axis=1).reshape(-1, w.shape[1]).T ^ 8
        out[...] = (values[:, first_half::2] | values[:, 1 - first_half :: 2] << 4).astype(np.uint8).view(np.int8)

    return kernel


def test_a_kernel_gets_packed_tensors_and_a_failure_names_the_element():
    assert not failures(run(repacked, repacking(0))) | failures(run(repacked, REFERENCE))
    assert "of 8 elements differ" in messages(run(repacked, repacking(1)))


@op(sizes={"N": "sum(keep)"})
def scattered(values: In[float32, "N"], keep: In[bool_, "B"], count: Scalar[int, "N"]) -> Returned[float32, "y", "B"]:
    y = np.zeros(len(keep), values.dtype)
    y[keep] = values[:count]
    return y


def test_a_size_follows_from_the_data_and_may_be_zero():
    def needs_a_value(values, keep, count):
        return scattered.reference(values, keep, count) + 0 * values[0]

    assert not failures(run(scattered, scattered.reference))
    assert failures(run(scattered, needs_a_value)) == {("exception", None)}


def test_a_file_that_contradicts_such_a_size_is_refused(cli):
    arrays = {"hidden": np.ones((3, 2), np.float32), "is_prefill": np.ones(1, bool)}
    np.savez(cli.folder / "call.npz", cu_seqlens=np.array([0, 2], np.int32), **arrays)
    cli("run", "rebuild_padding", "--target", "numpy", "--inputs", "call.npz").expect(2, "N = cu_seqlens[-1] = 2")


@pytest.mark.parametrize(
    ("annotation", "options", "words"),
    [
        ('InOut[list[int32], "L", "N"]', {"sizes": {"L": Size()}}, "needs a bound on its length"),
        ("InOut[list[int32]]", {}, "needs a size for its length"),
        ('InOut[int4 | int8, "N"]', {}, "cannot be in a set"),
        ('InOut[int8, "N", Packed()]', {}, "Packed is for"),
        ('InOut[int4, "N", Packed(axis=1)]', {}, "has no axis 1"),
        ('InOut[float32, "N"]', {"gradients": ["x"]}, "changes no argument"),
        ('InOut[float32, "N"]', {"sizes": {"N": "sum(x) + y"}}, "unknown size or argument 'y'"),
    ],
)
def test_a_broken_declaration_is_refused(annotation, options, words):
    def function(x): ...

    function.__annotations__["x"] = annotation
    with pytest.raises(DefinitionError, match=words):
        op(**options)(function)
