"""What happened, and what it was held against. Decisions read these, and never a message."""

from dataclasses import dataclass
from enum import Enum


class Kind(str, Enum):
    """Results files store these values."""

    # An output is wrong.
    VALUE = "value"
    NOT_FINITE = "not-finite"  # every wrong element is NaN or infinite
    TF32 = "tf32"  # the errors have the size that TF32 gives
    SHAPE = "shape"
    DTYPE = "dtype"
    SHARED = "shared"  # its memory is not its own
    # A call did not finish.
    RAISED = "raised"
    SIGNAL = "signal"
    EXITED = "exited"
    SANITIZER = "sanitizer"
    HUNG = "hung"
    # The emulator found it in a device's code.
    OUTSIDE = "outside"
    MISALIGNED = "misaligned"
    UNWRITTEN = "unwritten"
    RACE = "race"
    UNFENCED = "unfenced"
    BARRIER = "barrier"
    # An input that the op does not promise was left out.
    REFUSED = "refused"  # by the kernel
    REJECTED = "rejected"  # by the reference
    # A pass whose limit is so wide that zeros would pass too.
    WEAK = "weak"


class Basis(str, Enum):
    """What expected values are. Bundles store these values."""

    REFERENCE = "reference"  # the op's own, which a replay can run again
    TRUTH = "truth"  # outputs that the user gave as right
    CAPTURED = "captured"  # what a program's own call gave
    PEER = "peer"  # another kernel's, with errors of their own


@dataclass(frozen=True)
class Provenance:
    """Where expected values come from. Results show the `name`."""

    name: str
    basis: Basis = Basis.PEER
