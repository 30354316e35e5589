"""Inputs are the same everywhere, and sit where faults are."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from conformance import find_op
from conformance.cases import paging
from conformance.cases.binding import conform
from conformance.cases.draw import Source
from conformance.cases.generate import generate
from conformance.cases.plan import plan_cases
from conformance.cases.space import Space
from conformance.cases.stream import GENERATOR_VERSION, Stream
from conformance.declaration.discovery import catalogue
from conformance.spec.case import FAMILIES
from tests.cases.digests import PINS, changed_cases, repinned
from tests.support import ROOT

NUMPY_1 = Path(sys.prefix) / "numpy-1.26"
PIN_AGAIN = "run `python tests/cases/digests.py pin`"
INT64 = st.integers(-(2**63), 2**63 - 1)


def source(*shape, dtype=np.int64, seed=0):
    return Source(Stream(seed), shape, np.dtype(dtype), "ordinary")


def cases(name, level="standard"):
    return plan_cases(Space(find_op(name)), level)


@pytest.mark.slow
@pytest.mark.parametrize("order", ["forwards", "backwards under NumPy 1.26"])
def test_pinned_digests_hold_in_another_process(order):
    environment = {**os.environ, "PYTHONHASHSEED": str(len(order))}
    if order != "forwards":
        if not (NUMPY_1 / "numpy").exists():
            pytest.skip("`make test` installs NumPy 1.26 for this")
        environment["PYTHONPATH"] = os.pathsep.join([str(NUMPY_1), str(ROOT)])
    script = [sys.executable, ROOT / "tests/cases/digests.py", order.split()[0]]
    found = json.loads(subprocess.run(script, env=environment, check=True, capture_output=True).stdout)
    assert found["numpy"].startswith("1.26") or order == "forwards"

    pins = json.loads(PINS.read_text())
    assert pins["generator"] == GENERATOR_VERSION, PIN_AGAIN
    assert not changed_cases(pins, found["cases"]), "undo the change of inputs, or raise GENERATOR_VERSION"
    assert pins["cases"].keys() == found["cases"].keys(), PIN_AGAIN
    for name, cases in found["cases"].items():
        assert cases == pins["cases"][name] if order == "forwards" else cases.items() <= pins["cases"][name].items(), (
            PIN_AGAIN
        )


def test_a_case_gets_another_pin_only_under_a_higher_generator_version():
    pins = {"generator": 2, "cases": {"op": {"N=1": "aa", "N=2": "bb"}}, "retired": {}}
    changed = {"op": {"N=1": "aa", "N=2": "cc"}}
    for generator in (1, 2):
        with pytest.raises(SystemExit, match="GENERATOR_VERSION"):
            repinned(pins, changed, generator)
    assert repinned(pins, changed, 3)["cases"] == changed

    one_added_and_one_dropped = {"op": {"N=1": "aa", "N=3": "dd"}}
    later = repinned(pins, one_added_and_one_dropped, 2)
    assert later["cases"] == one_added_and_one_dropped
    with pytest.raises(SystemExit, match="op N=2"):
        repinned(later, changed, 2)


def test_the_seed_and_the_call_change_the_inputs():
    op, case = find_op("batch_matmul"), cases("batch_matmul")[1]
    drawn = [generate(op, case, seed, call)["x1"].tobytes() for seed, call in ((0, 0), (0, 0), (1, 0), (0, 1))]
    assert drawn[0] == drawn[1] and len(set(drawn)) == 3


@pytest.mark.parametrize("name", catalogue())
def test_levels_nest_and_generated_inputs_meet_the_declaration(name):
    quick, standard, full = ({case.id for case in cases(name, level)} for level in ("quick", "standard", "full"))
    assert quick <= standard < full
    assert any("production" in case for case in full) and not any("production" in case for case in standard)
    for case in cases(name, "quick"):
        conform(find_op(name), generate(find_op(name), case, 0), 1)


def test_sizes_sit_around_boundaries_and_reach_far():
    assert {1, 63, 64, 65, 255, 256, 257, 511, 512} <= {case.params["R"] for case in cases("speculate_update_v3")}
    assert max(case.params["len"] for case in cases("paged_attention")) > 65_536


def test_the_standard_level_ends_with_the_stop_flag_both_ways():
    op, seen = find_op("speculate_update_v3"), set()
    for case in cases(op.name):
        arguments = {name: value.copy() for name, value in generate(op, case, 0).items()}
        op.reference(**arguments)
        seen.add(arguments["not_need_stop"].item())
    assert seen == {True, False}


@given(st.lists(INT64, min_size=2, max_size=2).map(sorted), st.booleans())
def test_integers_stay_in_range_and_touch_both_ends(bounds, per_element):
    low, high = bounds
    values = source(2000).integers(np.full(2000, low) if per_element else low, high)
    assert (int(values.min()), int(values.max())) == (low, high)


def test_integers_use_the_dtypes_range():
    assert {0, 1, -1, 2**15, 2**16, 2**31, 2**32, 2**63 - 1, -(2**63)} <= set(source(20_000).integers().tolist())


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_every_family_is_finite_and_as_named(dtype):
    drawn = {family: source(4, 500, dtype=dtype).floats(family).astype(float) for family in FAMILIES}
    assert all(np.isfinite(values).all() for values in drawn.values())
    assert np.abs(drawn["tiny"]).max() < 0.5 and drawn["huge"].min() < -88 and drawn["huge"].max() > 88
    assert drawn["same-signed"].min() > 0 > drawn["huge-negative"].max()
    assert (drawn["rising"][:, -1] > drawn["rising"][:, 0]).all() and len(np.unique(drawn["nearly-tied"])) == 4


def test_a_large_tensor_starts_with_the_values_of_a_small_one():
    large, small = source(200_000, dtype="float16").normal(), source(1000, dtype="float16").normal()
    assert large[:1000].tobytes() == small.tobytes()


@given(st.integers(1, 5), st.integers(1, 40), st.integers(1, 9), st.integers(0, 99))
def test_poison_goes_exactly_where_no_sequence_looks(sequences, longest, block, seed):
    lengths = source(sequences, seed=seed).lengths(1, longest, block)
    width = -(-longest // block)
    table = source(sequences, width + 1, seed=seed).block_table(lengths, block, sequences * width, stale_entries=True)
    cache = source().poison_unused(np.zeros((sequences * width, block)), table, lengths)
    used = {(table[row, p // block], p % block) for row in range(sequences) for p in range(lengths[row])}
    assert lengths.max() == longest and set(zip(*np.nonzero(cache == 0), strict=True)) == used


def test_block_tables_are_shuffled_and_sometimes_shared():
    tables = [paging.block_table(Stream(seed), np.array([8, 8]), 2, 8, 4, False) for seed in range(20)]
    assert {len(np.unique(table)) == 8 for table in tables} == {True, False}
    assert any((np.diff(table) < 0).any() for table in tables)
