"""Print a digest of each catalogue op's inputs. To pin them, save the output as tests/data/digests.json."""

import json
import sys

import numpy as np

from conformance.declaration.discovery import catalogue
from conformance.inputs.generate import digest, generate
from conformance.inputs.plan import plan_cases
from conformance.inputs.space import Space
from conformance.inputs.stream import GENERATOR_VERSION

step = -1 if "backwards" in sys.argv[-1] else 1
digests = {}
for name, op in list(catalogue().items())[::step]:
    cases = plan_cases(Space(op), "standard")
    by_case = {case.id: digest(generate(op, case, 0, call, 2) for call in (0, 1)) for case in cases[::step]}
    digests[name] = digest([dict(sorted(by_case.items()))])
print(json.dumps({"generator": GENERATOR_VERSION, "numpy": np.__version__, **digests}, indent=1))
