"""Expectations as named arrays and words, for a bundle whose reference cannot be run again."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np

from conformance.judge.comparison.rules import (
    Between,
    Drawn,
    Expectation,
    Highest,
    Projected,
    Rounded,
    SameBits,
    Unknown,
    Unordered,
    Within,
)
from conformance.spec.dtypes import Array, as_dtype
from conformance.spec.errors import UsageError

#: Bundles store these names, and those of the rules' fields.
_RULES: dict[str, Any] = {
    rule.__name__: rule for rule in (SameBits, Within, Rounded, Between, Highest, Unordered, Drawn, Projected)
}


def stored_rules(expectations: Mapping[str, Expectation | Unknown]) -> dict[str, Any]:
    """By `<output>/<field>`. A rule that is a user's own function is left out."""
    stored: dict[str, Any] = {}
    for name, expectation in expectations.items():
        if isinstance(expectation, Expectation) and (kind := type(expectation.rule).__name__) in _RULES:
            rule: Any = expectation.rule
            values = {
                "rule": kind,
                "unspecified": expectation.unspecified,
                **{field.name: getattr(rule, field.name) for field in fields(rule)},
            }
            stored |= {
                f"{name}/{field}": value.name if isinstance(value, np.dtype) else value
                for field, value in values.items()
            }
    return stored


def restored(name: str, expected: Array, stored: Mapping[str, Array]) -> Expectation | None:
    if f"{name}/rule" not in stored:
        return None
    try:
        rule = _RULES[stored[f"{name}/rule"].item()]
        present = [field.name for field in fields(rule) if f"{name}/{field.name}" in stored]
        values = {field: _from_array(stored[f"{name}/{field}"]) for field in present}
        return Expectation(expected.shape, expected.dtype, rule(**values), stored.get(f"{name}/unspecified"))
    except (KeyError, TypeError, ValueError):
        raise UsageError(f"the bundle holds a rule for {name} that this release cannot read") from None


def _from_array(array: Array) -> Any:
    return as_dtype(array.item()) if array.dtype.kind == "U" else array
