"""The project's own results: docs/results.csv, and the parts of the docs that are written from it."""
