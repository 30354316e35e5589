"""Other forms of an example: more or fewer axes, an axis to broadcast, another order of the axes, and a stride of 0."""

import math

import numpy as np
import pytest

import conformance
from tests.infer.examples import checked
from tests.infer.guessed import normal

pytestmark = pytest.mark.usefixtures("in_a_scratch_folder")

X, W = normal(6, 16), normal(16)


def scaled(x, w):
    return x * w


def scaled_by_rows(x, w, count=lambda shape: math.prod(shape[:-1])):
    rows, out = x.reshape(-1, x.shape[-1]), np.zeros(x.shape, x.dtype)
    out.reshape(rows.shape)[: count(x.shape)] = (rows * w)[: count(x.shape)]
    return out


def scales_only_the_batch(x, w):
    return scaled_by_rows(x, w, count=lambda shape: shape[0])


def message_of(kernel, example, reference, **options):
    with pytest.raises(AssertionError) as failure:
        conformance.check(kernel, example, targets=["numpy"], reference=reference, vary=True, level="quick", **options)
    return str(failure.value)


def test_a_kernel_that_flattens_its_leading_axes_gets_more_of_them():
    example = {"x": X, "w": W}
    failed, summary = checked(scaled_by_rows, example, scaled)
    assert not failed and "x.ndim" in summary and "the number of axes" not in summary
    message = message_of(scales_only_the_batch, example, scaled)
    assert "x has 3 axes, as axis 0 is split in two" in message and 'keep=["x.ndim"]' in message
    assert not checked(scales_only_the_batch, example, scaled, keep=["x.ndim"])[0]


@pytest.mark.parametrize("kind", ["no check", "a check", "a branch", "a message"])
def test_a_kernel_for_one_number_of_axes_gets_no_other(kind):
    def plain(x, w):
        return np.stack([x[row, : x.shape[1]] * w for row in range(x.shape[0])])

    def checks(x, w):
        assert x.ndim == 2
        return plain(x, w)

    def branches(x, w):
        return plain(x if x.ndim > 1 else x[None], w)

    def tells(x, w):
        assert len(x), f"no rows in {x.ndim} axes"
        return plain(x, w)

    kernel = {"no check": plain, "a check": checks, "a branch": branches, "a message": tells}[kind]
    failed, summary = checked(kernel, {"x": X, "w": W}, scaled)
    assert not failed and "the number of axes" in summary and "refused 0" in summary


def test_a_form_is_left_out_if_the_reference_takes_it_only_by_accident():
    def centred(x):
        return x - x.mean(axis=1, keepdims=True)

    def kernel(x):
        assert x.ndim >= 2
        return x - x.mean(axis=-1, keepdims=True)

    assert not checked(kernel, {"x": X}, centred)[0]


def test_an_axis_stays_if_another_argument_goes_with_it():
    def by_rows_and_columns(x, rows, w, width):
        return x * rows * w

    def kernel(x, rows, w, width):
        last = x.ndim - 1
        return np.stack([x[row, :width] * rows[row] * w[: x.shape[last]] for row in range(len(rows))])

    example = {"x": X, "rows": normal(6, 1), "w": W, "width": 16}
    failed, summary = checked(kernel, example, by_rows_and_columns)
    assert not failed and "the number of axes" in summary


def test_an_op_that_is_told_its_axis_gets_other_numbers_of_axes():
    def summed(x, axis):
        return np.cumsum(x, axis)

    def through_a_helper(tensor, axis, most_axes=8):
        axis = min(axis % tensor.ndim, most_axes - 1)
        return np.cumsum(tensor, axis)

    example = {"x": X, "axis": -1}
    assert not checked(lambda x, axis: through_a_helper(x, axis), example, summed)[0]
    failed = checked(lambda x, axis: through_a_helper(x, axis, 2), example, summed)[0]
    assert failed and all("form=split" in each.case for each in failed)


def test_a_tensor_with_no_axes_is_tried():
    def kernel(x, width=lambda x: x.shape[-1] if x.shape else 1):
        assert x.ndim <= 4
        return np.abs(x.reshape(x.size // width(x), -1)).reshape(x.shape)

    assert not checked(kernel, {"x": X}, lambda x: np.abs(x))[0]
    assert "x has no axes" in message_of(lambda x: kernel(x, lambda x: x.shape[-1]), {"x": X}, lambda x: np.abs(x))


def test_a_tensor_that_the_kernel_broadcasts_gets_an_axis_of_1():
    def added(x, y):
        return x + y

    def kernel(x, y):
        return x + np.broadcast_to(y, x.shape)

    def repeats_the_elements(x, y):
        return x + (np.broadcast_to(y, x.shape) if y.shape[1] > 1 else np.resize(y, x.shape))

    def broadcasts_nothing(x, y):
        return (x.ravel() + y.ravel()).reshape(x.shape)

    example, tie = {"x": X, "y": X[::-1].copy()}, "y.shape[1] == x.shape[1]"
    assert not checked(kernel, example, added)[0] and not checked(broadcasts_nothing, example, added)[0]
    message = message_of(repeats_the_elements, example, added)
    assert "y has length 1 on axis 1, to be broadcast" in message and f'keep=["{tie}"]' in message
    assert not checked(repeats_the_elements, example, added, keep=[tie])[0]


def test_a_flag_is_tried_with_the_order_of_axes_that_it_announces():
    def product(a, b, transposed=False):
        return a @ (b.T if transposed else b)

    def reshapes(a, b, transposed=False):
        return a @ (b.reshape(b.shape[::-1]) if transposed else b)

    example = {"a": X, "b": normal(16, 10)}
    failed, summary = checked(product, example, product)
    assert not failed and "transposed = False" not in summary
    assert "transposed is True, with the axes of b in the order [1, 0]" in message_of(reshapes, example, product)
    assert not checked(reshapes, example, product, keep=["transposed"])[0]
    assert not checked(reshapes, example, product, domains={"transposed": conformance.OneOf(False)})[0]


def test_a_data_format_is_tried_with_its_order_of_axes():
    def biased(x, bias, data_format):
        return x + (bias if data_format == "NHWC" else bias[:, None, None])

    def by_planes(x, bias, data_format):
        return (x.reshape(len(x), len(bias), -1) + bias[:, None]).reshape(x.shape)

    example = {"x": normal(2, 3, 4, 5), "bias": normal(3), "data_format": "NCHW"}
    assert not checked(biased, example, biased)[0]
    failed = checked(by_planes, example, biased)[0]
    assert failed and all("data_format=NHWC" in each.case for each in failed)


def test_another_form_of_a_strided_example_with_an_output_runs():
    def doubled(x, out):
        out[...] = 2 * x

    def kernel(x, out):
        assert x.ndim >= 1
        np.add(x, x, out=out)

    failed, summary = checked(kernel, {"x": X.T, "out": np.zeros_like(X).T}, doubled)
    assert not failed and "x.ndim" in summary and "rejected 0" in summary


@pytest.mark.parametrize("shape", [(12,), (6, 16)])
def test_a_stride_of_0_is_tried(shape):
    def at_least_one_apart(x):
        return -np.lib.stride_tricks.as_strided(x, strides=[each or x.itemsize for each in x.strides])

    example = {"x": normal(*shape)}
    failed = checked(at_least_one_apart, example, lambda x: -x)[0]
    assert "expanded=x" in {each.case for each in failed}
    assert not checked(at_least_one_apart, example, lambda x: -x, keep=["x.strides"])[0]
    assert not checked(lambda x: 0 - x.copy(), example, lambda x: -x)[0]


def test_a_mode_that_changes_the_dtype_of_a_result_is_no_other_order():
    def negated(x, widened=False):
        return (-x).astype(np.float64 if widened else x.dtype)

    failed, summary = checked(negated, {"x": X}, negated)
    assert not failed and "widened = False" in summary


def test_offsets_that_may_be_none_are_left_out():
    def summed(x, starts=None):
        parts = [x] if starts is None else np.split(x, starts[1:-1])
        return np.concatenate([each.cumsum(0) for each in parts])

    def forgets_to_carry(x, starts=None):
        return summed(x, np.array([0, len(x) // 2, len(x)]) if starts is None else starts)

    example = {"x": X, "starts": np.array([0, 1, 4, 6], np.int32)}
    assert not checked(summed, example, summed)[0]
    message = message_of(forgets_to_carry, example, summed)
    assert "starts is None" in message and 'keep=["starts"]' in message
    assert not checked(forgets_to_carry, example, summed, keep=["starts"])[0]


def test_a_group_has_other_lengths_if_the_kernel_works_it_out_from_the_shapes():
    def scaled(weights, scales):
        return weights * np.repeat(scales, len(weights) // len(scales), axis=0)

    def per_tile(weights, scales, tile=1):
        groups, _ = scales.shape
        return weights * scales[np.arange(len(weights)) // tile * tile // (len(weights) // groups)]

    def built_in(weights, scales):
        return weights * scales[np.arange(len(weights)) // 128]

    example = {"weights": normal(256, 4), "scales": normal(2, 4)}
    assert not checked(built_in, example, scaled)[0]
    assert not checked(lambda weights, scales: per_tile(weights, scales), example, scaled)[0]
    assert checked(lambda weights, scales: per_tile(weights, scales, 64), example, scaled)[0]
