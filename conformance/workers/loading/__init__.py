"""Finding users' code and running it, in this process or in a worker."""
