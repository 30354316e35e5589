"""Comparing actual values with expected ones. Everything here returns data."""
