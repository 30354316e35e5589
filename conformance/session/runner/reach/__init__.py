"""Which lines a run reaches, and the search for those that are left."""
