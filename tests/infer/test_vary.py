"""`conformance.check` with a reference, and with varied inputs."""

import os
import re
import warnings

import numpy as np
import pytest

import conformance
from conformance import AnyOrder, Exact, Inconclusive, Ints, Tolerance, TopK
from conformance.infer.examples import Check, check_examples
from conformance.session.planning.settings import Settings
from conformance.spec.errors import UsageError
from tests.infer.examples import SCATTER, X, checked, ints, varied_cases

pytestmark = pytest.mark.usefixtures("in_a_scratch_folder")


def softmax(x):
    terms = np.exp(x - x.max(-1, keepdims=True))
    return terms / terms.sum(-1, keepdims=True)


def in_float32(x):
    return softmax(x.astype(np.float32)).astype(x.dtype)


def first_64_columns(x):
    y = np.zeros_like(x)
    y[:, :64] = in_float32(x[:, :64])
    return y


def test_one_target_is_enough_with_a_reference_and_the_limit_is_calibrated():
    conformance.check(in_float32, {"x": X}, targets=["numpy"], reference=softmax)
    with pytest.raises(AssertionError, match="These differ: return"):
        conformance.check(lambda x: in_float32(x) * np.float16(1.02), {"x": X}, targets=["numpy"], reference=softmax)


def test_vary_finds_what_the_example_misses_and_says_how_to_keep_it(capsys):
    options = {"targets": ["numpy"], "reference": softmax}
    conformance.check(first_64_columns, {"x": X}, **options)
    with pytest.raises(AssertionError, match=r"(?s)x.shape\[1\] is 65 \(not 64\).*keep=\[.x.shape\[1\].\].*guesses"):
        conformance.check(first_64_columns, {"x": X}, vary=True, **options)
    conformance.check(first_64_columns, {"x": X}, vary=True, keep=["x.shape[1]"], **options)
    assert re.search(r"(?s)\d+ varied cases ran.*refused 0.*Fixed: x.shape\[1\] = 64", capsys.readouterr().out)


def test_a_bundle_of_a_varied_case_replays_with_no_reference(cli):
    source = """
        import numpy as np
        import conformance

        def right(x):
            return (x.astype(np.float32) / 3).astype(x.dtype)

        def wrong(x):
            return right(x) * x.dtype.type(1 + (len(x) > 8) / 100)

        if __name__ == "__main__":
            example = {"x": np.linspace(-3, 3, 8, dtype=np.float16)[::-1]}
            conformance.check(wrong, example, targets=["numpy"], reference=lambda x: x / 3, vary=True)
    """
    cli.write("script.py", source)
    assert cli.python("script.py").returncode == 1
    (bundle,) = (cli.folder / ".conformance").glob("wrong-*")
    cli("replay", bundle).expect(1)
    cli("replay", bundle, "--impl", "script.py:right").expect(0)


def test_a_refusal_is_no_failure_and_a_rejected_input_never_reaches_the_kernel():
    def reference(x):
        assert len(x) != 17
        return x * 2

    def kernel(x):
        if x.shape[1] % 2:
            raise ValueError(f"the width {x.shape[1]} is odd")
        return x * x.dtype.type(2 + (len(x) == 17))

    failed, summary = checked(kernel, {"x": X}, reference)
    assert not failed
    assert "as it raises AssertionError" in summary and "with ValueError: the width # is odd" in summary


def test_a_refusal_is_warned_of_with_its_condition():
    def kernel(x):
        if x.shape[1] > 256:
            raise ValueError(f"{x.shape[1]} float16 values do not fit")
        return x * 2

    with pytest.warns(UserWarning, match=r"The kernel refuses inputs when x.shape\[1\] > 256"):
        conformance.check(kernel, {"x": X}, targets=["numpy"], reference=lambda x: x * 2, vary=True)


def scattered(out, idx, v):
    np.add.at(out, idx, v)


def loses_repeats(out, idx, v):
    out[idx] += v


def test_a_failure_names_the_step_and_its_line_makes_the_kernel_pass():
    options = {"targets": ["numpy"], "reference": scattered, "vary": True, "level": "quick"}
    with pytest.raises(AssertionError, match="in that idx has") as raised:
        conformance.check(loses_repeats, SCATTER, **options)
    line = re.search(r"If that is not valid, pass (.*)\.", str(raised.value))[1]
    conformance.check(loses_repeats, SCATTER, **options, **eval(f"dict({line})", {"Ints": Ints}))


def test_a_size_that_the_kernel_never_lets_change_is_inconclusive():
    def kernel(x):
        assert x.shape[1] == 64
        return x * 2

    options = {"targets": ["numpy"], "reference": lambda x: x * 2, "vary": True, "level": "quick"}
    with pytest.raises(Inconclusive, match=r'(?s)no case that changes x.shape\[1\].*pass keep=\["x.shape\[1\]"\]'):
        conformance.check(kernel, {"x": X}, **options)
    conformance.check(kernel, {"x": X}, keep=["x.shape[1]"], **options)


def test_a_run_that_compares_under_half_of_its_cases_is_inconclusive():
    def kernel(x, codes):
        assert codes.tolist() == [1, 5, 2]
        return x[:, codes]

    options = {"targets": ["numpy"], "reference": lambda x, codes: x[:, codes], "vary": True, "level": "quick"}
    with pytest.raises(Inconclusive, match=r'(?s)only 0 of \d+ varied cases.*pass keep=\["codes"\]'):
        conformance.check(kernel, {"x": X, "codes": ints(1, 5, 2)}, **options)


def test_a_budget_that_runs_out_is_inconclusive_and_a_failure_ends_the_run_soon():
    with pytest.raises(Inconclusive, match=r"budget of 0\.01 s ran out"):
        conformance.check(in_float32, {"x": X}, targets=["numpy"], reference=softmax, vary=True, budget=0.01)
    failed, summary = checked(lambda x: -in_float32(x), {"x": X}, softmax, level="standard")
    assert failed and varied_cases(summary) <= 12


def test_two_ports_get_the_same_inputs_whatever_their_names():
    def digests(kernel):
        check = Check(kernel, {"x": X}, ["numpy"], reference=softmax, vary=True)
        results = check_examples(check, Settings(level="quick", in_process=True)).results.results
        return {(each.case, each.digest) for each in results if each.digest}

    assert len(one := digests(in_float32)) > 20 and one == digests(lambda x: in_float32(x))


def adds_up(x, out):
    out[...] = x.sum(axis=1)


def test_a_pure_output_is_poisoned_and_a_kept_result_is_stale():
    def accumulates(x, out):
        out += x.sum(axis=1)

    def remembers(x, out, seen={}):  # noqa: B006
        out[...] = seen.setdefault(x.shape, x.sum(axis=1))

    example = {"x": X.astype(np.float32), "out": np.zeros(4, np.float32)}
    assert not checked(adds_up, example, adds_up, vary=False)[0]
    assert checked(accumulates, example, adds_up, vary=False)[0]
    assert checked(remembers, example, adds_up, vary=False, in_process=False)[0]


def test_a_torch_reference_framework_tensors_nested_results_and_comparisons():
    import torch

    def top_two(x, parts):
        values, indices = (x + parts[0]).topk(2)
        return {"values": values, "indices": indices, "rows": len(x)}

    def reversed_order(x, parts, extra=0):
        return {**{name: each.flip(-1) for name, each in list(top_two(x, parts).items())[:2]}, "rows": len(x) + extra}

    examples = [{"x": torch.tensor(X).float() * n, "parts": [torch.tensor(X[::-1].copy()).float()]} for n in (1, 2)]
    compare = {
        "return[indices]": TopK(lambda x, parts: x + parts[0]),
        "return[values]": AnyOrder(),
    }
    options = {"targets": ["torch:cpu"], "reference": top_two, "reference_target": "torch:cpu", "compare": compare}
    with warnings.catch_warnings(record=True):
        conformance.check(lambda x, parts: reversed_order(x, parts), examples, **options)
        with pytest.raises(AssertionError, match=r"These differ: return\[rows\]\n"):
            conformance.check(lambda x, parts: reversed_order(x, parts, 1), examples, **options)


def test_an_output_that_is_the_same_in_every_call_is_warned_of():
    def kernel(x):
        return x * 2, np.isnan(x).any()

    with pytest.warns(UserWarning, match=r"return\[1\] is the same in every call"):
        conformance.check(kernel, [{"x": X}, {"x": -X}], targets=["numpy"], reference=kernel)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"keep": ["x"]}, "vary is not set"),
        ({"vary": True, "domains": {"y": Ints()}}, "unknown argument in domains 'y'"),
        ({"vary": True, "domains": {"x": Ints()}}, "another kind of number"),
        ({"budget": 0}, "must be a number of seconds above zero"),
        ({"vary": True, "keep": ["y"]}, "keep: unknown argument 'y'"),
        ({"vary": True, "keep": [("x", 0)]}, "an axis is written x.shape[0]"),
        ({"vary": True, "keep": ["x.shape[2]"]}, "x has no axis 2"),
        ({"compare": {"retrun": conformance.Exact()}}, "did you mean 'return'"),
        ({"reference": lambda x, y: x}, "the reference does not take the example"),
        ({"reference": lambda x: x.double()}, "unless you pass a `reference_target`"),
        ({"reference": lambda x: x["key"]}, "raised IndexError"),
        ({"reference": None, "vary": True, "targets": ["opencl:0", "numpy"]}, "or a CPU as the first target"),
    ],
)
def test_a_bad_request_is_refused(options, words):
    with pytest.raises(UsageError, match=re.escape(words)):
        conformance.check(in_float32, {"x": X}, **{"targets": ["numpy"], "reference": softmax, **options})


@pytest.mark.parametrize("names", [("return[0]", "return"), ("return", "return[0]")])
def test_a_leafs_own_comparison_wins_over_its_containers(names):
    compare = {name: Tolerance(1, 1) if name == "return" else Exact() for name in names}
    failures, _ = checked(lambda x: (x + 0.5, x * 2), {"x": X}, lambda x: (x * 1, x * 2), vary=False, compare=compare)
    assert {each.output for each in failures} == {"return[0]"}


def test_a_layout_that_the_reference_misreads_is_dropped_and_any_other_is_not():
    def as_if_dense(x):
        return np.lib.stride_tricks.as_strided(x, strides=(x.shape[1] * x.itemsize, x.itemsize)) * 2

    options = {"targets": ["numpy"], "vary": True, "level": "quick"}
    conformance.check(as_if_dense, {"x": X}, reference=as_if_dense, **options)
    with pytest.raises(AssertionError, match=r"x\.strides"):
        conformance.check(as_if_dense, {"x": X}, reference=lambda x: x * 2, **options)


def test_a_kernel_may_return_what_it_changed_though_its_reference_returns_nothing():
    def reference(x, y):
        x += y

    example = {"x": X, "y": X[::-1].copy()}
    assert not checked(lambda x, y: [np.add(x, y, out=x)], example, reference)[0]
    assert checked(lambda x, y: [np.add(x, y, out=x).copy()], example, reference)[0]
    assert checked(lambda x, y: [np.subtract(x, y, out=x)], example, reference)[0]


def test_integers_that_any_example_reads_are_never_poisoned():
    def reference(count, reset):
        count[:] = np.where(reset, 0, count + 1)

    def kernel(count, reset):
        count[:] = np.where(reset, 0, count + 1) + (count < -1000)

    count = np.array([3, 1, 4, 2], np.int32)
    examples = [{"count": count, "reset": count > least} for least in (0, 2)]
    assert not checked(kernel, examples, reference, domains={"count": Ints(0, 9)})[0]
    assert checked(lambda count, reset: count.fill(0), examples, reference, domains={"count": Ints(0, 9)})[0]


def test_keeping_everything_is_inconclusive():
    options = {"targets": ["numpy"], "reference": lambda x: x * 2, "keep": ["x"], "level": "quick"}
    with pytest.raises(Inconclusive, match="nothing is left to vary"):
        conformance.check(lambda x: x + abs(x), {"x": abs(X)}, vary=True, **options)


def test_the_lines_of_a_lambda_are_not_those_of_the_test_around_it(capsys):
    def kernel(x):
        return x + x if x.size else x

    conformance.check(kernel, {"x": X}, targets=["numpy"], reference=lambda x: x * 2, vary=True, level="quick")
    printed = capsys.readouterr().out
    assert "100% of 1 line ran" in printed
    assert "Never ran" not in printed


def test_a_reference_that_reads_far_outside_a_tensor_blames_no_kernel():
    def peek(x):
        """It stands for native code that reads 40,000 bytes too far. Beyond the buffer, it finds zeros every time."""
        memory = (x if x.base is None else x.base).reshape(-1)
        far = (x.ctypes.data - memory.ctypes.data + 40_000) // memory.itemsize
        return x * 2 + (np.nan_to_num(memory[far]) if len(x) == 17 and far < len(memory) else 0)

    def kernel(x):
        return x * 2 + (len(x) == 17)

    example, keep = {"x": X.astype(np.float32)}, ["x.shape[1]", "x.dtype", "x.strides"]
    assert checked(kernel, example, lambda x: x * 2, keep=keep)[0]
    failed, summary = checked(kernel, example, peek, keep=keep)
    assert not failed and "memory outside its tensors" in summary


def test_a_starved_run_blames_the_values_if_even_the_sizes_of_the_example_are_refused():
    def areas(boxes):
        return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])

    def kernel(boxes):
        assert (boxes[:, 2:] >= boxes[:, :2]).all()
        return areas(boxes)

    boxes = np.array([[0, 1, 8, 9], [4, 2, 12, 14], [2, 3, 15, 15], [5, 5, 6, 7], [1, 0, 3, 11]], np.float32)
    options = {"targets": ["numpy"], "reference": areas, "vary": True, "level": "quick"}
    with pytest.warns(UserWarning), pytest.raises(conformance.Inconclusive, match=r'keep=\["boxes"\]'):
        conformance.check(kernel, {"boxes": boxes}, **options)


def test_a_reference_that_crashes_while_its_limit_is_found_rejects_that_input_alone():
    def fragile(x):
        if x.dtype == np.float32 and x.shape[1] == 17:  # only the nudged runs of float16 are in float32
            os.abort()
        return softmax(x)

    options = {"in_process": False, "keep": ["x.dtype"]}
    failed, summary = checked(in_float32, {"x": X}, fragile, **options)
    assert not failed and "The reference rejected 1," in summary
    assert checked(first_64_columns, {"x": X}, fragile, **options)[0]


def test_a_dtype_as_an_argument_is_no_tensor():
    def cast(x, idx, dtype):
        return x[idx].astype(dtype)

    example = {"x": X, "idx": ints(3, 0, 2), "dtype": np.float32}
    assert not checked(cast, example, cast)[0]
    assert checked(lambda x, idx, dtype: cast(x, np.sort(idx), dtype), example, cast)[0]


def test_links_are_not_followed_for_ever_to_see_whether_they_are_an_output():
    def last_of_chain(links, start):
        while links[start] >= 0:
            start = links[start]
        return np.array(start)

    conformance.check(last_of_chain, {"links": ints(2, -1, 1), "start": 0}, targets=["numpy"], reference=last_of_chain)


@pytest.mark.framework
def test_an_output_that_the_reference_resizes_has_the_wrong_shape():
    torch = pytest.importorskip("torch")

    def negated(x, out):
        torch.neg(x, out=out.resize_(x.shape))

    def in_place(x, out, lost=0):
        out.view(-1)[: x.numel() - lost * (len(x) == 1)] = -x.reshape(-1)[: x.numel() - lost * (len(x) == 1)]

    example, options = {"x": torch.randn(4, 8), "out": torch.zeros(4, 8)}, {"targets": ["torch:cpu"]}
    options |= {"reference_target": "torch:cpu", "keep": ["out.strides"]}
    assert not checked(in_place, example, negated, **options)[0]
    assert checked(lambda x, out: in_place(x, out, lost=1), example, negated, **options)[0]
