"""Training: its settings, its loop, and the runs that it leaves on disk."""
