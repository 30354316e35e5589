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


BUG, POLICY = "real bug", "policy"
FINDINGS = [
    Finding(BUG, ("log_softmax", "cross_entropy"), "paddle", "", "results are clipped at 64", r" is -?6[4-9]"),
    Finding(BUG, ("causal_attention",), "paddle", "huge", "the mask is -1e4, so a future token leaks in", "differ"),
    Finding(BUG, ("group_norm",), "paddle", "float32", "the variance cancels where the mean is large", "differ"),
    Finding(BUG, ("group_norm",), "onnxruntime", "float32", "the variance cancels where the mean is large", "differ"),
    Finding(BUG, ("logsumexp",), "onnxruntime", "float16.*huge", "the exponential overflows", " is -?inf"),
    Finding(POLICY, ("causal_attention",), "onnxruntime", "float16.*huge", "scores overflow float16", "differ"),
    Finding(POLICY, ("index_add",), "paddle", "float16", "the sum is kept in float16", "differ"),
    Finding(POLICY, ("group_norm",), "torch", "B=1,.*C=1,L=1", "it refuses a single value", "more than 1 value"),
]
