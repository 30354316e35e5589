"""What a test has set up reaches the kernel, although that runs in another process."""

import json
import os

import numpy as np
import pytest

import conformance

LIBRARY = """
    import contextvars, enum, functools, threading
    from types import SimpleNamespace
    import numpy as np

    class Way(enum.Enum):
        RIGHT, WRONG = 2, 3

    class Options:
        factor = 2

    backend, way, options, registry = "right", Way.RIGHT, SimpleNamespace(factor=2), {}
    chosen, handle = contextvars.ContextVar("chosen", default=2), None

    class Slotted:
        __slots__ = ("factor",)

    slotted, table = Slotted(), np.full(200_000, 2)
    slotted.factor = 2

    @functools.lru_cache
    def settings(): return {"factor": 2}
    @functools.singledispatch
    def by_dispatch(x): return x * 2

    def by_slot(x): return x * slotted.factor
    def by_table(x): return x * table[1]
    def by_cache(x): return x * settings()["factor"]
    def by_mock(x): return right(x)
    def right(x): return x * 2
    def wrong(x): return x * 3
    def helper(x): return right(x)
    def closed():
        factor = 2
        def kernel(x): return x * factor
        def change(value):
            nonlocal factor
            factor = value
        return kernel, change
    in_a_cell, change_the_cell = closed()

    def by_name(x): return globals()[backend](x)
    def by_enum(x): return x * (3 if way is Way.WRONG else 2)
    def by_object(x): return x * options.factor
    def by_class(x): return x * Options.factor
    def by_registry(x): return registry.get("double", right)(x)
    def by_helper(x): return helper(x)
    def by_numpy(x): return np.add(x, x) if np.size(x) else x
    def by_context(x): return x * chosen.get()
    def by_handle(x): return x * (2 if handle is None else 3)
    def by_cell(x): return in_a_cell(x)
"""
CHECKS = """
    import threading
    from unittest import mock
    import numpy as np, pytest
    import conformance, lib

    CHANGES = {
        "by_name": lambda patch: patch.setattr(lib, "backend", "wrong"),
        "by_enum": lambda patch: patch.setattr(lib, "way", lib.Way.WRONG),
        "by_object": lambda patch: patch.setattr(lib.options, "factor", 3),
        "by_class": lambda patch: patch.setattr(lib.Options, "factor", 3),
        "by_registry": lambda patch: patch.setitem(lib.registry, "double", lambda x: x * 3),
        "by_helper": lambda patch: patch.setattr(lib, "right", lib.wrong),
        "by_numpy": lambda patch: patch.setattr(np, "size", lambda x: 0),
        "by_context": lambda patch: lib.chosen.set(3),
        "by_handle": lambda patch: patch.setattr(lib, "handle", threading.Lock()),
        "by_slot": lambda patch: patch.setattr(lib.slotted, "factor", 3),
        "by_table": lambda patch: lib.table.put(1, 3),
        "by_cache": lambda patch: patch.setitem(lib.settings(), "factor", 3),
        "by_dispatch": lambda patch: lib.by_dispatch.register(np.ndarray, lib.wrong),
        "by_mock": lambda patch: patch.setattr(lib, "right", mock.Mock(return_value=np.zeros(4, int))),
        "by_cell": lambda patch: lib.change_the_cell(3),
    }
    NOT_SENT = ("by_context", "by_handle", "by_cache", "by_dispatch")

    def check(kernel):
        conformance.check(kernel, (np.arange(1, 5),), targets=["numpy"], reference=lambda x: x * 2)

    @pytest.mark.parametrize("name", CHANGES)
    def test_change(name, monkeypatch, recwarn):
        check(getattr(lib, name))
        CHANGES[name](monkeypatch)
        with pytest.raises(AssertionError, match="These differ"):
            check(getattr(lib, name))
        assert any("runs in this process" in str(each.message) for each in recwarn) == (name in NOT_SENT)

    @pytest.mark.parametrize("kernel", ["lib:by_name", "lib.py:by_name", "caller.py:kernel", lambda x: lib.by_name(x)])
    def test_way_in(kernel, monkeypatch):
        check(kernel)
        monkeypatch.setattr(lib, "backend", "wrong")
        with pytest.raises(AssertionError, match="These differ"):
            check(kernel)

    def test_a_switch_of_the_framework():
        import torch

        def kernel(x):
            return x * (2 + (torch.get_default_dtype() == torch.float64))

        torch.set_default_dtype(torch.float64)
        with pytest.raises(AssertionError, match="These differ"):
            conformance.check(kernel, (np.arange(1, 5),), targets=["torch:cpu"], reference=lambda x: x * 2)
"""


def test_each_kind_of_change_reaches_the_kernel(pytester):
    pytester.makepyfile(lib=LIBRARY, test_it=CHECKS, caller="def kernel(x):\n    import lib\n    return lib.by_name(x)")
    pytester.runpytest_subprocess().assert_outcomes(passed=20)


def test_each_parameter_of_a_fixture_reaches_the_kernel_of_a_suite(pytester):
    source = """
        import pytest, conformance

        value = 0

        def clear(accept_num, seq_lens_decoder):
            accept_num[seq_lens_decoder == 0] = value

        @pytest.fixture(autouse=True, params=[0, 1])
        def chosen(request, monkeypatch):
            monkeypatch.setitem(globals(), "value", request.param)

        test_clear = conformance.suite("speculate_clear_accept_nums", impls=[clear], level="quick")
    """
    pytester.makepyfile(source)
    failed = [line for line in pytester.runpytest_subprocess("-k", "B:17", "-rf").outlines if line.startswith("FAILED")]
    assert failed and all("[1-" in line or "-1]" in line for line in failed)


def test_an_op_of_torch_runs_in_a_worker_with_the_tests_state(pytester):
    library = """
        import ctypes, torch

        factor = 2
        library = torch.library.Library("mine", "DEF")
        library.define("crash(Tensor x) -> Tensor")
        library.impl("crash", lambda x: ctypes.string_at(0), "CPU")

        @torch.library.custom_op("mine::double", mutates_args=())
        def double(x: torch.Tensor) -> torch.Tensor:
            return x * factor
    """
    tests = """
        import conformance, my_lib, torch

        def check(kernel):
            conformance.check(kernel, {"x": torch.arange(4)}, targets=["torch:cpu"], reference=lambda x: x * 2)

        def test_crash(): check(torch.ops.mine.crash)
        def test_right(): check(torch.ops.mine.double.default)
        def test_changed(monkeypatch):
            monkeypatch.setattr(my_lib, "factor", 3)
            check(torch.ops.mine.double)
    """
    pytester.makepyfile(my_lib=library, test_it=tests)
    pytester.runpytest_subprocess("--conformance-json=r.json").assert_outcomes(passed=1, failed=2, warnings=0)
    results = json.loads((pytester.path / "r.json").read_text())["results"]
    assert {each["kind"] for each in results if each["status"] == "fail"} == {"signal", "value"}


@pytest.mark.filterwarnings("error")
def test_a_kernel_that_mentions_a_compiled_function_still_runs_in_a_worker():
    here = os.getpid()

    def kernel(x):
        return x * (1 + (os.getpid() != here)) + 0 * np.random.random()

    conformance.check(kernel, {"x": np.arange(4.0)}, targets=["numpy"], reference=lambda x: x * 2)
