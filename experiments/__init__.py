"""Experiments built from the library's commands."""
