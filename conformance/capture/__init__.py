"""Watching a running program, and keeping its calls."""
