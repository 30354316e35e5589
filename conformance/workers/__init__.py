"""Calling users' code safely, in other processes."""
