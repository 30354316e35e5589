"""A run, from its plan to its explained results."""
