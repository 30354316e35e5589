"""The failures of real kernels that are no false alarms. `confirm.py` shows each real bug with none of our code."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    kind: str  # "real bug" or "policy"
    ops: tuple[str, ...]
    library: str
    cases: str  # a regular expression that the case's id must contain
    reason: str
    message: str = ""  # and one that the message must contain

    def explains(self, result, reference):
        """Against torch, a finding about torch's kernel shows in the others' results."""
        is_about = result.op in self.ops and self.library in (result.impl, reference)
        return is_about and bool(re.search(self.cases, result.case) and re.search(self.message, result.message))


FINDINGS = []
