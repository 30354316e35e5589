"""The questions that are asked of a sequence of calls."""
