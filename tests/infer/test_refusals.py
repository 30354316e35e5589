"""A kernel whose own checks rule most varied inputs out."""

import re

import numpy as np
import pytest

import conformance
from tests.infer.examples import X

pytestmark = [pytest.mark.usefixtures("in_a_scratch_folder"), pytest.mark.filterwarnings("ignore:The kernel refuses")]

OPTIONS = {"targets": ["numpy"], "reference": lambda x: x * 2, "vary": True, "level": "quick"}


def in_tiles(x):
    assert x.dtype == np.float16 and x.shape[0] % 4 == 0 and x.shape[1] % 64 == 0 and x.flags.c_contiguous
    return x * 2


def one_tile_across(x):
    return in_tiles(x) * (np.arange(x.shape[1]) < 64)


def test_the_line_for_a_starved_run_makes_it_pass_and_keeps_the_sizes_open(capsys):
    with pytest.raises(conformance.Inconclusive, match="pass trust_refusals=True"):
        conformance.check(in_tiles, {"x": X}, **OPTIONS | {"level": "standard"})
    capsys.readouterr()
    conformance.check(in_tiles, {"x": X}, **OPTIONS, trust_refusals=True)
    assert re.search(r"Varied: x.shape\[0\], x.shape\[1\].*\nFixed: the dtypes", capsys.readouterr().out)
    with pytest.raises(AssertionError, match=r"x.shape\[1\] is 128"):
        conformance.check(one_tile_across, {"x": X}, **OPTIONS, trust_refusals=True)


def test_an_accident_is_not_learned_as_a_rule():
    def reads_whole_tiles(x):
        return x[:, np.arange(-(-x.shape[1] // 64) * 64)][:, : x.shape[1]] * 2

    with pytest.raises(AssertionError, match="IndexError"):
        conformance.check(reads_whole_tiles, {"x": X}, **OPTIONS, trust_refusals=True)


def test_a_kernel_that_takes_only_its_example_is_still_inconclusive():
    def only_the_example(x):
        assert np.array_equal(x, X)
        return x * 2

    with pytest.raises(conformance.Inconclusive) as raised:
        conformance.check(only_the_example, {"x": X}, **OPTIONS, trust_refusals=True)
    assert "trust_refusals" not in str(raised.value)
