"""Each check catches a faulty kernel, blames the right tensor, and passes a correct one."""

import itertools

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

from conformance import Implementation, Limits, Size, Tolerance
from tests.support import CLEAR, correct_tally, failures, messages, run, tally


def after(fault):
    def kernel(**tensors):
        kept = correct_tally(**tensors)
        fault(**tensors)
        return kept

    return kernel


def element_at(array, index):
    """The element that `array[index]` would be if nothing checked the index."""
    direction = 1 if index >= 0 else -1
    return as_strided(array, (abs(index) + 1,), (direction * array.strides[0],))[-1:]


def test_a_correct_kernel_passes_every_check_on_every_tensor():
    results = run(tally, correct_tally, level="standard")
    assert not failures(results)
    assert {(result.check, result.output) for result in results} == {
        *itertools.product(["values", "repeat"], ["counts", "sums", "any_kept", "kept"]),
        *itertools.product(["readonly"], ["x", "keep"]),
        *itertools.product(["guards"], ["x", "keep", "counts", "sums", "any_kept"]),
    }


@pytest.mark.parametrize(
    ("fault", "check", "output", "words"),
    [
        (lambda counts, **_: counts[-1:].__iadd__(1), "values", "counts", "off by one (+1)"),
        (lambda sums, **_: sums.__imul__(0.5), "values", "sums", "0.5 times the expected value"),
        (lambda x, **_: x.__imul__(2), "readonly", "x", "may only read"),
        (lambda counts, **_: element_at(counts, len(counts)).fill(0), "guards", "counts", "past the end"),
        (lambda sums, **_: element_at(sums, -1).__iadd__(1), "guards", "sums", "before the start"),
        (lambda keep, **_: element_at(keep, len(keep)).fill(False), "guards", "keep", "past the end"),
    ],
)
def test_a_fault_fails_one_check_of_one_tensor(fault, check, output, words):
    results = run(tally, after(fault))
    assert failures(results) == {(check, output)}
    assert words in messages(results)


def unwritten_tail(x, keep, counts, sums, any_kept):
    own = np.empty_like(sums)
    kept = correct_tally(x, keep, counts, own, any_kept)
    sums[:64] = own[:64]
    return kept


def test_an_unwritten_element_shows_as_poison():
    results = run(tally, unwritten_tail)
    assert failures(results) == {("values", "sums")}
    assert "all at N >= 64 (of 70)" in messages(results)
    assert "still poison" in messages(results)


@pytest.mark.parametrize("only", [True, False])
def test_a_flag_that_is_written_one_way_only_fails(only):
    def kernel(any_kept, keep, **rest):
        if keep.any() == only:
            any_kept[0] = only
        return correct_tally(keep=keep, any_kept=[None], **rest)

    assert failures(run(tally, kernel)) == {("values", "any_kept")}


def test_skipping_poison_hides_an_output_that_is_added_to():
    def kernel(x, sums, **rest):
        sums += x.sum(axis=1)
        return correct_tally(x, sums=np.empty_like(sums), **rest)

    assert failures(run(tally, kernel)) == {("values", "sums")}
    assert not failures(run(tally, kernel, skipped_checks=frozenset({"poison"})))


@pytest.mark.parametrize(
    ("returned", "words"),
    [
        (lambda kept: kept.astype(np.int64), "dtype is int64, expected int32"),
        (lambda kept: kept[0], "shape is [], expected [1]"),
        (lambda kept: None, "returned 0 values"),
        (lambda kept: "three", "cannot be read"),
    ],
)
def test_a_returned_tensor_must_have_its_shape_and_dtype(returned, words):
    results = run(tally, lambda **tensors: returned(correct_tally(**tensors)))
    assert failures(results) == {("values", "kept")}
    assert words in messages(results)


def test_ignored_strides_fail_only_in_strided_cases():
    def kernel(x, **rest):
        return correct_tally(as_strided(x, x.shape, (x.shape[1] * 4, 4)), **rest)

    failed = [result.case for result in run(tally, kernel) if result.status == "fail"]
    assert failed and all(case.endswith(("strided", "sliced=x", "padded=x")) for case in failed)


class StaleValues:
    def __call__(self, keep, **rest):
        self.keep = getattr(self, "keep", keep.copy())
        return correct_tally(keep=self.keep, **rest)


class StalePointers:
    def __call__(self, x, **rest):
        self.x = getattr(self, "x", x)
        return correct_tally(self.x, **rest)


class Captures:
    """Fails if an instance outlives its sequence, because the next one has other shapes."""

    def __call__(self, x, **rest):
        self.x = getattr(self, "x", np.empty_like(x))
        self.x[...] = x
        return correct_tally(self.x, **rest)


def test_later_calls_show_what_a_kernel_kept():
    assert "new data in the same buffers" in messages(run(tally, StaleValues))
    stale_pointers = messages(run(tally, StalePointers))
    assert "new data in new buffers" in stale_pointers and "same buffers" not in stale_pointers
    assert not failures(run(tally, Captures))


class FailsOnItsSixthCall:
    calls = 0

    def __call__(self, counts, **rest):
        self.calls += 1
        kept = correct_tally(counts=counts, **rest)
        counts[0] += self.calls == 6
        return kept


def test_a_result_that_varies_fails_the_repeat_check():
    assert failures(run(tally, FailsOnItsSixthCall)) == {("repeat", "counts")}
    assert not failures(run(tally, FailsOnItsSixthCall, skipped_checks=frozenset({"repeat"})))


def test_cases_are_generated_within_an_implementations_limits():
    def kernel(x, **rest):
        assert x.shape[1] in (8, 16) and len(x) % 4 == 0 and x.flags.c_contiguous
        return correct_tally(x, **rest)

    limits = Limits("fixed tiles", {"C": [8, 16], "N": Size(multiple_of=4)}, without=["strided"])
    results = run(tally, Implementation("tiled", kernel, limits=limits))
    assert not failures(results)
    assert len({result.case for result in results}) > 10
    assert "fixed tiles" in next(result.message for result in results if result.check == "limits")


def test_an_implementations_own_tolerance_applies_and_is_shown():
    kernel = after(lambda sums, **_: sums.__imul__(1.001))
    assert failures(run(tally, kernel)) == {("values", "sums")}
    results = run(tally, Implementation("loose", kernel, tolerance={"sums": Tolerance(rtol=0.01, atol=1e-6)}))
    assert not failures(results)
    assert any("own tolerance: rtol=0.01" in (result.message or "") for result in results)


def test_the_full_level_passes_vectors_as_columns():
    def kernel(accept_num, seq_lens_decoder):
        slots = accept_num.shape[-1]
        accept_num[:slots][seq_lens_decoder[:slots] == 0] = 0

    failed = [result.case for result in run(CLEAR, kernel, level="full") if result.status == "fail"]
    assert failed and all("columns" in case for case in failed)
