"""The temporal index, and the neighbours and negatives drawn from it."""
