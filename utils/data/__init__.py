"""Events, datasets, downloads and splits."""
