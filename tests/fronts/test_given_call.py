"""`check` tests the call as it was given, and changes nothing that a correct kernel may rely on."""

import copy
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import conformance
from conformance import Inconclusive, UsageError
from conformance.infer.examples import Check, check_examples
from conformance.reports.overview import Overview
from conformance.session.planning.settings import Settings
from tests.support import Workspace

pytestmark = pytest.mark.usefixtures("in_a_scratch_folder")
X, Y = np.random.default_rng(0).standard_normal((2, 4, 64), np.float32)


def check(kernel, example, reference, target="numpy", **options):
    conformance.check(kernel, example, targets=[target], reference=reference, **options)


def fails(words, *arguments, **options):
    with pytest.raises(AssertionError, match=words):
        check(*arguments, **options)


def as_if_dense(x):
    return as_strided(x, strides=np.empty(x.shape, x.dtype).strides) * 2


@pytest.mark.parametrize(
    "x", [X.T, X[:, ::2], X[::-1], np.broadcast_to(X[0], (3, 64))], ids=str.split("T gaps back same")
)
def test_the_kernel_gets_the_strides_of_the_example(x):
    strides = x.strides
    check(lambda x: x * (2 + (x.strides != strides)), {"x": x}, lambda x: x * 2)
    fails("These differ: return", as_if_dense, {"x": x}, lambda x: x * 2)


def test_the_kernel_gets_an_unaligned_start():
    def needs_alignment(x):
        return x * (2 + bool(x.ctypes.data % 16))

    check(needs_alignment, {"x": X[0]}, lambda x: x * 2)
    fails("3 times|1.5 times", needs_alignment, {"x": X[0, 1:]}, lambda x: x * 2)


def test_varied_cases_keep_the_order_of_the_axes():
    options = {"vary": True, "level": "quick", "keep": ["x.strides"]}
    check(lambda x: x * (3 - x.flags.f_contiguous), {"x": X.T}, lambda x: x * 2, **options)


def test_a_layout_that_the_target_lacks_is_named_in_a_failure():
    check(lambda x: x * 2, {"x": X[::-1]}, lambda x: x * 2, "torch:cpu")
    words = "Unlike in the given call, x was dense and aligned: torch has no negative strides"
    fails(words, lambda x: x * 3, {"x": X[::-1]}, lambda x: x * 2, "torch:cpu")


def forwards(src, dst):
    for place in range(len(src)):
        dst[place] = src[place]


def through_a_copy(src, dst):
    dst[...] = src.copy()


def test_tensors_that_overlap_still_do(tmp_path):
    example = {"src": X[0, :-1], "dst": X[0, 1:]}
    check(through_a_copy, example, through_a_copy)
    fails(r"These differ: memory\[src,dst\]", forwards, example, through_a_copy)
    (bundle,) = (tmp_path / ".conformance").iterdir()
    Workspace(tmp_path)("replay", bundle).expect(1)
    Workspace(tmp_path)("replay", bundle, "--impl", f"{__file__}:through_a_copy").expect(0)


def test_one_tensor_may_be_two_arguments():
    def reference(x, out):
        through_a_copy(x[::-1], out)

    check(reference, {"x": X, "out": X}, reference)
    fails("These differ: x", lambda x, out: forwards(x[::-1], out), {"x": X, "out": X}, reference)


def test_varied_cases_take_apart_tensors_that_are_only_read():
    options = {"vary": True, "level": "quick"}
    check(lambda a, b: a + b, {"a": X, "b": X}, lambda a, b: a + b, **options)
    fails("return", lambda a, b: a + a, {"a": X, "b": X}, lambda a, b: a + b, **options)
    fails("return", lambda a, b: a + b + (a is b), {"a": X, "b": X}, lambda a, b: a + b, **options)


def subtract(x, y, /):
    return x - y


def test_names_bind_by_name_and_a_tuple_by_position():
    check(subtract, {"y": Y, "x": X}, lambda x, y: x - y)
    fails("-1 times", lambda y, x, /: y - x, {"x": X, "y": Y}, lambda x, y: x - y)
    check(lambda *both: both[0] - both[1], [(X, Y), (Y, X)], subtract)
    fails("-1 times", lambda y, x: x - y, (X, Y), subtract)


@pytest.mark.parametrize(
    ("kernel", "example", "words"),
    [
        (lambda x, alpha=1, beta=0: x, {"x": X, "bta": 3}, "unknown argument 'bta'; did you mean 'beta'"),
        (lambda *values: values[0], {"x": X}, "give them as a tuple"),
        (max, {"x": X}, "does not take x by name"),
        (lambda x: x, [X], "a dict of arguments by name, or a tuple"),
        (lambda x: x.cache, {"x": SimpleNamespace(cache=[X])}, "an object that holds tensors"),
        (lambda x, y: x, {"x": X, "y": X.view(np.int32)}, "x and y share memory in different dtypes"),
        (lambda x: (x * 2, object()), {"x": X}, r"return\[1\] is a object, which cannot be compared"),
    ],
)
def test_a_call_that_cannot_be_made_as_given_is_refused(kernel, example, words):
    with pytest.raises(UsageError, match=words):
        check(kernel, example, lambda **values: values["x"] * 2)


def test_the_ops_of_torch_take_names_and_out():
    import torch

    example = {"other": Y, "self": X, "alpha": 2}
    check(torch.ops.aten.sub.Tensor, example, lambda self, other, alpha: self - alpha * other, "torch:cpu")
    example = {"input": X, "other": Y, "out": Y * 0}
    check(torch.add, example, lambda input, other, out: np.add(input, other, out=out), "torch:cpu")


@pytest.mark.parametrize("vary", [False, True])
def test_numpys_scalars_and_dtypes_stay_as_they_are(vary):
    def kernel(x, rows, scale, dtype):
        assert (type(rows), type(scale), dtype) == (np.int64, np.float32, np.dtype("float16"))
        return (x[:rows] * scale).astype(dtype)

    example = {"x": X, "rows": np.int64(4), "scale": np.float32(2), "dtype": np.dtype("float16")}
    check(
        kernel,
        example,
        lambda x, rows, scale, dtype: (x * scale).astype(dtype),
        vary=vary,
        level="quick" if vary else None,
    )


@pytest.mark.parametrize("target", ["numpy", "torch:cpu", "paddle:cpu"])
def test_complex_tensors_go_in_and_come_out(target):
    example = {"z": X + 1j * Y}
    check(lambda z: z * z, example, lambda z: z * z, target)
    fails(r"(?s)return\[re,im\].*axis 2=1", lambda z: (z * z).conj(), example, lambda z: z * z, target)


def test_pairs_of_real_numbers_are_not_a_complex_result():
    fails(r"gave no return\[re,im\]", lambda x: np.stack([x, x], -1), {"x": X}, lambda x: x + 1j * x)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_layer_may_be_the_reference(dtype):
    import torch

    layer = torch.nn.Linear(64, 8).to(getattr(torch, dtype))
    example, wrong = {"input": torch.tensor(X).to(layer.weight.dtype)}, copy.deepcopy(layer)
    wrong.bias.data += 0.2
    check(copy.deepcopy(layer), example, layer, "torch:cpu")
    check(layer, example, lambda input: layer(input), "torch:cpu", reference_target="torch:cpu")
    fails("These differ: return", wrong, example, layer, "torch:cpu")


def scaled_backwards(factor):
    def kernel(x, y):
        product = x * y
        return product * factor + (product * (1 - factor)).detach()

    return kernel


@pytest.mark.parametrize("options", [{}, {"reference_target": "torch:cpu"}, {"vary": True, "level": "quick"}])
def test_a_tensor_that_requires_a_gradient_has_it_checked(options, tmp_path):
    import torch

    x = torch.tensor(X, requires_grad=True)
    for y in (torch.tensor(Y), x):
        check(scaled_backwards(1), {"x": x, "y": y}, lambda x, y: x * y, "torch:cpu", **options)
    fails("These differ: x.grad\n", scaled_backwards(2), (x, Y), lambda x, y: x * y, "torch:cpu", **options)
    cli, (bundle,) = Workspace(tmp_path), (tmp_path / ".conformance").glob("kernel-*")
    cli.write("k.py", "def right(x, y): return x * y\ndef wrong(x, y): return 2 * x * y - (x * y).detach()")
    cli("replay", bundle, "--impl", "k.py:right").expect(0)
    cli("replay", bundle, "--impl", "k.py:wrong").expect(1, "x.grad")


def test_a_gradient_that_is_missing_or_cannot_be_had_is_not_green():
    import paddle

    example = {"x": paddle.to_tensor(X, stop_gradient=False)}
    check(lambda x: x * 2, example, lambda x: x * 2, "paddle:cpu")
    fails("There is no x.grad", lambda x: x.detach() * 2, example, lambda x: x * 2, "paddle:cpu")
    with pytest.raises(Inconclusive, match="no gradient of x was compared"):
        check(lambda x: x * 2, example, lambda x: x * 2)


def test_moved_data_shows_a_stale_result_and_fails_no_kernel_that_needs_a_table():
    def half_of_the_table(x, table):
        return x * np.tile(table[:, :32], 2)

    def first_table(x, table, seen={}):  # noqa: B006
        return x * seen.setdefault(table.shape, table.copy())

    example = {"x": X, "table": np.tile(np.arange(32, dtype=np.float32), (4, 2)) + X[:, :1]}
    check(half_of_the_table, example, lambda x, table: x * table)
    fails("We changed the call: its data", first_table, example, lambda x, table: x * table)


def advance(fresh, done):
    done[:], fresh[:] = np.where(done == 0, fresh, done + 1), 0


def advance_by_sum(fresh, done):
    """A slot has fresh items or done ones, and never both."""
    done[:], fresh[:] = np.where(fresh > 0, fresh + done, done + 1), 0


def test_a_state_that_a_port_may_read_is_not_poisoned():
    check(advance_by_sum, {"fresh": np.zeros(3, np.int32), "done": np.array([5, 9, 3], np.int32)}, advance)


def test_only_real_poison_is_called_poison():
    def fill(x, out):
        out[...] = x

    def zero_in_the_last_row(x, out):
        out[:-1], out[-1] = x[:-1], 0

    with pytest.raises(AssertionError) as failure:
        check(zero_in_the_last_row, {"x": X, "out": np.zeros_like(X)}, fill)
    assert "still poison" not in str(failure.value)
    fails("(?s)still poison.*out held poison", lambda x, out: fill(x[1:], out[1:]), {"x": X, "out": X.copy()}, fill)


def test_an_example_past_the_configs_memory_limit_is_refused(tmp_path):
    cli = Workspace(tmp_path)
    cli.write("conformance.toml", "memory_limit_mb = 16")
    call = "conformance.check(abs, (numpy.ones(1 << 18),), targets=['numpy'], reference=abs)"
    assert (
        "holds at least 2 MiB, which is past the limit of 1 MiB"
        in cli.python("-c", f"import conformance, numpy; {call}").stderr
    )


def test_check_takes_known_failures_from_the_config(pytester):
    pytester.makefile(".toml", conformance='known_failures = [{ pattern = "off/*/return", reason = "a wrong sign" }]')
    pytester.makepyfile(
        """
        import conformance, numpy as np

        def off(x): return -x
        def other(x): return -x

        def test_known(): conformance.check(off, (np.arange(3),), targets=["numpy"], reference=np.copy)
        def test_not_known(): conformance.check(other, (np.arange(3),), targets=["numpy"], reference=np.copy)
        """
    )
    pytester.runpytest_subprocess("-rf").stdout.fnmatch_lines(["FAILED *test_not_known*", "*1 failed, 1 passed*"])


def test_with_no_worker_a_failure_on_moved_data_alone_is_inconclusive():
    check = Check(lambda x: np.sort(x), (np.sort(X),), ["numpy"], reference=np.copy)
    results = check_examples(check, Settings(in_process=True)).results
    assert Overview(results).verdict == "inconclusive"


def test_a_kernel_for_strided_tensors_that_forgets_one_of_them_fails():
    def kernel(x, y):
        both_have_gaps = not (x.flags.c_contiguous or y.flags.c_contiguous) and x.strides[1] == y.strides[1] == 4
        return x + (as_strided(y, strides=np.empty_like(y).strides) if both_have_gaps and y.strides[0] > 0 else y)

    fails("padd", kernel, {"x": X, "y": Y}, lambda x, y: x + y, vary=True)
    check(lambda x, y: y + x, {"x": X, "y": Y}, lambda x, y: x + y, vary=True)
