"""The scripts and the Python API: the only code that sees flags as they were typed."""
