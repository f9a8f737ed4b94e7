"""From a user's own files to a dataset."""
