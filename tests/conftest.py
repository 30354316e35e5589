import os
import sys

import numpy as np
import pytest
from hypothesis import settings

# Two tests run at once, so more threads would only wait.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Optimising is a third of the time of each C++ build.
os.environ.setdefault("CXXFLAGS", "-O0")
# Without its cache of bytecode, each pytest that a test starts would rewrite every module of a plug-in.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# This plug-in would cost half a second in each pytest that a test starts.
os.environ["PYTEST_ADDOPTS"] = "-p no:hypothesispytest"

pytest.register_assert_rewrite("tests.support")

from tests.support import Workspace  # noqa: E402

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _same_random_data(request):
    """Start a shared `RNG` anew, so that a test's data does not depend on the tests that ran before it."""
    for module in (request.module, sys.modules.get("tests.infer.examples")):
        if rng := getattr(module, "RNG", None):
            rng.bit_generator.state = np.random.PCG64(1).state


@pytest.fixture
def cli(tmp_path):
    return Workspace(tmp_path)


@pytest.fixture
def in_a_scratch_folder(tmp_path, monkeypatch):
    """For the bundles that `check` writes."""
    monkeypatch.chdir(tmp_path)


def pytest_itemcollected(item):
    if {"cli", "pytester"} & set(item.fixturenames):
        item.add_marker("slow")
