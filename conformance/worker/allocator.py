"""Sparing NumPy's temporary arrays the cost of new pages."""

import numpy as np

_LARGEST_KEPT_BYTES = 31 << 20


def keep_freed_memory() -> None:
    """The GNU C library gives large blocks back to the system, until it has seen a larger one freed."""
    np.empty(_LARGEST_KEPT_BYTES, np.uint8)
