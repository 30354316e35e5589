"""Cases, and the seeded inputs of each."""
