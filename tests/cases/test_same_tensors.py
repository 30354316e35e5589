"""Calls that differ in one scalar alone, and cases with two large sizes."""

import numpy as np
import pytest

from conformance import In, Out, Scalar, check, int32, op
from tests.support import failures, run


@op
def shifted(x: In[int32, "N", "C"], out: Out[int32, "N", "C"], bits: Scalar[int, 1, 9], flip: bool) -> None:
    out[...] = (x[::-1] if flip else x) >> bits


def cached_by(*scalars):
    class Kernel:
        def __init__(self):
            self.results = {}

        def __call__(self, x, out, bits, flip):
            key = (x.tobytes(), *({"bits": bits, "flip": flip}[name] for name in scalars))
            out[...] = self.results.setdefault(key, (x[::-1] if flip else x) >> bits)

    return Kernel


@pytest.mark.parametrize(("key", "forgotten"), [("bits", "flip"), ("flip", "bits")])
def test_a_cache_whose_key_lacks_a_scalar_fails(key, forgotten):
    failed = [each for each in run(shifted, cached_by(key), level="standard") if each.status == "fail"]
    assert failed and all(f"then={forgotten}" in each.case for each in failed)


def test_a_cache_with_a_whole_key_passes():
    assert not failures(run(shifted, cached_by("bits", "flip"), level="standard"))


def scaled(x, scale):
    return x * scale


def scaled_with_a_cache(is_whole):
    results = {}
    return lambda x, scale: results.setdefault((x.tobytes(), x.shape, x.dtype, is_whole and scale), x * scale).copy()


@pytest.mark.usefixtures("in_a_scratch_folder")
def test_a_stale_cache_fails_from_an_example():
    example = (np.random.default_rng(0).normal(size=(4, 8)).astype(np.float32), 0.5)
    options = {"targets": ["numpy"], "reference": scaled, "vary": True, "keep": ["x.shape[0]", "x.shape[1]"]}
    check(scaled_with_a_cache(True), example, **options)
    with pytest.raises(AssertionError, match="scale changes from one call to the next"):
        check(scaled_with_a_cache(False), example, **options)


def test_a_fault_that_needs_two_large_sizes_fails():
    def kernel(x, out, bits, flip):
        out[...] = (x[::-1] if flip else x) >> bits
        out[-1, -1] ^= min(x.shape) > 1e3

    assert failures(run(shifted, kernel, level="standard", fail_fast=True)) == {("values", "out")}
