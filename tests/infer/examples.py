"""An example, and a way to check a kernel from one."""

import re

import numpy as np

from conformance.infer.examples import Check, check_examples
from conformance.session.planning.settings import Settings

RNG = np.random.default_rng(0)


X = RNG.standard_normal((4, 64)).astype(np.float16)
SCATTER = {
    "out": np.random.default_rng(1).standard_normal((32, 8), np.float32),
    "idx": np.array([3, 17, 9, 30]),
    "v": X[:, :8].astype("f4"),
}


def checked(fn, inputs, reference, *, level="quick", explain=False, in_process=True, **options):
    check = Check(fn, inputs, reference=reference, **{"targets": ["numpy"], "vary": True, **options})
    found = check_examples(check, Settings(level=level, explain=explain, in_process=in_process))
    results = list(found.results.results)
    assert not [each for each in results if each.status == "error"]
    return [each for each in results if each.status == "fail"], found.summary


def varied_cases(summary):
    return int(re.search(r"(\d+) varied", summary)[1])


def ints(*values):
    return np.array(values, np.int32)
