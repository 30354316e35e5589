"""Pin the inputs of the catalogue's cases in tests/data/digests.json: `python tests/cases/digests.py pin`.

A new case gets a pin. A case that has a pin cannot get another one until GENERATOR_VERSION is raised.
With `forwards` or `backwards`, the script only prints what it finds, for the tests. `backwards` takes a sample.
"""

import json
import sys
from pathlib import Path

import numpy as np

from conformance.cases.generate import digest, generate
from conformance.cases.plan import plan_cases
from conformance.cases.space import Space
from conformance.cases.stream import GENERATOR_VERSION
from conformance.declaration.discovery import catalogue

PINS = Path(__file__).parent.parent / "data/digests.json"
PIN_LENGTH = 8


def find_digests(order=1, stride=1):
    """By op and case id. A `stride` leaves cases out, but none with tags that no other case has."""
    cases = {}
    for name, op in list(catalogue().items())[::order]:
        planned = plan_cases(Space(op), "standard")
        by_kind = {(case.tags, case.params.get("dtype")): case for case in planned}
        chosen = {case.id: case for case in (*planned[::stride], *by_kind.values())}
        cases[name] = {
            case.id: digest(generate(op, case, 0, call, 2) for call in (0, 1))[:PIN_LENGTH]
            for case in list(chosen.values())[::order]
        }
    return {"numpy": np.__version__, "cases": cases}


def changed_cases(pins, cases):
    """The cases that have a pin, and now have other inputs."""
    changed = []
    for name, found in cases.items():
        pinned = pins["retired"].get(name, {}) | pins["cases"].get(name, {})
        changed += [f"{name} {case}" for case, value in found.items() if pinned.get(case, value) != value]
    return changed


def repinned(pins, cases, generator):
    if generator > pins["generator"]:
        return {"generator": generator, "cases": cases, "retired": {}}
    if generator < pins["generator"]:
        raise SystemExit("GENERATOR_VERSION must not go down")
    if changed := changed_cases(pins, cases):
        raise SystemExit(f"{len(changed)} cases have new inputs, such as {changed[0]}; raise GENERATOR_VERSION")
    # A case that is no longer planned keeps its pin, so that its id cannot come back with other inputs.
    retired = {}
    for name in pins["retired"] | pins["cases"]:
        pinned = pins["retired"].get(name, {}) | pins["cases"].get(name, {})
        if gone := {case: value for case, value in pinned.items() if case not in cases.get(name, {})}:
            retired[name] = gone
    return {"generator": generator, "cases": cases, "retired": retired}


if __name__ == "__main__":
    if sys.argv[1:] == ["pin"]:
        pins = repinned(json.loads(PINS.read_text()), find_digests()["cases"], GENERATOR_VERSION)
        PINS.write_text(json.dumps(pins, indent=0, sort_keys=True) + "\n")
    elif sys.argv[1:] in (["forwards"], ["backwards"]):
        print(json.dumps(find_digests() if sys.argv[1] == "forwards" else find_digests(order=-1, stride=10)))
    else:
        raise SystemExit(__doc__)
