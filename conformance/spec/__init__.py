"""Plain frozen data: ops, arguments, cases, calls and results."""
