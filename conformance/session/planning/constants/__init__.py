"""Reading the integer constants of a kernel or a reference. Its files are parsed, and never run."""
