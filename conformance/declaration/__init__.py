"""Turning annotated functions into ops, and finding them in folders."""
