"""Datasets, splits, the temporal index, samplers, and the choice of device."""
