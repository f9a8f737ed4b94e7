"""Many runs at once: grids of them, workers, tuning, and the tables and reports that they end in."""
