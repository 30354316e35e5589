"""Print a digest of each catalogue op's inputs. To pin them, save the output as tests/data/digests.json."""

import json
import sys

import numpy as np

from conformance.declaration.discovery import catalogue
from conformance.inputs.generate import digest, generate
from conformance.inputs.plan import plan_cases
from conformance.inputs.space import Space
from conformance.inputs.stream import GENERATOR_VERSION
from conformance.model.case import ADDED

step = -1 if "backwards" in sys.argv[-1] else 1
digests = {}
for name, op in list(catalogue().items())[::step]:
    cases = plan_cases(Space(op), "standard")
    # Added cases are pinned apart, so that adding one cannot hide a change to the others.
    groups = {name: {}, f"{name} {ADDED}": {}}
    for case in cases[::step]:
        group = groups[f"{name} {ADDED}" if ADDED in case.tags else name]
        group[case.id] = digest(generate(op, case, 0, call, 2) for call in (0, 1))
    digests |= {key: digest([dict(sorted(group.items()))]) for key, group in groups.items()}
print(json.dumps({"generator": GENERATOR_VERSION, "numpy": np.__version__, **digests}, indent=1))
