"""Predictions from a trained model, in the user's own ids and times."""
