"""Thin fronts on the one runner: the command line, the pytest plug-in and the public functions."""
