"""Adapters to frameworks. A framework is imported only when one of its targets is opened."""
