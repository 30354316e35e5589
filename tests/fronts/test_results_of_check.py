"""The reference decides which results there are, what their dtypes are, and whose memory they have."""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn

import conformance
from conformance import Inconclusive
from tests.fronts.test_given_call import X, check, fails

pytestmark = pytest.mark.usefixtures("in_a_scratch_folder")


@dataclass
class Both:
    doubled: np.ndarray
    label: str


@pytest.mark.parametrize(
    ("kernel", "reference", "words"),
    [
        (lambda x: (x * 2,), lambda x: (x * 2, x + 1), r"gave no return\[1\]"),
        (lambda x: (x * 2, None), lambda x: (x * 2, x + 1), r"gave no return\[1\]"),
        (lambda x: {"a": x * 2}, lambda x: {"a": x * 2, "b": x + 1}, r"gave no return\[b\]"),
        (lambda x: None, lambda x: x * 2, "gave no return"),
        (lambda x: (x, x + 1), lambda x: (x * 2, x + 1), r"These differ: return\[0\]\n"),
        (lambda x: x != 0, lambda x: x * 2, "The dtype is bool, expected float32"),
        (lambda x: (x * 2).astype(np.float16), lambda x: x * 2, "The dtype is float16, expected float32"),
        (lambda x: x.astype(np.float64) * 2, lambda x: x * 2, "The dtype is float64, expected float32"),
        (lambda x: x.argmax(1).astype(np.int32), lambda x: x.argmax(1), "The dtype is int32, expected int64"),
        (lambda x: (x * 2, "bad"), lambda x: (x * 2, "ok"), r"return\[1\] is 'bad', expected 'ok'"),
        (lambda x: Both(x * 3, "ok"), lambda x: Both(x * 2, "ok"), r"These differ: return\[doubled\]\n"),
        (lambda x: x.reshape(-1), lambda x: x.flatten(), "return shares its memory with the argument x"),
        (lambda x: [x * 2] * 2, lambda x: [x * 2, x * 2], r"return\[1\] shares its memory with return\[0\]"),
        (lambda x: ((y := x * 2), y[1:]), lambda x: (x * 2, x[1:] * 2), "shares its memory"),
    ],
)
def test_a_result_that_differs_from_the_references_fails(kernel, reference, words):
    fails(words, kernel, {"x": X}, reference)
    check(reference, {"x": X}, reference)


@pytest.mark.parametrize(
    ("kernel", "reference"),
    [
        (lambda x: x * 2, lambda x: x.astype(np.float64) * 2),
        (lambda x: (x * 2).astype(np.float16), lambda x: (x * 2).astype(np.float16)),
        (lambda x: x.sum().item(), lambda x: x.sum()),
        (lambda x: (x * 2, np.int32(len(x))), lambda x: (x * 2, len(x))),
        (lambda x: x.reshape(-1), lambda x: x.reshape(-1)),
        (lambda x: x, lambda x: x.astype(np.float32, copy=False)[...]),
        (lambda x: x.flatten(), lambda x: x.reshape(-1)),
        (lambda x: [x * 2] * 2, lambda x: [x * 2] * 2),
        (lambda x: np.split(x * 2, 2, axis=1), lambda x: [x[:, :32] * 2, x[:, 32:] * 2]),
        (lambda x: np.negative(x, out=x), lambda x: np.negative(x, out=x).copy()),
    ],
)
def test_a_result_that_the_reference_allows_passes(kernel, reference):
    check(kernel, {"x": X}, reference)


def in_turn(count):
    buffers = []

    def kernel(x):
        buffers.append(buffers.pop(0) if len(buffers) == count else np.empty_like(x))
        return np.multiply(x, 2, out=buffers[-1])

    return kernel


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("x", [X, np.ones(5, np.int32)], ids=["floats", "equal integers"])
def test_a_later_call_must_not_write_to_an_earlier_result(x, count):
    fails("wrote to the return that an earlier call returned", in_turn(count), {"x": x}, lambda x: x * 2)


def test_a_class_may_keep_its_buffers_and_a_function_its_constants():
    class Kernel:
        def __init__(self):
            self.kernel = in_turn(1)

        def __call__(self, x):
            return self.kernel(x)

    table = np.arange(5)
    check(Kernel, {"x": X}, lambda x: x * 2)
    check(lambda x: (x * 2, table), {"x": X}, lambda x: (x * 2, np.arange(5)))


def test_a_bundle_of_a_shared_result_replays(cli):
    cli.write("k.py", "def view(x): return x[1:]\ndef copy(x): return x[1:].copy()")
    fails("shares its memory", "k.py:view", {"x": X}, lambda x: x[1:].copy())
    (bundle,) = (cli.folder / ".conformance").iterdir()
    cli("replay", bundle).expect(1, "shares its memory")
    cli("replay", bundle, "--impl", "k.py:copy").expect(0)


def leaves_a_tail(x):
    y = np.empty_like(x) if isinstance(x, np.ndarray) else x.new_empty(x.shape)
    y[:, :56] = x[:, :56] * 2
    return y


@pytest.mark.parametrize(
    ("kernel", "words"),
    [(leaves_a_tail, "return has elements that are unwritten"), (lambda x: 0, "only returns 0")],
)
def test_two_targets_that_agree_on_too_little_are_inconclusive(kernel, words):
    with pytest.raises(Inconclusive, match=words):
        conformance.check(kernel, {"x": X}, targets=["numpy", "torch:cpu"])


def test_a_failure_outranks_a_target_that_cannot_run():
    options = {"targets": ["numpy", "opencl:7"], "reference": lambda x: x * 2}
    with pytest.raises(Inconclusive, match="opencl:7 ran no kernel"):
        conformance.check(lambda x: x * 2, {"x": X}, **options)
    with pytest.raises(AssertionError, match="FAIL  <lambda> · numpy · example"):
        conformance.check(lambda x: x * 3, {"x": X}, **options)
    assert issubclass(Inconclusive, conformance.UsageError) and not issubclass(Inconclusive, AssertionError)


def test_an_accident_on_a_varied_input_fails_and_too_many_refusals_are_inconclusive():
    def only_the_example(x):
        assert x.shape == X.shape
        return x * 2

    options = {"vary": True, "level": "quick"}
    fails(
        "raised IndexError",
        lambda x: x * np.full(64, 2, x.dtype)[np.arange(x.shape[1])],
        (X,),
        lambda x: x * 2,
        **options,
    )
    with pytest.warns(UserWarning), pytest.raises(Inconclusive, match=r"no case that changes x.shape\[0\], x"):
        check(only_the_example, (X,), lambda x: x * 2, **options)


def test_a_first_target_that_crashes_on_other_sizes_is_inconclusive():
    def kernel(x):
        import ctypes

        return x * 2 if x.shape[1] <= 64 else ctypes.string_at(0)

    with pytest.raises(Inconclusive, match="the reference crashes"):
        conformance.check(kernel, {"x": X}, targets=["numpy", "torch:cpu"], vary=True, level="quick")


def appends(sign):
    def kernel(x, cache, lengths):
        cache["keys"] = np.concatenate([cache["keys"], sign * x])
        lengths[0] += 1
        return x * 2

    return kernel


def test_a_list_or_a_dict_that_the_call_changes_is_compared():
    example = {"x": X, "cache": {"keys": X * 3}, "lengths": [4]}
    check(appends(1), example, appends(1))
    fails(r"These differ: new cache\[keys\]\n", appends(-1), example, appends(1))
    fails(r"gave no len\(cache\)", lambda x, cache, lengths: x * 2, example, appends(1))


def test_a_change_of_an_arguments_shape_is_compared():
    import torch

    options = {"target": "torch:cpu", "reference_target": "torch:cpu"}
    fails("The kernel changed x", lambda x: x.t_().t() * 2, {"x": X[:, :4].copy()}, lambda x: x * 2, **options)
    add = lambda x, out: torch.add(x, 1, out=out)  # noqa: E731
    check(add, {"x": X, "out": torch.empty(0)}, add, **options)


def log_softmax(x):
    shifted = x - x.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def test_a_container_keeps_its_class():
    import torch

    def kernel(x, size, names):
        return x * size.numel() * len(names["none"] + [1])

    check(kernel, {"x": X, "size": torch.Size([2, 3]), "names": defaultdict(list)}, lambda x, size, names: x * 6)


@pytest.mark.parametrize(("dtype", "mask"), [("float32", -1e9), ("float16", -1e4), ("float32", -3e38)])
def test_a_mask_does_not_hide_the_values_beside_it(dtype, mask):
    example = {"x": X.astype(dtype), "mask": np.where(np.arange(64) > 9, mask, 0).astype(dtype)}
    check(lambda x, mask: x + mask, example, lambda x, mask: x + mask)
    fails("These differ", lambda x, mask: mask + x * x.dtype.type(1.1), example, lambda x, mask: x + mask)
    check(lambda x, mask: log_softmax(x + mask), example, lambda x, mask: log_softmax(x + mask))
    fails("These differ", lambda x, mask: log_softmax(mask - x), example, lambda x, mask: log_softmax(x + mask))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_mask_may_be_the_lowest_number_of_the_dtype(dtype):
    def masked(x, sign=1):
        return np.where(x > -1, sign * x, np.finfo(x.dtype).min)

    check(masked, (X.astype(dtype),), masked)
    fails("These differ", lambda x: masked(x, -1), (X.astype(dtype),), masked)


def test_a_count_that_rounding_moves_a_little_may_not_be_anything():
    x = np.random.default_rng(0).random((4, 4096)).astype(bfloat16)
    check(lambda x: (x * x > 0.1).sum(1), (x,), lambda x: (x * x > 0.1).sum(1))
    fails("These differ", lambda x: (x * x < 0.1).sum(1), (x,), lambda x: (x * x > 0.1).sum(1))


def test_float8_inputs_leave_a_float32_result_a_limit_that_zeros_fail():
    example = {"w": X.astype(float8_e4m3fn), "scale": X[0]}
    check(lambda w, scale: w.astype(scale.dtype) * scale, example, lambda w, scale: w * scale)
    fails("These differ", lambda w, scale: w.astype(scale.dtype) * 0, example, lambda w, scale: w * scale)


def test_an_update_below_the_limit_is_inconclusive_until_it_has_a_tolerance():
    def step(weights, gradient, sign=1):
        weights -= sign * 1e-3 * gradient.astype(weights.dtype)
        return gradient * 2

    example = 1 + X / 50, X.astype(bfloat16)
    for sign in (0, -1):
        with pytest.raises(Inconclusive, match="weights changes by less than its limit"):
            check(partial(step, sign=sign), example, step)
    check(step, example, step, compare={"weights": conformance.Tolerance(rtol=1e-6)})
    fails("weights", partial(step, sign=-1), example, step, compare={"weights": conformance.Tolerance(rtol=1e-6)})


def test_a_transposed_view_of_a_square_argument_is_not_that_argument():
    def doubled(x):
        x *= 2
        return x

    options = {"targets": ["numpy"], "reference": doubled}
    example = {"x": np.arange(16, dtype=np.float32).reshape(4, 4)}
    conformance.check(lambda x: doubled(x)[...], example, **options)
    with pytest.raises(AssertionError, match="These differ: return"):
        conformance.check(lambda x: doubled(x).T, example, **options)
