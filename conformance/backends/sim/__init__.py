"""`paddle:sim`, a plug-in that emulates two accelerators."""
