"""All the code that runs in a worker process, beside a device."""
