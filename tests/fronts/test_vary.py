"""`conformance.check` with a reference, and with varied inputs."""

import re
import unittest
import warnings

import numpy as np
import pytest

import conformance
from conformance import AnyOrder, Exact, Tolerance, TopK
from conformance.model.errors import UsageError
from conformance.planning.settings import Settings
from conformance.runner.examples import Check, check_examples
from tests.support import ROOT, VECTORS

pytestmark = pytest.mark.usefixtures("in_a_scratch_folder")
RNG = np.random.default_rng(0)
X = RNG.standard_normal((4, 64)).astype(np.float16)


def checked(fn, inputs, reference, *, level="quick", explain=False, in_process=True, **options):
    check = Check(fn, inputs, ["numpy"], reference=reference, **{"vary": True, **options})
    found = check_examples(check, Settings(level=level, explain=explain, in_process=in_process))
    results = list(found.results.results)
    assert not [each for each in results if each.status == "error"]
    return [each for each in results if each.status == "fail"], found.summary


def varied_cases(summary):
    return int(re.search(r"(\d+) varied", summary)[1])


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
    with pytest.raises(AssertionError, match=r"(?s)x.shape\[1\] is 65 \(not 64\).*keep=\['x.shape\[1\]'\]"):
        conformance.check(first_64_columns, {"x": X}, vary=True, **options)
    conformance.check(first_64_columns, {"x": X}, vary=True, keep=["x.shape[1]"], **options)
    assert re.search(r"\d+ varied cases ran, 0 were vetoed and 0 were refused", capsys.readouterr().out)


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


def test_a_refusal_is_no_failure_and_a_vetoed_input_never_reaches_the_kernel():
    def reference(x):
        assert len(x) != 17
        return x * 2

    def kernel(x):
        if x.shape[1] % 2:
            raise ValueError(f"the width {x.shape[1]} is odd")
        return x * x.dtype.type(2 + (len(x) == 17))

    failed, summary = checked(kernel, {"x": X}, reference)
    assert not failed
    assert "the reference raises AssertionError" in summary and "with ValueError: the width # is odd" in summary


def test_a_refusal_is_warned_of_with_its_condition():
    def kernel(x):
        if x.shape[1] > 256:
            raise ValueError(f"{x.shape[1]} float16 values do not fit")
        return x * 2

    with pytest.warns(UserWarning, match="The kernel raises when x_1 > 256"):
        conformance.check(kernel, {"x": X}, targets=["numpy"], reference=lambda x: x * 2, vary=True)


def test_a_lost_tail_is_named_although_many_cases_with_a_tail_pass():
    def kernel(x, seen):
        return np.where(seen & (np.arange(x.shape[1]) < x.shape[1] // 32 * 32), -x, x)

    example = {"x": X, "seen": RNG.random(X.shape) < 0.3}
    with pytest.raises(AssertionError, match="Fails only when x_1 is not a multiple of 32 and flags is not seen:none"):
        conformance.check(
            kernel, example, targets=["numpy"], reference=lambda x, seen: np.where(seen, -x, x), vary=True
        )


LENGTHS = np.array([3, 1, 4, 2], np.int32)
PRECONDITIONS = {
    "distinct slots in range": (
        {"x": X, "slots": np.array([9, 2, 14, 5]), "cache": np.zeros((16, 64), np.float16)},
        lambda x, slots, cache: len(set(slots)) == len(slots) and slots.min() >= 0 and slots.max() < len(cache),
    ),
    "a running sum": (
        {"x": RNG.standard_normal((10, 6)), "offsets": np.array([0, 3, 4, 8, 10]), "lengths": LENGTHS},
        lambda x, offsets, lengths: offsets[-1] == len(x) and np.array_equal(np.diff(offsets), lengths),
    ),
    "offsets alone": (
        {"x": RNG.standard_normal((10, 6)), "offsets": np.array([0, 3, 4, 8, 10])},
        lambda x, offsets: offsets[0] == 0 and offsets[-1] == len(x) and (np.diff(offsets) > 0).all(),
    ),
    "sizes that equal scalars": (
        {"x": X, "rows": 4, "lengths": LENGTHS, "total": 10},
        lambda x, rows, lengths, total: rows == len(x) == len(lengths) and total == lengths.sum(),
    ),
    "offsets and the longest sequence": (
        {"x": RNG.standard_normal((32, 6)), "offsets": np.array([0, 4, 16, 32]), "longest": 16},
        lambda x, offsets, longest: np.diff(offsets).max(initial=0) <= longest,
    ),
    "sources apart from destinations": (
        {"x": RNG.standard_normal((16, 6)), "pairs": np.array([[0, 5], [0, 7], [3, 12]])},
        lambda x, pairs: not set(pairs[:, :1].flat) & set(to := pairs[:, 1:2].ravel()) and len(set(to)) == len(to),
    ),
    "lengths that count each slot's tokens": (
        {"x": RNG.standard_normal((4, 3, 2, 5)), "lengths": np.array([9, 20, 32, 9]), "mask": np.ones(32, bool)},
        lambda x, lengths, mask: x.shape[1] <= lengths.min() and lengths.max() <= len(mask),
    ),
    "padding": (
        {"x": X, "ids": np.array([[5, 60, -1], [7, -1, -1], [1, 2, 63], [9, 9, -1]])},
        lambda x, ids: (np.diff((ids < 0).astype(int)) >= 0).all() and -1 <= ids.min() <= ids.max() < x.shape[1],
    ),
    "floats": (
        {"x": softmax(RNG.standard_normal((4, 8))), "scale": RNG.uniform(0.5, 2, 4), "top_p": RNG.uniform(0, 1, 4)},
        lambda x, scale, top_p: np.allclose(x.sum(1), 1) and min(x.min(), *scale, *top_p) > 0 and max(top_p) <= 1,
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", PRECONDITIONS)
def test_what_the_example_plainly_shows_is_kept_although_the_reference_would_take_anything(name):
    example, holds = PRECONDITIONS[name]

    def kernel(x, **others):
        return x * x.dtype.type(2 if holds(x, **others) else 3)

    failed, summary = checked(kernel, example, lambda x, **others: x * 2, level="standard")
    assert not failed and varied_cases(summary) > 30 and "and 0 were refused" in summary


def test_a_scale_for_each_block_of_128_stays_so():
    def dequantized(x, scales):
        return x * np.repeat(scales, x.shape[1] // scales.shape[1], axis=1)

    def kernel(x, scales):
        return x * scales[:, np.arange(x.shape[1]) // 128 % scales.shape[1]]

    example = {"x": RNG.standard_normal((3, 256)), "scales": RNG.uniform(1, 2, (3, 2))}
    failed, summary = checked(kernel, example, dequantized)
    assert not failed and "x_1 = 128 * scales_1" in summary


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


# By the output that each spoils: a part of the correct kernel, and what takes its place.
CPP_FAULTS = {
    "not_need_stop": ("finished < *stop_at", 'finished < *stop_at + (fault == "not_need_stop")'),
    "seq_lens_decoder": ("slot < in_use", 'slot < in_use && !(fault == "seq_lens_decoder" && slot >= 256)'),
    "draft_tokens": (
        "}\n      encoder",
        'if (fault == "draft_tokens") drafts[slot * width] = int(drafts[slot * width]);}encoder',
    ),
}


@pytest.fixture(scope="module")
def cpp_port(tmp_path_factory):
    """One build has every fault. The variable FAULT picks the one that strikes on a device."""
    source = (ROOT / "ops/speculate_update_v3/kernel.cc").read_text()
    for right, wrong in CPP_FAULTS.values():
        assert right in source
        source = source.replace(right, wrong)
    launch = "  conformance::Launch("
    choice = '  const std::string fault = draft_tokens.is_cpu() ? "none" : std::getenv("FAULT");\n'
    file = tmp_path_factory.mktemp("port") / "k.cc"
    file.write_text(source.replace(launch, choice + launch))
    return f"{file}:speculate_update_v3"


def fastdeploys_example():
    with np.load(VECTORS / "speculate_update_v3/00.npz") as saved:
        return {name.removeprefix("in."): saved[name] for name in saved if name.startswith("in.")}


@pytest.mark.parametrize("output", ["none", *CPP_FAULTS])
def test_one_recorded_call_and_the_cpu_catch_a_cpp_kernel_on_the_emulated_device(cpp_port, monkeypatch, output):
    monkeypatch.setenv("FAULT", output)

    class Test(unittest.TestCase):
        def runTest(self):
            options = {"targets": ["paddle:cpu", "paddle:sim"], "host": ["not_need_stop"], "subtests": self}
            conformance.check(cpp_port, fastdeploys_example(), vary=True, **options)

    result = Test().run(unittest.TestResult())
    failed = [test.params["output"] for test, _ in result.failures]
    assert not result.errors and (output in failed if output != "none" else not failed)


def test_without_vary_an_argument_that_no_example_changes_is_warned_of():
    kernel = f"{ROOT}/ops/speculate_update_v3/kernel.cc:speculate_update_v3"
    with pytest.warns(UserWarning, match="no example changes not_need_stop, although"):
        conformance.check(kernel, fastdeploys_example(), targets=["paddle:cpu", "paddle:sim"], host=["not_need_stop"])


def test_an_output_that_is_the_same_in_every_call_is_warned_of():
    def kernel(x):
        return x * 2, np.isnan(x).any()

    with pytest.warns(UserWarning, match=r"return\[1\] is the same in every call"):
        conformance.check(kernel, [{"x": X}, {"x": -X}], targets=["numpy"], reference=kernel)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"keep": ["x"]}, "vary is not set"),
        ({"vary": True, "keep": ["y"]}, "keep: unknown argument 'y'"),
        ({"vary": True, "keep": [("x", 0)]}, "an axis is written x.shape[0]"),
        ({"vary": True, "keep": ["x.shape[2]"]}, "x has no axis 2"),
        ({"compare": {"retrun": conformance.Exact()}}, "did you mean 'return'"),
        ({"reference": lambda x, y: x}, "the reference does not take the example"),
        ({"reference": lambda x: x["key"]}, "raised IndexError"),
        ({"reference": None, "vary": True, "targets": ["opencl:0", "numpy"]}, "or a CPU as the first target"),
    ],
)
def test_a_bad_request_is_refused(options, words):
    with pytest.raises(UsageError, match=re.escape(words)):
        conformance.check(in_float32, {"x": X}, **{"targets": ["numpy"], "reference": softmax, **options})


def test_scores_that_are_all_negative_are_tried():
    def best(q, k, start=-np.inf):
        return np.maximum((q @ k.T).max(axis=1), start)

    example = {"q": X.astype(np.float32), "k": RNG.standard_normal((40, 64), np.float32)}
    assert not checked(best, example, best, keep=["k.shape[0]"])[0]
    failed = checked(lambda q, k: best(q, k, np.float32(-5e4)), example, best, keep=["k.shape[0]"])[0]
    assert failed and all("huge" in each.case for each in failed)


def test_one_flag_among_many_is_tried():
    def any_running(stopped):
        return np.array([not stopped.all()])

    def last_64_slots(stopped):
        return any_running(stopped[-64:])

    assert checked(last_64_slots, {"stopped": np.array([True, False] * 4)}, any_running, level="standard")[0]


def test_values_that_overflow_an_exponential_are_tried_where_their_product_overflows_too():
    def gated(x, y):
        return (x / (1 + np.exp(-x.astype(np.float64))) * y).astype(x.dtype)

    def through_exp(x, y):
        return (x * (e := np.exp(x.astype(np.float32))) / (1 + e) * y).astype(x.dtype)

    example = {"x": X, "y": X[::-1].copy()}
    assert not checked(gated, example, gated)[0]
    assert checked(through_exp, example, gated, keep=["x.shape[0]", "x.shape[1]"], level="standard")[0]


def ints(*values):
    return np.array(values, np.int32)


@pytest.mark.parametrize("names", [("return[0]", "return"), ("return", "return[0]")])
def test_a_leafs_own_comparison_wins_over_its_containers(names):
    compare = {name: Tolerance(1, 1) if name == "return" else Exact() for name in names}
    failures, _ = checked(lambda x: (x + 0.5, x * 2), {"x": X}, lambda x: (x * 1, x * 2), vary=False, compare=compare)
    assert {each.output for each in failures} == {"return[0]"}


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    "examples",
    [
        [(ints(1, 2), X[:0])],
        [(ints(1, 2, 3), X), (ints(4), X)],
        [(ints(0, 2, 3), X), (ints(), X)],
        [(ints(3, 1, 2, 2), X), (ints(), X[:0])],
        [(ints(0, 1, 3, 4), X), (ints(0), X[:0])],
        [(ints(3, 1, 2, 5).reshape(2, 2), X), (ints().reshape(2, 0), X)],
        [(ints(2, 1), ints(3)), (ints(2, 1, 4), ints(3, 4))],
    ],
)
def test_an_example_may_have_one_slot_or_none(examples):
    inputs = [{"n": n, "x": x} for n, x in examples]

    def reference(n, x):
        return n // 2, -x

    failures, summary = checked(lambda n, x: (n >> 1, x * x.dtype.type(-1)), inputs, reference)
    assert not failures and varied_cases(summary) and "and 0 were refused" in summary
    given = {n.tobytes() for n, _ in examples}
    assert checked(lambda n, x: (n // 2 + (n.tobytes() not in given), -x), inputs, reference)[0]


def test_a_flag_tensor_may_have_a_colon_in_its_name():
    def wrong_where_all_are_set(d):
        return d["m:0"] & (d["m:0"].size < 32 or not d["m:0"].all())

    inputs = {"d": {"m:0": np.arange(64) % 2 == 0}}
    failures, _ = checked(wrong_where_all_are_set, inputs, lambda d: d["m:0"].copy(), level="standard")
    assert failures
