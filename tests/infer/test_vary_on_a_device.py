"""One recorded call of a scheduler's op, and a C++ kernel on the emulated device."""

import unittest

import numpy as np
import pytest

import conformance
from tests.support import ROOT, VECTORS

pytestmark = pytest.mark.usefixtures("in_a_scratch_folder")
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
            # Only the standard level has over 256 slots.
            level = "standard" if output == "seq_lens_decoder" else "quick"
            conformance.check(cpp_port, fastdeploys_example(), vary=True, level=level, **options)

    result = Test().run(unittest.TestResult())
    failed = [test.params["output"] for test, _ in result.failures]
    assert not result.errors and (output in failed if output != "none" else not failed)


def test_without_vary_an_argument_that_no_example_changes_is_warned_of():
    kernel = f"{ROOT}/ops/speculate_update_v3/kernel.cc:speculate_update_v3"
    with pytest.warns(UserWarning, match="no example changes not_need_stop, although"):
        conformance.check(kernel, fastdeploys_example(), targets=["paddle:cpu", "paddle:sim"], host=["not_need_stop"])
