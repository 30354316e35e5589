"""The runner's side of a call: executors, the pool of workers, and their supervision."""
